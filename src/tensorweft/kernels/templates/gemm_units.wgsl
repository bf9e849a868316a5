# from "entry.wgsl" import rolled
# from "gemm_frame.wgsl" import fetch, place_tile, ragged_loads, share, stash
# from "units_frame.wgsl" import declare_fetched, declare_fragments, units_entry
// A matrix product on matrix units, with a block of fragments of float32 sums in each subgroup.
// Where a core has only one tile, `slices` subgroups share each block, and each sums a part of the depth.
// Workgroup memory holds the operand tiles, and at the end strips of results. It counts in cells of 16 bytes.
# set lanes = 8 if unit.component_type == "f16" else 4
# set team = tile.slices * unit.subgroup_size
# set threads = tile.parts * team
# set own_depth = tile.depth // tile.slices
# set turns = own_depth // unit.k
# set across = tile.columns // tile.part_columns
# set rows = tile.part_rows // unit.m
# set columns = tile.part_columns // unit.n
# set a_pitch = tile.depth // lanes + 1
# set b_pitch = tile.columns // lanes + 1
# set b_start = tile.rows * a_pitch
# set strip_vectors = tile.part_columns // 4
# set strip_pitch = strip_vectors + 2
# set strip_size = unit.m * strip_pitch
# set shares = unit.m * strip_vectors // team

{{ declare_fragments(unit) }}
{{ declare_fetched() }}
var<workgroup> memory: array<vec4<u32>, {{[b_start + tile.depth * b_pitch, tile.parts * tile.slices * strip_size] | max}}>;

{{ ragged_loads(tile, lanes, "Fetched") if ragged_depth }}
fn put_a(stage: u32, row: u32, column: u32, fetched: Fetched) { memory[row * {{a_pitch}}u + column] = cell_of(fetched); }
fn put_b(stage: u32, row: u32, column: u32, fetched: Fetched) { memory[{{b_start}}u + row * {{b_pitch}}u + column] = cell_of(fetched); }

# macro load_fragments(turn, declare, suffix="")
    # for j in range(columns)
    {{declare}} b{{j}}{{suffix}} = subgroupMatrixLoad<Right, row_major>(&memory, b_first + {{turn * unit.k * b_pitch + j * unit.n // lanes}}u, {{b_pitch}}u);
    # endfor
    # for i in range(rows)
    {{declare}} a{{i}}{{suffix}} = subgroupMatrixLoad<Left, row_major>(&memory, a_first + {{i * unit.m * a_pitch + turn * unit.k // lanes}}u, {{a_pitch}}u);
    # endfor
# endmacro

# macro fetch_operands(strip, declare="")
    # for n in range(shares)
    {{declare}} operands{{n}} = fetch_store(batch, first_row + {{strip}} * {{unit.m}}u + strip_row{{n}}, first_column + strip_column{{n}});
    # endfor
# endmacro

{{ units_entry(threads, group_count, unit, by_subgroup_id) }}
    {{ place_tile(tile, row_tiles, column_tiles) }}
    let part = thread / {{team}}u;
    let slice = {{ "(thread / %du) %% %du" % (unit.subgroup_size, tile.slices) if tile.slices > 1 else "0u" }};
    let part_row = (part / {{across}}u) * {{tile.part_rows}}u;
    let part_column = (part % {{across}}u) * {{strip_vectors}}u;
    let a_first = part_row * {{a_pitch}}u + slice * {{own_depth // lanes}}u;
    let b_first = {{b_start}}u + part_column / {{lanes // 4}}u + slice * {{own_depth * b_pitch}}u;
    # for i in range(rows)
    {% for j in range(columns) %}var sum{{i}}_{{j}} = Sums(); {% endfor %}
    # endfor

    // The barriers stand before a tile's last turn, whose fragments are in registers by then, so the units work on while
    // the next tiles arrive. With `two_fragment_sets`, each turn's fragments are also loaded during the turn before.
    {{ share("a", tile.rows, tile.depth // lanes, "thread", threads, 1 if a_transposed else tile.depth, spreads=true) }}
    {{ share("b", tile.depth, tile.columns // lanes, "thread", threads, 1 if b_transposed else tile.columns, spreads=true) }}
    {{ fetch(tile, threads, lanes, "0u", "var") }}
    {{ stash(tile, threads, lanes, "0u") }}
    {{ fetch(tile, threads, lanes, "min(1u, %s - 1u)" % steps) }}
    workgroupBarrier();
    {{ load_fragments(0, "var") if two_fragment_sets }}
    for (var step = 0u; step < {{steps}}; step++) {
        # for turn in range(turns)
        {
            {{ load_fragments(turn, "let") if not two_fragment_sets }}
            # if loop.last
            workgroupBarrier();
            {{ stash(tile, threads, lanes, "0u") }}
            {{ fetch(tile, threads, lanes, "min(step + 2u, %s - 1u)" % steps) }}
            workgroupBarrier();
            # endif
            {{ load_fragments((turn + 1) % turns, "let", "_later") if two_fragment_sets }}
            # for i in range(rows)
            {% for j in range(columns) %}sum{{i}}_{{j}} = subgroupMatrixMultiplyAccumulate(a{{i}}, b{{j}}, sum{{i}}_{{j}}); {% endfor %}
            {{ "a%d = a%d_later;" % (i, i) if two_fragment_sets }}
            # endfor
            {% for j in range(columns) if two_fragment_sets %}b{{j}} = b{{j}}_later; {% endfor %}
        }
        # endfor
    }

    // Fragments are opaque, so each strip passes through workgroup memory on its way to the epilogue.
    let strip = part * {{tile.slices * strip_size}}u;
    let first_row = row0 + part_row;
    let first_column = column0 + part_column;
    let member = thread % {{team}}u;
    {{ share("strip", unit.m, strip_vectors, "member", team, strip_vectors) }}
    {{ fetch_operands("0u", "var") }}
    # call rolled("done", rows)
        workgroupBarrier();
        # for i in range(rows)
        if (done == {{i}}u) {
            # for j in range(columns)
            subgroupMatrixStore<row_major>(&memory, strip + slice * {{strip_size}}u + {{j * unit.n // 4}}u, sum{{i}}_{{j}}, {{strip_pitch}}u);
            # endfor
        }
        # endfor
        workgroupBarrier();
        let top = first_row + done * {{unit.m}}u;
        # for n in range(shares)
        let at{{n}} = strip + strip_row{{n}} * {{strip_pitch}}u + strip_column{{n}};
        let sums{{n}} = {% for other in range(tile.slices) %}{{ " + " if other }}bitcast<vec4<f32>>(memory[at{{n}} + {{other * strip_size}}u]){% endfor %};
        let out{{n}} = finish_store(batch, top + strip_row{{n}}, first_column + strip_column{{n}}, sums{{n}}, operands{{n}});
        # endfor
        {{ fetch_operands("min(done + 1u, %du)" % (rows - 1)) }}
        # for n in range(shares)
        store(batch, top + strip_row{{n}}, first_column + strip_column{{n}}, out{{n}});
        # endfor
    # endcall
}
