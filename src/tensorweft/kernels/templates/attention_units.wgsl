# from "attention_frame.wgsl" import define_weighted_mean, place_queries
# from "units_frame.wgsl" import declare_fragments, put_factors, units_entry
// Flash attention with both products on matrix units. Fragments are opaque, so scores and each block's share of
// the output pass through workgroup memory, and the running softmax stays in the threads' registers.
// The less workgroup memory it takes, the more workgroups share a core, so the queries pass through it only once, and
// keys and values take turns in one tile. A vec4 of factors takes `cells` of it.
# set cells = 1 if unit.component_type == "f16" else 2
# set threads = across * down
# set queries = down * part
# set keys = 4 * across
# set subgroup_count = threads // unit.subgroup_size
# set columns = (width + across - 1) // across
# set sums_pitch = 2 * ([across, width] | max) + 2

const LOWEST = -0x1.fffffep+127f;  // finite, so that subtracting a running maximum never gives NaN
{{ declare_fragments(unit) }}

var<workgroup> tile: array<vec2<u32>, {{[[queries, keys] | max * (cells * depth + 2), keys * (cells * width + 2)] | max}}>;
var<workgroup> weights: array<vec2<u32>, {{queries * (cells * across + 2)}}>;
var<workgroup> sums: array<vec2<u32>, {{queries * sums_pitch}}>;

{{ define_weighted_mean(zero_rows, nan) }}
# if unit.component_type == "f16"
// Held as words, since a driver may give each float16 a register of its own.
fn held(factors: vec4<f16>) -> vec2<u32> { return bitcast<vec2<u32>>(factors); }
# else
fn held(factors: vec4<f32>) -> vec4<f32> { return factors; }
# endif
fn read_sums(row: u32, column: u32) -> vec4<f32> {
    let at = row * {{sums_pitch}}u + 2u * column;
    return bitcast<vec4<f32>>(vec4(sums[at], sums[at + 1u]));
}

# macro fetch(name, rows, length, first, declare="")
    # for n in range((rows * length + threads - 1) // threads)
    # set item = "min(thread + %du, %du)" % (n * threads, rows * length - 1)
    {{declare}} {{name}}_next{{n}} = held(load_{{name}}(batch, {{first}} + {{item}} / {{length}}u, {{item}} % {{length}}u));
    # endfor
# endmacro

# macro stash(name, rows, length)
    # for n in range((rows * length + threads - 1) // threads)
    # set item = "min(thread + %du, %du)" % (n * threads, rows * length - 1)
    {{ put_factors(unit, "tile", "%s * %du + 2u * (%s / %du)" % (item, cells, item, length), name ~ "_next" ~ n) }}
    # endfor
# endmacro

// The caller's block for each fragment of a result that falls to this subgroup. Lengths count vec4s.
# macro each_fragment(name, outer)
    # set fragments_across = 4 * outer // unit.n
    # set fragments = queries // unit.m * fragments_across
    # for first in range(0, fragments, subgroup_count)
    # set fragment = "min(%du + thread / %du, %du)" % (first, unit.subgroup_size, fragments - 1)
    let {{name}}_row{{first}} = ({{fragment}} / {{fragments_across}}u) * {{unit.m}}u;
    let {{name}}_column{{first}} = ({{fragment}} % {{fragments_across}}u) * {{unit.n}}u;
    {{ caller(first, name ~ "_row" ~ first, name ~ "_column" ~ first) }}
    # endfor
# endmacro

# macro left(source, row, inner, k)
subgroupMatrixLoad<Left, row_major>(&{{source}}, {{row}} * {{cells * inner + 2}}u + {{cells * k // 4}}u, {{cells * inner + 2}}u)
{%- endmacro %}

// sums = queries x keys, or weights x values.
# macro multiply(name, inner, outer)
    # call(first, row, column) each_fragment(name, outer)
    {
        var total = Sums();
        # for k in range(0, 4 * inner, unit.k)
        total = subgroupMatrixMultiplyAccumulate(
            # if name == "scores"
            q{{first}}_{{k}},
            subgroupMatrixLoad<Right, col_major>(&tile, {{column}} * {{cells * inner + 2}}u + {{cells * k // 4}}u, {{cells * inner + 2}}u),
            # else
            {{ left("weights", row, inner, k) }},
            subgroupMatrixLoad<Right, row_major>(&tile, {{k * (cells * outer + 2)}}u + {{column}} / {{4 // cells}}u, {{cells * outer + 2}}u),
            # endif
            total);
        # endfor
        subgroupMatrixStore<row_major>(&sums, {{row}} * {{sums_pitch}}u + {{column}} / 2u, total, {{sums_pitch}}u);
    }
    # endcall
    workgroupBarrier();
# endmacro

{{ units_entry(threads, group_count, unit, by_subgroup_id) }}
    {{ place_queries(queries, keys, query_tiles, key_count, batches, causal_offset) }}
    let x = thread % {{across}}u;
    {{ fetch("q", queries, depth, "query0", "let") }}
    {{ fetch("k", keys, depth, "0u", "var") }}
    {{ fetch("v", keys, width, "0u", "var") }}
    {{ stash("q", queries, depth) }}
    workgroupBarrier();
    # call(first, row, _) each_fragment("queries", across)
    # for k in range(0, 4 * depth, unit.k)
    let q{{first}}_{{k}} = {{ left("tile", row, depth, k) }};
    # endfor
    # endcall
    workgroupBarrier();
    # for i in range(part)
    let row{{i}} = thread / {{across}}u + {{i * down}}u;
    var peak{{i}} = LOWEST;
    var total{{i}} = 0.0;
    {% for j in range(columns) %}var sum{{i}}_{{j}} = vec4(0.0); {% endfor %}
    # endfor

    for (var key0 = 0u; key0 < key_end; key0 += {{keys}}u) {
        {{ stash("k", keys, depth) }}
        workgroupBarrier();
        # for i in range(part)
        let terms{{i}} = fetch_adjust(batch, query0 + row{{i}}, key0 / 4u + x);
        # endfor
        if (key0 + {{keys}}u < key_end) {
            {{ fetch("k", keys, depth, "key0 + %du" % keys) }}
        }
        {{ multiply("scores", depth, across) }}
        {{ stash("v", keys, width) }}
        if (key0 + {{keys}}u < key_end) {
            {{ fetch("v", keys, width, "key0 + %du" % keys) }}
        }

        let real = vec4(key0 + 4u * x) + vec4(0u, 1u, 2u, 3u) < vec4(key_end);
        # for i in range(part)
        let score{{i}} = select(vec4(LOWEST), adjust(read_sums(row{{i}}, x) * {{scale}}, terms{{i}}), real);
        let old_peak{{i}} = peak{{i}};
        peak{{i}} = max(peak{{i}}, max(max(score{{i}}.x, score{{i}}.y), max(score{{i}}.z, score{{i}}.w)));
        for (var step = 1u; step < {{across}}u; step *= 2u) { peak{{i}} = max(peak{{i}}, subgroupShuffleXor(peak{{i}}, step)); }
        let fade{{i}} = exp(old_peak{{i}} - peak{{i}});
        let weight{{i}} = select(vec4(0.0), exp(score{{i}} - peak{{i}}), real);
        let factors{{i}} = vec4<{{unit.component_type}}>(weight{{i}});
        {{ put_factors(unit, "weights", "row%d * %du + x * %du" % (i, cells * across + 2, cells), "factors%d" % i) }}
        total{{i}} = total{{i}} * fade{{i}} + dot(weight{{i}}, vec4(1.0));
        # endfor
        workgroupBarrier();

        {{ multiply("mixed", across, width) }}
        # for i in range(part)
        # for j in range(columns)
        sum{{i}}_{{j}} = sum{{i}}_{{j}} * fade{{i}} + read_sums(row{{i}}, min(x + {{j * across}}u, {{width - 1}}u));
        # endfor
        # endfor
    }

    # for i in range(part)
    for (var step = 1u; step < {{across}}u; step *= 2u) { total{{i}} += subgroupShuffleXor(total{{i}}, step); }
    # endfor
    # for i in range(part)
    # for j in range(columns)
    let mean{{i}}_{{j}} = weighted_mean(sum{{i}}_{{j}}, total{{i}});
    store(batch, query0 + row{{i}}, x + {{j * across}}u, finish_store(batch, query0 + row{{i}}, x + {{j * across}}u, mean{{i}}_{{j}}));
    # endfor
    # endfor
}
