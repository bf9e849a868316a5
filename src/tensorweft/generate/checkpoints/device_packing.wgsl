// Lays rows of GGUF blocks out in panels, a word to a thread. `ggml_blocks.py` and `packing.py` do the same on the host.

struct Job {
    ggml_type: u32,
    block_bytes: u32,
    groups_in_block: u32,
    row_bytes: u32,
    rows: u32,  // the last panel may have fewer than eight
    first_plane_bits: u32,
    second_plane_bits: u32,
    group_word_bits: u32,
    // Where the sections of a panel start, and where it ends.
    second_plane: u32,
    group_words: u32,
    block_words: u32,
    end: u32,
    first_word: u32,  // of the first panel in `panels`; it wraps around if that starts in an earlier buffer
    panel_step: u32,
    buffer_words: u32,
}

@group(0) @binding(0) var<uniform> job: Job;
@group(0) @binding(1) var<storage, read> blocks: array<u32>;
@group(0) @binding(2) var<storage, read_write> panels: array<u32>;

const PANEL = 8u;
const EACH_BYTE = 0x01010101u;
const HIGH_SIGN = 0x80000000u;

// The types' numbers in GGUF. Q4_0, Q5_0 and IQ4_NL take the default of each switch.
const Q4_1 = 3u;
const Q5_1 = 7u;
const Q8_0 = 8u;
const Q2_K = 10u;
const Q3_K = 11u;
const Q4_K = 12u;
const Q5_K = 13u;
const Q6_K = 14u;
const IQ4_XS = 23u;
const MXFP4 = 39u;

fn load_u8(at: u32) -> u32 {
    return (blocks[at / 4u] >> (8u * (at % 4u))) & 0xFFu;
}

fn load_u32(at: u32) -> u32 {
    let shift = 8u * (at % 4u);
    let low = blocks[at / 4u] >> shift;
    return select(low | (blocks[(at + 3u) / 4u] << ((32u - shift) % 32u)), low, shift == 0u);
}

fn load_u16(at: u32) -> u32 {
    return load_u8(at) | (load_u8(at + 1u) << 8u);
}

// In a K-quant's plane, each `span` bytes hold `span` codes in their lowest bits, and the next ones in the bits above.
fn k_plane_word(start: u32, bits: u32, span: u32, group: u32, word: u32) -> u32 {
    let fields = 8u / bits;
    var result = 0u;
    for (var field = 0u; field < fields; field++) {
        let code = 32u * group + 4u * bits * field + 4u * word;
        let codes = load_u32(start + code / (span * fields) * span + code % span) >> (code / span % fields * bits);
        result |= (codes & (((1u << bits) - 1u) * EACH_BYTE)) << (bits * field);
    }
    return result;
}

// Q5_0 and Q5_1 keep their fifth bits in the order of the weights.
fn fifth_bits(in_order: u32) -> u32 {
    var result = 0u;
    for (var weight = 0u; weight < 32u; weight++) {
        result |= ((in_order >> weight) & 1u) << (8u * (weight % 4u) + weight / 4u);
    }
    return result;
}

fn first_plane_word(block: u32, group: u32, word: u32) -> u32 {
    switch job.ggml_type {
        case Q8_0: { return load_u32(block + 2u + 4u * word) ^ (0x80u * EACH_BYTE); }
        case Q2_K: { return k_plane_word(block + 16u, 2u, 32u, group, word); }
        case Q3_K: { return k_plane_word(block + 32u, 2u, 32u, group, word); }
        case Q4_K: { return k_plane_word(block + 16u, 4u, 32u, group, word); }
        case Q5_K: { return k_plane_word(block + 48u, 4u, 32u, group, word); }
        case Q6_K: { return k_plane_word(block, 4u, 64u, group, word); }
        case IQ4_XS: { return load_u32(block + 8u + 16u * group + 4u * word); }
        default: {}
    }
    return load_u32(block + job.block_bytes - 16u + 4u * word);
}

fn second_plane_word(block: u32, group: u32, word: u32) -> u32 {
    switch job.ggml_type {
        case Q3_K: { return k_plane_word(block, 1u, 32u, group, word); }
        case Q5_K: { return k_plane_word(block + 16u, 1u, 32u, group, word); }
        case Q6_K: { return k_plane_word(block + 128u, 2u, 32u, group, word); }
        default: {}
    }
    return fifth_bits(load_u32(block + job.block_bytes - 20u));
}

// As a signed byte. Q3_K has one for each half of a group.
fn q3_k_scale(start: u32, half_group: u32) -> u32 {
    let low = (load_u8(start + half_group % 8u) >> (half_group / 8u * 4u)) & 15u;
    let high = (load_u8(start + 8u + half_group % 4u) >> (half_group / 4u * 2u)) & 3u;
    return ((low | (high << 4u)) - 32u) & 0xFFu;
}

// A scale in the low byte and a minimum in the high one.
fn six_bit_scales(start: u32, group: u32) -> u32 {
    let pair = load_u8(start + group % 4u) | (load_u8(start + 4u + group % 4u) << 8u);
    let rest = load_u8(start + 8u + group % 4u);
    return select((rest & 15u) | ((rest >> 4u) << 8u) | ((pair & 0xC0C0u) >> 2u), pair & 0x3F3Fu, group < 4u);
}

fn iq4_xs_scale(block: u32, group: u32) -> u32 {
    let low = (load_u32(block + 4u) >> (4u * group)) & 15u;
    let high = (load_u16(block + 2u) >> (2u * group)) & 3u;
    return ((low | (high << 4u)) - 32u) & 0xFFu;
}

// Half of a power of two, as bfloat16.
fn mxfp4_scale(exponent: u32) -> u32 {
    return select((exponent - 1u) << 7u, 0x20u << (exponent & 1u), exponent < 2u);
}

fn group_word(block: u32, group: u32) -> u32 {
    switch job.ggml_type {
        case Q4_1, Q5_1: { return load_u32(block); }
        case Q3_K: { return q3_k_scale(block + 96u, 2u * group) | (q3_k_scale(block + 96u, 2u * group + 1u) << 8u); }
        case Q4_K, Q5_K: { return six_bit_scales(block + 4u, group); }
        case Q6_K: { return load_u16(block + 192u + 2u * group); }
        case IQ4_XS: { return iq4_xs_scale(block, group); }
        case MXFP4: { return mxfp4_scale(load_u8(block)); }
        default: {}
    }
    return load_u16(block + 2u * group);
}

// The types that subtract their offsets have the sign of the offsets' common factor turned.
fn block_word(block: u32) -> u32 {
    switch job.ggml_type {
        case Q2_K: { return load_u32(block + 80u) ^ HIGH_SIGN; }
        case Q3_K: { return load_u16(block + 108u); }
        case Q4_K, Q5_K: { return load_u32(block) ^ HIGH_SIGN; }
        case Q6_K: { return load_u16(block + 208u); }
        default: {}
    }
    return load_u16(block);
}

fn block_start(row: u32, group: u32) -> u32 {
    return row * job.row_bytes + group / job.groups_in_block * job.block_bytes;
}

fn plane_word(first_row: u32, at: u32) -> u32 {
    let is_first = at < job.second_plane;
    let bits = select(job.second_plane_bits, job.first_plane_bits, is_first);
    let in_section = select(at - job.second_plane, at, is_first);
    let turn = min(bits, 4u);  // how many words a row has in one piece
    let row = first_row + in_section / turn % PANEL;
    let in_row = in_section / (turn * PANEL) * turn + in_section % turn;
    let group = in_row / bits;
    if (row >= job.rows) { return 0u; }
    if (is_first) { return first_plane_word(block_start(row, group), group % job.groups_in_block, in_row % bits); }
    return second_plane_word(block_start(row, group), group % job.groups_in_block, in_row % bits);
}

// Two rows share a word if theirs have 16 bits.
fn group_words(first_row: u32, in_section: u32) -> u32 {
    let count = 32u / job.group_word_bits;
    var result = 0u;
    for (var part = 0u; part < count; part++) {
        let row = first_row + (count * in_section + part) % PANEL;
        let group = count * in_section / PANEL;
        if (row < job.rows) {
            result |= group_word(block_start(row, group), group % job.groups_in_block) << (16u * part);
        }
    }
    return result;
}

fn panel_word(first_row: u32, at: u32) -> u32 {
    if (at < job.group_words) { return plane_word(first_row, at); }
    if (at < job.block_words) { return group_words(first_row, at - job.group_words); }
    let row = first_row + (at - job.block_words) % PANEL;
    if (row >= job.rows) { return 0u; }
    return block_word(row * job.row_bytes + (at - job.block_words) / PANEL * job.block_bytes);
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let place = job.first_word + id.y * job.panel_step + id.x;
    if (id.x < job.end && place < job.buffer_words) {
        panels[place] = panel_word(PANEL * id.y, id.x);
    }
}
