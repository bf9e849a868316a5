# from "entry.wgsl" import entry, team
// One row times packed weights. In each step a thread multiplies a stretch of the row by four columns, while the
// next step's weights are on their way. The row passes through workgroup memory, so its producers run once.
# set down = threads // across
# set vectors = stretch // 4
# set words = stretch * bits // 32
# set fills = (down * vectors + threads - 1) // threads
# set middle = 2 ** (bits - 1)

var<workgroup> tile: array<vec4<f32>, {{down * (vectors + 1)}}>;

fn add(a: f32, b: f32) -> f32 { return a + b; }
fn add_four(a: vec4<f32>, b: vec4<f32>) -> vec4<f32> { return a + b; }
{{ team("team_sums", "vec4<f32>", "add_four", threads, down, across) }}
# if epsilon
{{ team("team_squares", "f32", "add", threads, threads, 1, subgroups) }}
# endif

// The fields at `shift`, less the middle of their range. Converting integers is slow, so each field is set into the
// fraction of the power of two whose bit `shift` is worth one.
# macro field(halves, shift)
(bitcast<vec4<f32>>(({{halves}} & vec4({{(2 ** bits - 1) * 2 ** shift}}u)) | vec4({{(150 - shift) * 2 ** 23}}u)) - {{2 ** (23 - shift) + middle}}.0)
{%- endmacro %}

# macro fetch(step, declare="")
    # for n in range(words)
    {{declare}} words_next{{n}} = load_words(({{step}} * {{down}}u + y) * {{words}}u + {{n}}u, column);
    # endfor
    {{declare}} scales_next = load_scales(({{step}} * {{down}}u + y) / {{stretches_in_block}}u, column);
    # if has_zeros
    {{declare}} zeros_next = load_zeros(({{step}} * {{down}}u + y) / {{stretches_in_block}}u, column);
    # endif
    # for n in range(fills)
    {{declare}} x_next{{n}} = load_x(row, {{step}} * {{down * vectors}}u + item{{n}});
    # if epsilon
    {{declare}} raw_next{{n}} = load_raw(row, {{step}} * {{down * vectors}}u + item{{n}});
    # endif
    # endfor
# endmacro

{{ entry(threads, group_count, subgroups) }}
    let row = group % {{rows}};
    let column = (group / {{rows}}) * {{across}}u + thread % {{across}}u;
    let y = thread / {{across}}u;
    # for n in range(fills)
    let item{{n}} = (thread + {{n * threads}}u) % {{down * vectors}}u;
    # endfor
    var sums = vec4(0.0);
    var squares = 0.0;
    {{ fetch("0u", "var") }}

    for (var step = 0u; step < {{steps}}; step++) {
        # for n in range(fills)
        if (thread + {{n * threads}}u < {{down * vectors}}u) {
            tile[item{{n}} + item{{n}} / {{vectors}}u] = x_next{{n}};
            # if epsilon
            squares += dot(raw_next{{n}}, raw_next{{n}});
            # endif
        }
        # endfor
        {% for n in range(words) %}let words{{n}} = words_next{{n}}; {% endfor %}
        let scales = scales_next;
        # if has_zeros
        let offsets = {{middle}}.0 - vec4<f32>(zeros_next);
        # endif
        workgroupBarrier();
        if (step + 1u < {{steps}}) {
            {{ fetch("(step + 1u)") }}
        }
        var products = vec4(0.0);
        # for v in range(vectors)
        let x{{v}} = tile[y * {{vectors + 1}}u + {{v}}u];
        # for lane in "xyzw"
        # set bit = (4 * v + loop.index0) * bits
        products += x{{v}}.{{lane}} * {{ field("(words%d >> vec4(%du))" % (bit // 32, bit % 32 // 16 * 16), bit % 16) }};
        # endfor
        # endfor
        # if has_zeros
        products += offsets * dot(x0{% for v in range(1, vectors) %} + x{{v}}{% endfor %}, vec4(1.0));
        # endif
        sums += products * scales;
        workgroupBarrier();
    }

    # if epsilon
    sums *= inverseSqrt(team_squares(squares, thread, {{ "subgroup_width" if subgroups else "0u" }}) / f32({{depth}}) + {{epsilon}});
    # endif
    sums = team_sums(sums, thread, 0u);
    if (y == 0u) { store(row, column, finish_store(row, column, sums)); }
}
