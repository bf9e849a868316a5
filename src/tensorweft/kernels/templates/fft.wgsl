# from "entry.wgsl" import entry
// Stockham's self-sorting transform of as many rows as fit into `slots`. `root(k)` is the k-th root of unity.
// Stages alternate between the two halves of `values`.
var<workgroup> values: array<{{type}}, {{2 * slots}}>;

// Joins transforms of `done` points, `radix` at a time. Each result is one sum, so any radix will do.
fn stage(thread: u32, used: u32, source: u32, done: u32, radix: u32) {
    let span = done * radix;
    let spacing = {{length}} / radix;
    for (var slot = thread; slot < used; slot += {{threads}}u) {
        let at = slot % {{length}};
        let frequency = at % span;
        let first = source + slot - at + (at / span) * done + frequency % done;
        let angle_step = frequency * ({{length}} / span);
        var angle = 0u;
        var total = values[first];
        for (var part = 1u; part < radix; part++) {
            angle += angle_step;
            angle = select(angle, angle - {{length}}, angle >= {{length}});
            let value = values[first + part * spacing];
            let turn = root(angle);
            total += value * turn.x + vec2(-value.y, value.x) * turn.y;
        }
        values[{{slots}}u - source + slot] = total;
    }
    workgroupBarrier();
}

{{ entry(threads, group_count) }}
    let rows_in_group = {{slots}}u / {{length}};
    let first_row = group * rows_in_group;
    let used = min(rows_in_group, {{rows}} - first_row) * {{length}};
    for (var slot = thread; slot < used; slot += {{threads}}u) {
        values[slot] = load(first_row + slot / {{length}}, slot % {{length}});
    }
    workgroupBarrier();
    var done = 1u;
    # for radix in radices
    stage(thread, used, {{loop.index0 % 2 * slots}}u, done, {{radix}});
    done *= {{radix}};
    # endfor
    for (var slot = thread; slot < used; slot += {{threads}}u) {
        let row = first_row + slot / {{length}};
        let at = slot % {{length}};
        store(row, at, finish_store(row, at, values[{{radices | length % 2 * slots}}u + slot]));
    }
}
