# from "entry.wgsl" import entry, repeat
// Convolution for groups too narrow to be a matrix product. A thread sums four filters at `pixels` neighbouring
// places, which share their loads. `depth` counts a group's channels in fours; zero means one channel a filter.

{{ entry(threads, group_count) }}
    let item = group * {{threads}}u + thread;
    if (item >= {{items}}) { return; }
    let filters = item % {{filter_vectors}};
    let block = item / {{filter_vectors}};
    let column = (block % {{column_blocks}}) * {{pixels}}u;
    let row = (block / {{column_blocks}}) % {{rows}};
    let image = block / {{column_blocks}} / {{rows}};
    {% for pixel in range(pixels) %}var sum{{pixel}} = vec4(0.0); {% endfor %}

    # call repeat("tap_row", height, unrolled)
    # call repeat("k", [depth, 1] | max, depth <= 1)
        let channels = {{ "(filters / %du) * %du + k" % (group_filters, depth) if depth else "filters" }};
        # for offset in offsets
        let x{{offset}} = load_x(image, row, tap_row, column * {{stride}}u + {{offset}}u, channels);
        # endfor
        # for tap in range(width)
        # for lane in ("xyzw" if depth else "x")
        let w{{tap}}{{lane}} = load_w(tap_row, {{tap}}u, 4u * k + {{loop.index0}}u, filters);
        # for pixel in range(pixels)
        sum{{pixel}} += x{{pixel * stride + tap * dilation}}{{ "." ~ lane if depth }} * w{{tap}}{{lane}};
        # endfor
        # endfor
        # endfor
    # endcall
    # endcall

    # for pixel in range(pixels)
    let out{{pixel}} = finish_store(image, row, column + {{pixel}}u, filters, sum{{pixel}});
    # endfor
    # for pixel in range(pixels)
    store(image, row, column + {{pixel}}u, filters, out{{pixel}});
    # endfor
}
