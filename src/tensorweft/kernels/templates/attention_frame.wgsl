// What the attention kernels share.

// A query's result, from its weighted sum of values and the total of its weights. The total is zero if every score was
// -inf, and NaN if any was NaN or +inf. Drivers compare NaN unreliably, so the bits are tested.
# macro define_weighted_mean(zero_rows, nan)
fn weighted_mean(sums: vec4<f32>, total: f32) -> vec4<f32> {
    let is_blank = iszero_f32(total){{ " || isnan_f32(total)" if zero_rows == "nan" }};
    return select(sums / total, vec4({{ nan if zero_rows == "none" else "0.0" }}), is_blank);
}
# endmacro

// Defines `batch`, the workgroup's first query `query0`, and `key_end`, from which on its queries see no key.
// Under a causal mask later queries see more keys, so their workgroups start first.
# macro place_queries(queries, keys, query_tiles, key_count, batches, causal_offset)
    # if causal_offset
    let batch = group % {{batches}};
    let query0 = ({{query_tiles}} - 1u - group / {{batches}}) * {{queries}}u;
    let seen_keys = u32(max(i32(query0 + {{queries}}u) + bitcast<i32>({{causal_offset}}), 1));
    let key_end = min((seen_keys + {{keys - 1}}u) / {{keys}}u * {{keys}}u, {{key_count}});
    # else
    let batch = group / {{query_tiles}};
    let query0 = (group % {{query_tiles}}) * {{queries}}u;
    let key_end = {{key_count}};
    # endif
# endmacro
