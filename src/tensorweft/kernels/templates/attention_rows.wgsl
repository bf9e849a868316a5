# from "attention_frame.wgsl" import define_weighted_mean, place_queries
# from "entry.wgsl" import rolled
# from "units_frame.wgsl" import declare_fetched, declare_fragments, units_entry
// Flash attention for long sequences, on float16 matrix units. Each subgroup takes `rows` queries, and keeps them and
// their weighted sums of values in fragments. Only the scores pass through workgroup memory, where a thread reads its
// `segment` of one query's row and overwrites it with the weights.
//
// Fragments are opaque, so rescaling the sums is slow. The inner loop therefore weighs scores against an earlier
// maximum, and does not even look for a new one. It stops at a block whose weights would not fit float16. The outer loop
// then does that block again, with the true maximum and a rescaling. It also does the first block, which is the partly
// filled one if there is any. So the inner loop has no branch, at which drivers would copy all the sums.
//
// Workgroup memory counts in cells of 16 bytes, and one unused cell follows each row.
# set threads = parts * unit.subgroup_size
# set lanes = unit.subgroup_size // rows
# set segment = keys // lanes
# set down = rows // unit.m
# set row_cells = keys // 4
# set row_pitch = row_cells + 1
# set key_pitch = depth // 2 + 1
# set value_pitch = width // 2 + 1

// Finite, so that subtracting a maximum never gives NaN. Where scores are only scaled, that holds after scaling too.
const LOWEST = {{ "-1e30f" if only_scaled else "-0x1.fffffep+127f" }};
const LARGEST_SUM = 65504.0;  // of the weights in a segment
const TO_BASE_2 = {{ scale ~ " * " if only_scaled }}1.4426950408889634f;
{{ declare_fragments(unit) }}
{{ declare_fetched() }}

var<workgroup> k_tile: array<vec4<u32>, {{keys * key_pitch}}>;
var<workgroup> v_tile: array<vec4<u32>, {{keys * value_pitch}}>;
var<workgroup> scratch: array<vec4<u32>, {{parts * rows * row_pitch}}>;
var<workgroup> last_overflow: atomic<u32>;  // the first key of that block

{{ define_weighted_mean(zero_rows, nan) }}
fn pack(low: vec4<f32>, high: vec4<f32>) -> vec4<u32> {
    return vec4(bitcast<vec2<u32>>(vec4<f16>(low)), bitcast<vec2<u32>>(vec4<f16>(high)));
}

// The caller's block for each cell of a tile of keys or values that falls to this thread. `length` counts vec4s.
# macro each_cell(length)
    # set cells = keys * length // 2
    # for first in range(0, cells, threads)
    # if threads % (length // 2) == 0 and first + threads <= cells
    {{ caller(first, "(thread / %du + %du)" % (length // 2, first // (length // 2)), "(thread %% %du)" % (length // 2)) }}
    # else
    # set cell = "min(thread + %du, %du)" % (first, cells - 1)
    {{ caller(first, "(%s / %du)" % (cell, length // 2), "(%s %% %du)" % (cell, length // 2)) }}
    # endif
    # endfor
# endmacro

# macro fetch(name, length, key0, declare="")
    # call(n, row, column) each_cell(length)
    {{declare}} {{name}}_next{{n}} = load_{{name}}(batch, {{key0}} + {{row}}, {{column}});
    # endcall
# endmacro

# macro stash(name, length)
    # call(n, row, column) each_cell(length)
    {{name}}_tile[{{row}} * {{length // 2 + 1}}u + {{column}}] = cell_of({{name}}_next{{n}});
    # endcall
# endmacro

// Fragment `i` of the queries and of the scores holds every `down`-th row, from row `i` on. With that wider stride,
// storing the scores has no bank conflicts.
# macro multiply_keys()
    # for column in range(0, 4 * depth, unit.k)
    # for key in range(0, keys, unit.n)
    let keys{{key}}_{{column}} = subgroupMatrixLoad<Right, col_major>(&k_tile, {{key * key_pitch + column // 8}}u, {{key_pitch}}u);
    # for i in range(down)
    # set products = "products%d_%d" % (i, key)
    {{ "var" if not column }} {{products}} = subgroupMatrixMultiplyAccumulate(q{{i}}_{{column}}, keys{{key}}_{{column}}, {{products if column else "Sums()"}});
    # endfor
    # endfor
    # endfor
    # for i in range(down)
    # for key in range(0, keys, unit.n)
    subgroupMatrixStore<row_major>(&scratch, part + {{i * row_pitch + key // 4}}u, products{{i}}_{{key}}, {{down * row_pitch}}u);
    # endfor
    # endfor
# endmacro

# macro fetch_terms(key0)
    # for n in range(segment // 4) if not only_scaled
    let terms{{n}} = fetch_adjust(batch, query, ({{key0}} + lane * {{segment}}u) / 4u + {{n}}u);
    # endfor
# endmacro

# macro read_scores()
    # for n in range(segment // 4)
    # set products = "bitcast<vec4<f32>>(scratch[own + %du])" % n
    var scores{{n}} = {{ products if only_scaled else "adjust(%s * %s, terms%d)" % (products, scale, n) }};
    # endfor
# endmacro

// The `fused` form saves an instruction, but is not exact enough for the huge scores that a mask may give.
# macro weigh(fused)
    # for n in range(segment // 4)
    let weights{{n}} = exp2({{ "fma(scores%d, vec4(TO_BASE_2), vec4(-peak * TO_BASE_2))" % n if fused else "(scores%d - peak) * TO_BASE_2" % n }});
    # endfor
    let added = dot({% for n in range(segment // 4) %}{{ " + " if n }}weights{{n}}{% endfor %}, vec4(1.0));
# endmacro

# macro write_weights()
    # for n in range(segment // 8)
    scratch[own + {{n}}u] = pack(weights{{2 * n}}, weights{{2 * n + 1}});
    # endfor
# endmacro

# macro load_weights()
    # for key in range(0, keys, unit.k)
    # for i in range(down)
    let weights{{i}}_{{key}} = subgroupMatrixLoad<Left, row_major>(
        &scratch, part + {{i * unit.m * row_pitch + key // segment * segment // 4 + key % segment // 8}}u, {{row_pitch}}u);
    # endfor
    # endfor
# endmacro

# macro multiply_values()
    # for key in range(0, keys, unit.k)
    # for column in range(0, 4 * width, unit.n)
    let values{{key}}_{{column}} = subgroupMatrixLoad<Right, row_major>(&v_tile, {{key * value_pitch + column // 8}}u, {{value_pitch}}u);
    # for i in range(down)
    sum{{i}}_{{column}} = subgroupMatrixMultiplyAccumulate(weights{{i}}_{{key}}, values{{key}}_{{column}}, sum{{i}}_{{column}});
    # endfor
    # endfor
    # endfor
# endmacro

// The caller's block for each fragment of the sums that has columns from `first` on and fits the scratch rows.
# macro each_sum(first)
    # for i in range(down)
    # for column in range(first, [first + keys, 4 * width] | min, unit.n)
    {{ caller("sum%d_%d" % (i, column), "part + %du" % (i * unit.m * row_pitch + (column - first) // 4)) }}
    # endfor
    # endfor
# endmacro

# macro sums_to_scratch(first)
    workgroupBarrier();
    # call(sum, at) each_sum(first)
    subgroupMatrixStore<row_major>(&scratch, {{at}}, {{sum}}, {{row_pitch}}u);
    # endcall
    workgroupBarrier();
# endmacro

{{ units_entry(threads, group_count, unit, by_subgroup_id) }}
    {{ place_queries(parts * rows, keys, query_tiles, key_count, batches, causal_offset) }}
    let member = thread % {{unit.subgroup_size}}u;
    let first_query = query0 + (thread / {{unit.subgroup_size}}u) * {{rows}}u;
    let query = first_query + member % {{rows}}u;
    let lane = member / {{rows}}u;
    let part = (thread / {{unit.subgroup_size}}u) * {{rows * row_pitch}}u;
    let own = part + (member % {{rows}}u) * {{row_pitch}}u + lane * {{segment // 4}}u;
    // Queries and results move between memory and the scratch rows with neighbouring threads side by side.
    # set rows_at_once = unit.subgroup_size // row_cells
    let moved_row = member / {{row_cells}}u;
    let moved_cell = member % {{row_cells}}u;
    let moved = part + moved_row * {{row_pitch}}u + moved_cell;

    let whole_keys = key_end / {{keys}}u * {{keys}}u;
    var key0 = select(0u, {{2 ** 32 - keys}}u, whole_keys < key_end);  // the partly filled block counts as number -1
    {{ fetch("k", depth, "min(key0, whole_keys)", "var") }}
    {{ fetch("v", width, "min(key0, whole_keys)", "var") }}
    if (thread == 0u) { atomicStore(&last_overflow, 1u); }

    # for first in range(0, 4 * depth, 2 * keys)
    # for row in range(0, rows, rows_at_once)
    scratch[moved + {{row * row_pitch}}u] = cell_of(load_q(batch, first_query + moved_row + {{row}}u, min({{first // 8}}u + moved_cell, {{depth // 2 - 1}}u)));
    # endfor
    workgroupBarrier();
    # for i in range(down)
    # for column in range(first, [first + 2 * keys, 4 * depth] | min, unit.k)
    let q{{i}}_{{column}} = subgroupMatrixLoad<Left, row_major>(&scratch, part + {{i * row_pitch + (column - first) // 8}}u, {{down * row_pitch}}u);
    # endfor
    # endfor
    {{ "workgroupBarrier();" if not loop.last }}
    # endfor

    # for i in range(down)
    {% for column in range(0, 4 * width, unit.n) %}var sum{{i}}_{{column}} = Sums(); {% endfor %}
    # endfor
    var peak = LOWEST;
    var total = 0.0;
    var overflowed = false;
    loop {
        {
            let first_key = min(key0, whole_keys);
            {{ stash("k", depth) }}
            {{ stash("v", width) }}
            {{ fetch("k", depth, "key0 + %du" % keys) }}
            {{ fetch_terms("first_key") }}
            workgroupBarrier();
            {{ multiply_keys() }}
            workgroupBarrier();
            {{ read_scores() }}
            var tops = vec4(peak);
            let keys_left = vec4(i32(key_end - first_key) - i32(lane * {{segment}}u));
            # for n in range(segment // 4)
            scores{{n}} = select(vec4({{minus_infinity}}), scores{{n}}, vec4({{4 * n}}, {{4 * n + 1}}, {{4 * n + 2}}, {{4 * n + 3}}) < keys_left);
            tops = max(tops, scores{{n}});
            # endfor
            var top = max(max(tops.x, tops.y), max(tops.z, tops.w));
            for (var step = {{rows}}u; step < {{unit.subgroup_size}}u; step *= 2u) { top = max(top, subgroupShuffleXor(top, step)); }
            let fade = exp2((peak - top) * TO_BASE_2);
            peak = top;
            {{ weigh(false) }}
            total = total * fade + added;
            if (overflowed) {
                # for first in range(0, 4 * width, keys)
                {{ sums_to_scratch(first) }}
                # call rolled("n", segment // 4)
                scratch[own + n] = bitcast<vec4<u32>>(bitcast<vec4<f32>>(scratch[own + n]) * fade);
                # endcall
                workgroupBarrier();
                # call(sum, at) each_sum(first)
                {{sum}} = subgroupMatrixLoad<Sums, row_major>(&scratch, {{at}}, {{row_pitch}}u);
                # endcall
                # endfor
                workgroupBarrier();
            }
            {{ write_weights() }}
            {{ stash("k", depth) }}
            {{ fetch("k", depth, "key0 + %du" % (2 * keys)) }}
            {{ fetch("v", width, "key0 + %du" % keys) }}
            workgroupBarrier();
        }

        // Each turn starts with one block's weights and values in workgroup memory, and the next block's keys.
        overflowed = false;
        while ((key0 + {{keys}}u < whole_keys) & !overflowed) {
            key0 += {{keys}}u;
            {{ fetch_terms("key0") }}
            // The new scores overwrite the weights, which only this subgroup reads. Small blocks multiply those first:
            // the registers that this frees let one more workgroup share the core.
            {{ load_weights() }}
            {{ multiply_values() if segment < 32 }}
            {{ multiply_keys() }}
            {{ multiply_values() if segment >= 32 }}
            workgroupBarrier();
            {{ read_scores() }}
            {{ stash("k", depth) }}
            {{ stash("v", width) }}
            {{ fetch("k", depth, "key0 + %du" % (2 * keys)) }}
            {{ fetch("v", width, "key0 + %du" % keys) }}
            {{ weigh(only_scaled) }}
            {{ write_weights() }}
            if (added > LARGEST_SUM) { atomicStore(&last_overflow, key0); }
            overflowed = workgroupUniformLoad(&last_overflow) == key0;
            total += select(added, 0.0, overflowed);
        }
        if (!overflowed) { break; }
        {{ fetch("k", depth, "key0") }}
        {{ fetch("v", width, "key0") }}
    }
    {{ load_weights() }}
    {{ multiply_values() }}

    for (var step = {{rows}}u; step < {{unit.subgroup_size}}u; step *= 2u) { total += subgroupShuffleXor(total, step); }
    # for first in range(0, 4 * width, keys)
    {{ sums_to_scratch(first) }}
    # call rolled("row", rows, rows_at_once)
        let mean = weighted_mean(bitcast<vec4<f32>>(scratch[moved + row * {{row_pitch}}u]), subgroupShuffle(total, moved_row + row));
        let at = first_query + moved_row + row;
        store(batch, at, {{first // 4}}u + moved_cell, finish_store(batch, at, {{first // 4}}u + moved_cell, mean));
    # endcall
    # endfor
}
