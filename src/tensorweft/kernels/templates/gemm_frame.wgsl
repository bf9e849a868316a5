// What the matrix products share: a workgroup owns one tile of the result, and walks along the depth with the
// next pair of operand tiles already on its way from memory into registers. A load brings `lanes` factors.

# macro place_tile(tile, row_tiles, column_tiles)
    let column0 = (group % {{column_tiles}}) * {{tile.columns // 4}}u;
    let row0 = ((group / {{column_tiles}}) % {{row_tiles}}) * {{tile.rows}}u;
    let batch = group / {{column_tiles}} / {{row_tiles}};
# endmacro

// What falls to `member`, one of `threads`, of a tile of `height` rows and `width` loads. Neighbouring threads take `run`
// loads of a row and then go down: a run of 1 suits an operand that is stored transposed. With `spreads`, the rows of
// eight neighbours lie in different banks of workgroup memory.
// Places that differ by a constant are written so, or drivers would work out each one anew in every step.
# macro share(name, height, width, member, threads, longest_run, spreads=false)
    # set run = gcd([longest_run, width] | min, width, threads)
    # set lines = threads // run
    # if spreads and run in (2, 4) and lines % 8 == 0
    let {{name}}_line = {{member}} / {{8 * run}}u * 8u + {{member}} / {{run}}u % {{8 // run}}u * {{run}}u + {{member}} / 8u % {{run}}u;
    # else
    let {{name}}_line = {{member}} / {{run}}u;
    # endif
    # for first in range(0, height * width // run, lines)
    # set row = "(%s_line + %du)" % (name, first % height)
    # set column = "%s %% %du + %du" % (member, run, first // height * run)
    # if first % height + lines <= height
    let {{name}}_row{{loop.index0}} = {{row}};
    let {{name}}_column{{loop.index0}} = {{column}};
    # else
    let {{name}}_row{{loop.index0}} = {{row}} % {{height}}u;
    let {{name}}_column{{loop.index0}} = ({{column}} + {{row}} / {{height}}u * {{run}}u){{ " %% %du" % width if (first + lines) * run > height * width }};
    # endif
    # endfor
# endmacro

# macro fetch(tile, threads, lanes, step, declare="")
    # for n in range((tile.rows * tile.depth // lanes + threads - 1) // threads)
    {{declare}} a_next{{n}} = load_a(batch, {{step}}, a_column{{n}}, row0 + a_row{{n}});
    # endfor
    # for n in range((tile.depth * tile.columns // lanes + threads - 1) // threads)
    {{declare}} b_next{{n}} = load_b(batch, {{step}}, b_row{{n}}, column0 / {{lanes // 4}}u + b_column{{n}});
    # endfor
# endmacro

// Where the depth is no multiple of the tile's, the readers need whole positions to tell what lies beyond it.
# macro ragged_loads(tile, lanes, type)
fn load_a(b: u32, step: u32, k: u32, m: u32) -> {{type}} { return read_a(b, m, step * {{tile.depth // lanes}}u + k); }
fn load_b(b: u32, step: u32, k: u32, n: u32) -> {{type}} { return read_b(b, step * {{tile.depth}}u + k, n); }
# endmacro

// Hands the fetched values to `put_a` and `put_b`, which write workgroup memory.
# macro stash(tile, threads, lanes, stage)
    # for name, items in (("a", tile.rows * tile.depth // lanes), ("b", tile.depth * tile.columns // lanes))
    # for n in range((items + threads - 1) // threads)
    {{ "if (thread < %du) " % (items - n * threads) if (n + 1) * threads > items }}{
        put_{{name}}({{stage}}, {{name}}_row{{n}}, {{name}}_column{{n}}, {{name}}_next{{n}});
    }
    # endfor
    # endfor
# endmacro

// The loop along the depth; the caller's block multiplies the tiles in `stage`.
# macro walk(tile, threads, steps, a_run, b_run)
    {{ share("a", tile.rows, tile.depth // 4, "thread", threads, a_run) }}
    {{ share("b", tile.depth, tile.columns // 4, "thread", threads, b_run) }}
    {{ fetch(tile, threads, 4, "0u", "var") }}
    for (var step = 0u; step < {{steps}}; step++) {
        let stage = step % {{tile.stages}}u;
        {{ stash(tile, threads, 4, "stage") }}
        workgroupBarrier();
        // The last step fetches its own tiles again: behind a branch, drivers redo a convolution's index arithmetic.
        {{ fetch(tile, threads, 4, "min(step + 1u, %s - 1u)" % steps) }}
        {{ caller() }}
        # if tile.stages == 1
        workgroupBarrier();
        # endif
    }
# endmacro
