# from "entry.wgsl" import entry
// A workgroup fills its `slots` with one tile or several, sorts each by a bitonic network and stores its first `kept`.
var<workgroup> entries: array<{{type}}, {{slots}}>;

{{ entry(threads, group_count) }}
    let tile_size = 1u << {{tile_bits}};
    let first_tile = group * ({{slots}}u >> {{tile_bits}});
    for (var slot = thread; slot < {{slots}}u; slot += {{threads}}u) {
        let tile = first_tile + (slot >> {{tile_bits}});
        entries[slot] = load(tile / {{tiles_in_row}}, (tile % {{tiles_in_row}}) * tile_size + (slot & (tile_size - 1u)));
    }
    workgroupBarrier();
    for (var run = 1u; run < tile_size; run *= 2u) {
        for (var gap = run; gap > 0u; gap /= 2u) {
            // The first step pairs each run with the mirror image of the next, so every comparison points one way.
            let partner = select(gap, 2u * gap - 1u, gap == run);
            # for turn in range(slots // 2 // threads)
            {
                let pair = thread + {{turn * threads}}u;
                let low = 2u * pair - (pair & (gap - 1u));
                let a = entries[low];
                let b = entries[low ^ partner];
                if (precedes(b, a)) {
                    entries[low] = b;
                    entries[low ^ partner] = a;
                }
            }
            # endfor
            workgroupBarrier();
        }
    }
    for (var slot = thread; slot < {{slots}}u; slot += {{threads}}u) {
        let tile = first_tile + (slot >> {{tile_bits}});
        let rank = slot & (tile_size - 1u);
        if (rank < {{kept}}) { store(tile / {{tiles_in_row}}, (tile % {{tiles_in_row}}) * {{kept}} + rank, entries[slot]); }
    }
}
