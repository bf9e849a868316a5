# from "entry.wgsl" import entry
// Merges pairs of sorted runs. A thread finds by bisection where in both runs its `items` results begin.
{{ entry(threads, group_count) }}
    let item = group * {{threads}}u + thread;
    let row = item / {{threads_in_row}};
    let first = (item % {{threads_in_row}}) * {{items}}u;
    let rank = first & (2u * {{run}} - 1u);
    let left_run = first - rank;
    let right_run = left_run + {{run}};

    // How many of the `rank` earlier results come from the left run.
    var low = max(rank, {{run}}) - {{run}};
    var high = min(rank, {{run}});
    while (low < high) {
        let middle = (low + high) / 2u;
        if (precedes(load(row, right_run + rank - 1u - middle), load(row, left_run + middle))) {
            high = middle;
        } else {
            low = middle + 1u;
        }
    }

    var left = left_run + low;
    var right = right_run + rank - low;
    var a = load(row, left);
    var b = load(row, right);
    for (var n = 0u; n < {{items}}u; n++) {
        let from_right = left == right_run || (right < right_run + {{run}} && precedes(b, a));
        store(row, first + n, select(a, b, from_right));
        left += u32(!from_right);
        right += u32(from_right);
        let following = load(row, select(left, right, from_right));
        a = select(following, a, from_right);
        b = select(b, following, from_right);
    }
}
