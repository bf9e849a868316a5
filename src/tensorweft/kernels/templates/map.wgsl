# from "entry.wgsl" import entry
// Every work item is independent: `work(item)` computes and stores its elements.
{{ entry(threads, group_count) }}
    let item = group * {{threads}}u + thread;
    if (item < {{items}}) { work(item); }
}
