# from "entry.wgsl" import entry, place_thread, repeat, rolled
# from "gemm_frame.wgsl" import place_tile, ragged_loads, walk
// A matrix product with a block of sums in each thread's registers. A thread's rows and columns come in fours,
// interleaved with its neighbours', and the left tile is kept transposed, so that each step along the depth
// takes a few wide reads. A small tile keeps its threads busy by dealing the depth out to several slices of them.
// `int8_gemm.wgsl` extends this template, and replaces its named blocks.
# set across = tile.columns // tile.part_columns
# set down = tile.rows // tile.part_rows
# set threads = tile.parts * tile.slices
# set vectors = tile.part_columns // 4
# set share = tile.depth // tile.slices
# set a_pitch = tile.rows + 4
# set b_pitch = tile.columns // 4 + (1 if b_transposed else 0)
// Slices add up their sums through the right tile's memory, this many of a thread's rows at a time.
# set b_size = [tile.stages * tile.depth * b_pitch, 4 * threads * vectors if tile.slices > 1 else 0] | max
# set rows_at_once = [b_size // (4 * threads * vectors) * 4, tile.part_rows] | min

// Scalars, because threads that write parts of one vector may overwrite each other.
var<workgroup> tile_a: array<{{type}}, {{tile.stages * tile.depth * a_pitch}}>;
var<workgroup> tile_b: array<vec4<{{type}}>, {{b_size}}>;

{% block functions %}{% endblock %}
{{ ragged_loads(tile, 4, "vec4<%s>" % type) if ragged_depth }}
fn put_a(stage: u32, row: u32, column: u32, value: vec4<{{type}}>) {
    let at = (stage * {{tile.depth}}u + 4u * column) * {{a_pitch}}u + row;
    {% for lane in "xyzw" %}tile_a[at + {{loop.index0 * a_pitch}}u] = value.{{lane}}; {% endfor %}
}
fn put_b(stage: u32, row: u32, column: u32, value: vec4<{{type}}>) {
    tile_b[(stage * {{tile.depth}}u + row) * {{b_pitch}}u + column] = value;
}

{{ entry(threads, group_count) }}
    {{ place_tile(tile, row_tiles, column_tiles) }}
    let slice = {{ "thread / %du" % tile.parts if tile.slices > 1 else "0u" }};
    {{ place_thread(across, down) }}
    # for i in range(tile.part_rows)
    {% for j in range(vectors) %}var sum{{i}}_{{j}} = vec4<{{type}}>(); {% endfor %}
    # endfor
    {% block before_walk %}{% endblock %}

    # call walk(tile, threads, steps, 1 if a_transposed else 4, 1 if b_transposed else tile.columns)
        let k_first = stage * {{tile.depth}}u + slice * {{share}}u;
        let a_first = 4u * (k_first * {{a_pitch // 4}}u + y);
        let b_first = k_first * {{b_pitch}}u + x;
        # call repeat("k", share, unrolled)
            # for j in range(vectors)
            let b{{j}} = tile_b[b_first + k * {{b_pitch}}u + {{j * across}}u];
            # endfor
            # for i in range(tile.part_rows)
            let a{{i}} = tile_a[a_first + k * {{a_pitch}}u + {{i // 4 * 4 * down + i % 4}}u];
            # endfor
            # block multiply scoped
            # for i in range(tile.part_rows)
            {% for j in range(vectors) %}sum{{i}}_{{j}} += a{{i}} * b{{j}}; {% endfor %}
            # endfor
            # endblock
        # endcall
    # endcall
    {% block after_walk scoped %}{% endblock %}

# if tile.slices == 1
    // A few rows at a time, whose epilogue's loads overlap; then the others move up.
    # set few = [4 // vectors, 1] | max
    # call rolled("done", tile.part_rows, few)
        let top = row0 + 4u * y + (done / 4u) * {{4 * down}}u + done % 4u;
        # for i in range(few)
        # for j in range(vectors)
        let out{{i}}_{{j}} = finish_store(batch, top + {{i}}u, column0 + x + {{j * across}}u, sum{{i}}_{{j}});
        # endfor
        # endfor
        # for i in range(few)
        # for j in range(vectors)
        store(batch, top + {{i}}u, column0 + x + {{j * across}}u, out{{i}}_{{j}});
        # endfor
        # endfor
        # for i in range(tile.part_rows - few)
        {% for j in range(vectors) %}sum{{i}}_{{j}} = sum{{i + few}}_{{j}}; {% endfor %}
        # endfor
    # endcall
# else
    # for rows in range(tile.part_rows) | batch(rows_at_once)
    # set items = rows | length * tile.parts * vectors
    workgroupBarrier();
    # for i in rows
    # for j in range(vectors)
    tile_b[slice * {{items}}u + (4u * y + {{(i - rows[0]) // 4 * 4 * down + i % 4}}u) * {{tile.columns // 4}}u + x + {{j * across}}u] = sum{{i}}_{{j}};
    # endfor
    # endfor
    workgroupBarrier();
    for (var item = thread; item < {{items}}u; item += {{threads}}u) {
        let total = tile_b[item]{% for other in range(1, tile.slices) %} + tile_b[item + {{other * items}}u]{% endfor %};
        let row = row0 + {{rows[0] * down}}u + item / {{tile.columns // 4}}u;
        let column = column0 + item % {{tile.columns // 4}}u;
        store(batch, row, column, finish_store(batch, row, column, total));
    }
    # endfor
# endif
}
