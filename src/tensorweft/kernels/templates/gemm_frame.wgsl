// What the matrix products share: a workgroup owns one tile of the result, and walks along the depth with the
// next pair of operand tiles already on its way from memory into registers.

# macro place_tile(tile, row_tiles, column_tiles)
    let column0 = (group % {{column_tiles}}) * {{tile.columns // 4}}u;
    let row0 = ((group / {{column_tiles}}) % {{row_tiles}}) * {{tile.rows}}u;
    let batch = group / {{column_tiles}} / {{row_tiles}};
# endmacro

// This thread's share of a tile of `height` rows and `width` vec4s. Neighbouring threads take `run` vec4s of a
// row and then go down: a run of 1 suits an operand that is stored transposed.
# macro share(name, height, width, threads, longest_run)
    # set run = [longest_run, width] | min
    # for n in range((height * width + threads - 1) // threads)
    let {{name}}_item{{n}} = (thread + {{n * threads}}u) % {{height * width}}u;
    let {{name}}_row{{n}} = ({{name}}_item{{n}} / {{run}}u) % {{height}}u;
    let {{name}}_column{{n}} = {{name}}_item{{n}} % {{run}}u + ({{name}}_item{{n}} / {{run * height}}u) * {{run}}u;
    # endfor
# endmacro

# macro fetch(tile, threads, step, declare="")
    # for n in range((tile.rows * tile.depth // 4 + threads - 1) // threads)
    {{declare}} a_next{{n}} = load_a(batch, {{step}}, a_column{{n}}, row0 + a_row{{n}});
    # endfor
    # for n in range((tile.depth * tile.columns // 4 + threads - 1) // threads)
    {{declare}} b_next{{n}} = load_b(batch, {{step}}, b_row{{n}}, column0 + b_column{{n}});
    # endfor
# endmacro

// Where the depth is no multiple of the tile's, the readers need whole positions to tell what lies beyond it.
# macro ragged_loads(tile, type)
fn load_a(b: u32, step: u32, k: u32, m: u32) -> vec4<{{type}}> { return read_a(b, m, step * {{tile.depth // 4}}u + k); }
fn load_b(b: u32, step: u32, k: u32, n: u32) -> vec4<{{type}}> { return read_b(b, step * {{tile.depth}}u + k, n); }
# endmacro

// Hands the fetched values to `put_a` and `put_b`, which write workgroup memory.
# macro stash(tile, threads, stage)
    # for name, items in (("a", tile.rows * tile.depth // 4), ("b", tile.depth * tile.columns // 4))
    # for n in range((items + threads - 1) // threads)
    {{ "if (thread < %du) " % (items - n * threads) if (n + 1) * threads > items }}{
        put_{{name}}({{stage}}, {{name}}_row{{n}}, {{name}}_column{{n}}, {{name}}_next{{n}});
    }
    # endfor
    # endfor
# endmacro

// The loop along the depth; the caller's block multiplies the tiles in `stage`.
# macro walk(tile, threads, steps, a_run, b_run)
    {{ share("a", tile.rows, tile.depth // 4, threads, a_run) }}
    {{ share("b", tile.depth, tile.columns // 4, threads, b_run) }}
    {{ fetch(tile, threads, "0u", "var") }}
    for (var step = 0u; step < {{steps}}; step++) {
        let stage = step % {{tile.stages}}u;
        {{ stash(tile, threads, "stage") }}
        workgroupBarrier();
        // The last step fetches its own tiles again: behind a branch, drivers redo a convolution's index arithmetic.
        {{ fetch(tile, threads, "min(step + 1u, %s - 1u)" % steps) }}
        {{ caller() }}
        # if tile.stages == 1
        workgroupBarrier();
        # endif
    }
# endmacro
