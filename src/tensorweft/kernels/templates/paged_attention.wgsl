// The accessors with which the fused attention kernels read a paged cache. To them, each workgroup is a batch entry of
// its own, with just the keys that its queries can see; so blocks that the causal mask or the window hide cost nothing.
// Its queries are some rows of a span, in which each token has a row for each head that shares the workgroup's key head.
// A sink is one more key, the first, whose score is given and whose value is zero.
# set tile_rows = down * part
# set sinks = 1 if has_sinks else 0

struct Tile {
    first_row: u32,
    rows: u32,  // of the whole span
    first_token: u32,
    first_position: u32,
    sequence: u32,
    key_head: u32,
    first_key: u32,
    keys: u32,
}

// Later tiles have more keys, so they start first.
fn find_tile(group: u32) -> Tile {
    let number = ({{group_count}} - 1u - group) / {{key_heads}}u;
    let first_row = (number % {{span_tiles}}u) * {{tile_rows}}u;
    let first_token = u32(read_span(number / {{span_tiles}}u, 0u));
    let rows = u32(read_span(number / {{span_tiles}}u, 1u)) * {{sharing}}u;
    let first_position = u32(read_position(first_token));
    let end = min(first_position + (min(first_row + {{tile_rows}}u, rows) - 1u) / {{sharing}}u + 1u, {{capacity}});
    let first_key = {{ "min(max(first_position + first_row / %du + 1u, %du) - %du, end)" % (sharing, window, window) if window else "0u" }};
    let sequence = u32(read_sequence(first_token));
    return Tile(first_row, rows, first_token, first_position, sequence, group % {{key_heads}}u, first_key, end - first_key);
}

var<private> own: Tile;

// Returns the number of workgroups, or zero if this one has nothing to do.
fn start_tile(group: u32) -> u32 {
    let found = find_tile(group);
    own = found;
    return select(0u, {{group_count}}, found.first_row < found.rows);
}

fn row_of(i: u32) -> u32 { return min(own.first_row + i, own.rows - 1u); }
fn token_of(i: u32) -> u32 { return min(own.first_token + row_of(i) / {{sharing}}u, {{tokens}} - 1u); }
fn head_of(i: u32) -> u32 { return own.key_head * {{sharing}}u + row_of(i) % {{sharing}}u; }
fn slot_of(j: u32) -> u32 {
    let key = own.first_key + min(j - {{sinks}}u, own.keys - 1u);
    return u32(read_page(own.sequence, key / {{page}}u)) * {{page}}u + key % {{page}}u;
}

fn load_q(batch: u32, i: u32, d: u32) -> vec4<{{factor}}> { return read_query(token_of(i), head_of(i), d); }
fn load_k(batch: u32, j: u32, d: u32) -> vec4<{{factor}}> { return read_cache(slot_of(j), own.key_head, d); }
fn load_v(batch: u32, j: u32, d: u32) -> vec4<{{factor}}> {
    let value = read_cache(slot_of(j), {{key_heads}}u + own.key_head, d);
    return {{ "select(value, vec4<%s>(), j == 0u)" % factor if has_sinks else "value" }};
}

fn fetch_adjust(batch: u32, i: u32, quad: u32) -> vec2<u32> { return vec2(i, quad); }
fn adjust(scores: vec4<f32>, place: vec2<u32>) -> vec4<f32> {
    let keys = vec4(own.first_key + 4u * place.y - {{sinks}}u) + vec4(0u, 1u, 2u, 3u);
    // A later key's distance wraps around, and so is too large as well.
    let distances = vec4(own.first_position + row_of(place.x) / {{sharing}}u) - keys;
    let capped = vec4(cap_score(scores.x), cap_score(scores.y), cap_score(scores.z), cap_score(scores.w));
    var adjusted = select(vec4({{hidden}}), capped, distances < vec4({{window or 2 ** 31}}u));
    # if has_sinks
    if (place.y == 0u) { adjusted.x = read_sink(head_of(place.x)); }
    # endif
    return adjusted;
}

fn finish_store(batch: u32, i: u32, d: u32, value: vec4<f32>) -> vec4<f32> { return value; }
fn store(batch: u32, i: u32, d: u32, value: vec4<f32>) {
    if (own.first_row + i < own.rows) { write(token_of(i), head_of(i), d, finish_write(token_of(i), head_of(i), d, value)); }
}

# with group_count = "start_tile(group)", key_count = "(find_tile(group).keys + %du)" % sinks, query_tiles = "1u", batches = "", causal_offset = ""
# include "attention_units.wgsl" if uses_subgroup_matrix else "attention.wgsl"
# endwith
