# from "entry.wgsl" import entry, place_thread, repeat
# from "attention_frame.wgsl" import define_weighted_mean, place_queries
// Flash attention: a workgroup owns a block of queries and walks over the keys with a running softmax, so
// the scores never reach memory. A thread scores `part` queries against four keys, then sums some output columns.
# set threads = across * down
# set queries = down * part
# set keys = 4 * across
# set pitch = [depth, width] | max + 1
# set columns = (width + across - 1) // across
# set key_loads = (keys * depth + threads - 1) // threads
# set value_loads = (keys * width + threads - 1) // threads

// Finite, so that subtracting a running maximum never gives NaN.
const LOWEST = -0x1.fffffep+127f;

var<workgroup> tile_q: array<vec4<f32>, {{queries * (depth + 1)}}>;
var<workgroup> tile_kv: array<vec4<f32>, {{keys * pitch}}>;
var<workgroup> weights: array<vec4<f32>, {{queries * (across + 1)}}>;
var<workgroup> shares: array<f32, {{queries * across}}>;

{{ define_weighted_mean(zero_rows, nan) }}

// A thread's four keys lie `across` rows apart, so that neighbouring threads read neighbouring rows.
fn key_row(key: u32) -> u32 { return ((key % 4u) * {{across}}u + key / 4u) * {{pitch}}u; }

{{ entry(threads, group_count) }}
    {{ place_queries(queries, keys, query_tiles, key_count, batches, causal_offset) }}
    {{ place_thread(across, down) }}
    # for n in range(key_loads)
    let k_item{{n}} = min(thread + {{n * threads}}u, {{keys * depth - 1}}u);
    var k_next{{n}} = load_k(batch, k_item{{n}} / {{depth}}u, k_item{{n}} % {{depth}}u);
    # endfor
    # for n in range((queries * depth + threads - 1) // threads)
    let q_item{{n}} = min(thread + {{n * threads}}u, {{queries * depth - 1}}u);
    tile_q[q_item{{n}} + q_item{{n}} / {{depth}}u] = load_q(batch, query0 + q_item{{n}} / {{depth}}u, q_item{{n}} % {{depth}}u);
    # endfor
    # for i in range(part)
    let row{{i}} = y + {{i * down}}u;
    var peak{{i}} = LOWEST;
    var total{{i}} = 0.0;
    {% for j in range(columns) %}var sum{{i}}_{{j}} = vec4(0.0); {% endfor %}
    # endfor

    for (var key0 = 0u; key0 < key_end; key0 += {{keys}}u) {
        # for n in range(key_loads)
        tile_kv[key_row(k_item{{n}} / {{depth}}u) + k_item{{n}} % {{depth}}u] = k_next{{n}};
        # endfor
        workgroupBarrier();
        # for n in range(value_loads)
        let v_item{{n}} = min(thread + {{n * threads}}u, {{keys * width - 1}}u);
        let v_next{{n}} = load_v(batch, key0 + v_item{{n}} / {{width}}u, v_item{{n}} % {{width}}u);
        # endfor
        # for i in range(part)
        let terms{{i}} = fetch_adjust(batch, query0 + row{{i}}, key0 / 4u + x);
        var score{{i}} = vec4(0.0);
        # endfor
        # call repeat("d", depth, unrolled)
            # for c in range(4)
            let k{{c}} = tile_kv[(x + {{c * across}}u) * {{pitch}}u + d];
            # endfor
            # for i in range(part)
            let q{{i}} = tile_q[row{{i}} * {{depth + 1}}u + d];
            # for lane in "xyzw"
            score{{i}} += q{{i}}.{{lane}} * vec4(k0.{{lane}}, k1.{{lane}}, k2.{{lane}}, k3.{{lane}});
            # endfor
            # endfor
        # endcall
        let real = vec4(key0 + 4u * x) + vec4(0u, 1u, 2u, 3u) < vec4(key_end);
        # for i in range(part)
        score{{i}} = select(vec4(LOWEST), adjust(score{{i}} * {{scale}}, terms{{i}}), real);
        shares[row{{i}} * {{across}}u + x] = max(max(score{{i}}.x, score{{i}}.y), max(score{{i}}.z, score{{i}}.w));
        # endfor
        workgroupBarrier();

        # for i in range(part)
        let old_peak{{i}} = peak{{i}};
        for (var other = 0u; other < {{across}}u; other++) {
            peak{{i}} = max(peak{{i}}, shares[row{{i}} * {{across}}u + other]);
        }
        let fade{{i}} = exp(old_peak{{i}} - peak{{i}});
        let weight{{i}} = select(vec4(0.0), exp(score{{i}} - peak{{i}}), real);
        weights[row{{i}} * {{across + 1}}u + x] = weight{{i}};
        total{{i}} = total{{i}} * fade{{i}} + dot(weight{{i}}, vec4(1.0));
        {% for j in range(columns) %}sum{{i}}_{{j}} *= fade{{i}}; {% endfor %}
        # endfor
        # for n in range(value_loads)
        tile_kv[(v_item{{n}} / {{width}}u) * {{pitch}}u + v_item{{n}} % {{width}}u] = v_next{{n}};
        # endfor
        workgroupBarrier();

        if (key0 + {{keys}}u < key_end) {
            # for n in range(key_loads)
            k_next{{n}} = load_k(batch, key0 + {{keys}}u + k_item{{n}} / {{depth}}u, k_item{{n}} % {{depth}}u);
            # endfor
        }
        # call repeat("quad", across, unrolled)
            # for i in range(part)
            let w{{i}} = weights[row{{i}} * {{across + 1}}u + quad];
            # endfor
            # for j in range(columns)
            # for lane in "xyzw"
            let v{{lane}}{{j}} = tile_kv[(4u * quad + {{loop.index0}}u) * {{pitch}}u + min(x + {{j * across}}u, {{width - 1}}u)];
            {% for i in range(part) %}sum{{i}}_{{j}} += w{{i}}.{{lane}} * v{{lane}}{{j}}; {% endfor %}
            # endfor
            # endfor
        # endcall
        workgroupBarrier();
    }

    # for i in range(part)
    shares[row{{i}} * {{across}}u + x] = total{{i}};
    # endfor
    workgroupBarrier();
    # for i in range(part)
    total{{i}} = 0.0;
    for (var other = 0u; other < {{across}}u; other++) { total{{i}} += shares[row{{i}} * {{across}}u + other]; }
    # for j in range(columns)
    let mean{{i}}_{{j}} = weighted_mean(sum{{i}}_{{j}}, total{{i}});
    store(batch, query0 + row{{i}}, x + {{j * across}}u, finish_store(batch, query0 + row{{i}}, x + {{j * across}}u, mean{{i}}_{{j}}));
    # endfor
    # endfor
}
