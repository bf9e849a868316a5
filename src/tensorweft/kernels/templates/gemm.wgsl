# from "entry.wgsl" import entry
# from "gemm_frame.wgsl" import place_tile, walk
// A matrix product with a block of sums in each thread's registers. A thread's rows and columns are
// interleaved with its neighbours', and rows of workgroup memory are padded, so that reads meet no bank twice.
# set across = tile.columns // tile.part_columns
# set down = tile.rows // tile.part_rows
# set threads = across * down
# set vectors = tile.part_columns // 4
# set a_pitch = tile.depth // 4 + 1
# set b_pitch = tile.columns // 4 + (1 if b_transposed else 0)
# set patch = [across, 8] | min

var<workgroup> tile_a: array<vec4<{{type}}>, {{tile.stages * tile.rows * a_pitch}}>;
var<workgroup> tile_b: array<vec4<{{type}}>, {{tile.stages * tile.depth * b_pitch}}>;

fn put_a(stage: u32, row: u32, column: u32, value: vec4<{{type}}>) {
    tile_a[(stage * {{tile.rows}}u + row) * {{a_pitch}}u + column] = value;
}
fn put_b(stage: u32, row: u32, column: u32, value: vec4<{{type}}>) {
    tile_b[(stage * {{tile.depth}}u + row) * {{b_pitch}}u + column] = value;
}

{{ entry(threads, group_count) }}
    {{ place_tile(tile, row_tiles, column_tiles) }}
    // Threads that run together cover a compact patch of the tile, and so share their reads.
    let x = thread % {{patch}}u + (thread / {{patch * down}}u) * {{patch}}u;
    let y = (thread / {{patch}}u) % {{down}}u;
    # for i in range(tile.part_rows)
    {% for j in range(vectors) %}var sum{{i}}_{{j}} = vec4<{{type}}>(); {% endfor %}
    # endfor

    # call walk(tile, threads, steps, a_transposed, b_transposed)
        let a_first = (stage * {{tile.rows}}u + y) * {{a_pitch}}u;
        let b_first = stage * {{tile.depth * b_pitch}}u + x;
        for (var k = 0u; k < {{tile.depth // 4}}u; k++) {
            # for i in range(tile.part_rows)
            let a{{i}} = tile_a[a_first + {{i * down * a_pitch}}u + k];
            # endfor
            # for lane in "xyzw"
            # set k_row = loop.index0
            # for j in range(vectors)
            let b{{lane}}{{j}} = tile_b[b_first + k * {{4 * b_pitch}}u + {{k_row * b_pitch + j * across}}u];
            # endfor
            # for i in range(tile.part_rows)
            {% for j in range(vectors) %}sum{{i}}_{{j}} += a{{i}}.{{lane}} * b{{lane}}{{j}}; {% endfor %}
            # endfor
            # endfor
        }
    # endcall

    // Two rows at a time: their epilogue's loads overlap without taking many registers.
    # for rows in range(tile.part_rows) | batch(2)
    # for i in rows
    # for j in range(vectors)
    let out{{i}}_{{j}} = finish_store(batch, row0 + y + {{i * down}}u, column0 + x + {{j * across}}u, sum{{i}}_{{j}});
    # endfor
    # endfor
    # for i in rows
    # for j in range(vectors)
    store(batch, row0 + y + {{i * down}}u, column0 + x + {{j * across}}u, out{{i}}_{{j}});
    # endfor
    # endfor
    # endfor
}
