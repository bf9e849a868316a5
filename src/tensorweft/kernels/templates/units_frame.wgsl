# from "entry.wgsl" import entry, find_group
// What the kernels on matrix units share. In their workgroup memory, 16 unused bytes follow each row of factors.

# macro declare_fragments(unit)
alias Left = subgroup_matrix_left<{{unit.component_type}}, {{unit.k}}, {{unit.m}}>;
alias Right = subgroup_matrix_right<{{unit.component_type}}, {{unit.n}}, {{unit.k}}>;
alias Sums = subgroup_matrix_result<f32, {{unit.n}}, {{unit.m}}>;
# endmacro

// What a `factor_reader` gives. Padding becomes zero only on its way into workgroup memory, so that nothing waits for
// the load before then.
# macro declare_fetched()
struct Fetched { words: vec4<u32>, is_inside: bool }
fn cell_of(fetched: Fetched) -> vec4<u32> { return select(vec4(0u), fetched.words, fetched.is_inside); }
# endmacro

// Writes a vec4 of factors to `memory`, an array of pairs of words, from `at` on.
# macro put_factors(unit, memory, at, value)
    # if unit.component_type == "f16"
    {{memory}}[{{at}}] = bitcast<vec2<u32>>({{value}});
    # else
    {{memory}}[{{at}}] = bitcast<vec2<u32>>({{value}}.xy);
    {{memory}}[{{at}} + 1u] = bitcast<vec2<u32>>({{value}}.zw);
    # endif
# endmacro

// Opens `main` as `entry` does, so that `thread / unit.subgroup_size` is the thread's subgroup. WebGPU does not say
// which threads form one, but a shader that uses matrix units gets only full subgroups.
# macro units_entry(threads, group_count, unit, by_subgroup_id)
# if unit.must_request_subgroup_size
@subgroup_size({{unit.subgroup_size}})
# endif
# if by_subgroup_id
@compute @workgroup_size({{threads}})
fn main(@builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) subgroup_lane: u32,
        @builtin(workgroup_id) place: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
    let thread = subgroup * {{unit.subgroup_size}}u + subgroup_lane;
    {{ find_group(group_count) }}
# else
{{ entry(threads, group_count) }}
# endif
# endmacro
