"""Rewrites a shader for matrix units of any shape into plain WGSL, so that its indexing can be run without them.

A lane holds a few neighbouring sums of one row, and that row of the left fragment. It keeps their columns of the
latest few right fragments in a ring, and a right fragment is a place in that ring.
"""

import re

import jinja2

_RING = 12  # a product holds two sets of up to five
_FUNCTIONS = jinja2.Template(
    """
alias Left = mat4x4<f32>;
alias Sums = array<f32, {{own}}>;
alias Right = u32;
var<private> rights: array<f32, {{ring * unit.k * own}}>;
var<private> rights_loaded: u32;
var<private> own_row: u32;
var<private> own_column: u32;

fn load_right(start: u32, pitch: u32, is_transposed: bool) -> Right {
    let right = rights_loaded % {{ring}}u * {{unit.k * own}}u;
    rights_loaded++;
    for (var k = sizes.first_group >> 31u; k < {{unit.k}}u; k++) {
        # for at in range(own)
        let at{{at}} = select(vec2(k, own_column + {{at}}u), vec2(own_column + {{at}}u, k), is_transposed);
        rights[right + k * {{own}}u + {{at}}u] = factor_in_{{memories[0]}}(start, pitch, at{{at}}.x, at{{at}}.y);
        # endfor
    }
    return right;
}
fn Right_row_major(start: u32, pitch: u32) -> Right { return load_right(start, pitch, false); }
fn Right_col_major(start: u32, pitch: u32) -> Right { return load_right(start, pitch, true); }
# for memory in memories
fn factor_in_{{memory}}(start: u32, pitch: u32, row: u32, column: u32) -> f32 {
    let cell = {{memory}}[start + row * pitch + column / {{in_cell}}u];
    # if unit.component_type == "f16"
    return unpack2x16float(cell[column % {{in_cell}}u / 2u])[column % 2u];
    # else
    return bitcast<f32>(cell[column % {{in_cell}}u]);
    # endif
}
fn Left_in_{{memory}}(start: u32, pitch: u32) -> Left {
    var left = Left();
    # for k in range(unit.k)
    left[{{k // 4}}][{{k % 4}}] = factor_in_{{memory}}(start, pitch, own_row, {{k}}u);
    # endfor
    return left;
}
fn store_in_{{memory}}(start: u32, stored: Sums, pitch: u32) {
    # for at in range(0, own, [own, words] | min)
    let at{{at}} = own_column + {{at}}u;
    # if own < words
    # for n in range(own)
    {{memory}}[start + own_row * pitch + at{{at}} / {{words}}u][at{{at}} % {{words}}u + {{n}}u] =
        bitcast<u32>(stored[{{n}}]);
    # endfor
    # else
    {{memory}}[start + own_row * pitch + at{{at}} / {{words}}u] =
        bitcast<vec{{words}}<u32>>(vec{{words}}({% for n in range(words) %}stored[{{at + n}}], {% endfor %}));
    # endif
    # endfor
}
# endfor
fn multiply_fragments(left: Left, right: Right, earlier: Sums) -> Sums {
    var result = earlier;
    for (var k = sizes.first_group >> 31u; k < {{unit.k}}u; k++) {
        let factor = left[k / 4u][k % 4u];
        # for at in range(own)
        result[{{at}}] += factor * rights[right + k * {{own}}u + {{at}}u];
        # endfor
    }
    return result;
}
""",
    line_statement_prefix="#",
)


def emulate_units(source, unit):
    own, memories = unit.m * unit.n // unit.subgroup_size, re.findall(r"var<workgroup> (\w+): array<vec\d<u32>", source)
    first = f"(thread % {unit.subgroup_size}u * {own}u)"
    replacements = {
        r".*(subgroup_matrix|subgroup_size_control|@subgroup_size).*\n": "",
        r"@builtin\(subgroup_id\).*": "@builtin(local_invocation_index) thread: u32,",
        r"let thread = subgroup .*": "",
        r"let group = ": f"own_row = {first} / {unit.n}u; own_column = {first} % {unit.n}u; let group = ",
        r"subgroupMatrixLoad<Left, row_major>\(&(\w+), ": r"Left_in_\1(",
        rf"subgroupMatrixLoad<Right, (\w+)>\(&{memories[0]}, ": r"Right_\1(",
        r"subgroupMatrixStore<row_major>\(&(\w+), ": r"store_in_\1(",
        r"subgroupMatrixMultiplyAccumulate": "multiply_fragments",
    }
    for pattern, replacement in replacements.items():
        source = re.sub(pattern, replacement, source)
    words = 4 if "array<vec4<u32>," in source else 2  # in a cell of workgroup memory
    in_cell = words * {"f16": 2, "f32": 1}[unit.component_type]
    return source + _FUNCTIONS.render(unit=unit, ring=_RING, own=own, in_cell=in_cell, words=words, memories=memories)
