"""Replaces the WGSL built-ins that wgpu would translate to functions which GLSL 3.30 or GLSL ES 3.00 lacks."""

from __future__ import annotations

import re

# A module's own function hides the built-in of its name.
_STAND_INS = {
    "firstLeadingBit": "fn firstLeadingBit(x: u32) -> u32 { return 31u - countLeadingZeros(x); }",
    "countLeadingZeros": """fn countLeadingZeros(x: u32) -> u32 {
    let exponent = bitcast<u32>(f32(x & ~(x >> 1u))) >> 23u; // no two neighbouring bits, so it cannot round up
    return select(158u - exponent, 32u, x == 0u);
}""",
    # The maths library packs only values that it has rounded, and uses only the first of the pair.
    "pack2x16float": """fn pack2x16float(pair: vec2<f32>) -> u32 {
    let bits = bitcast<u32>(pair.x);
    let size = bits & 0x7fffffffu;
    let finite = select((size >> 13u) - 0x1c000u, u32(abs(pair.x) * 0x1p24), size < 0x38800000u);
    return ((bits >> 16u) & 0x8000u) | select(finite, 0x7e00u, size > 0x7f800000u);
}""",
    "unpack2x16float": """fn unpack2x16float(bits: u32) -> vec2<f32> {
    let size = bits & 0x7fffu;
    let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
    let magnitude = select(normal, bitcast<u32>(f32(size) * 0x1p-24), size < 0x400u);
    return vec2(bitcast<f32>(magnitude | ((bits & 0x8000u) << 16u)), 0.0);
}""",
}
_EXTRACT = "extractBits("


def portable(source: str) -> str:
    for name, definition in _STAND_INS.items():
        if re.search(rf"\b{name}\(", source):
            source = f"{definition}\n{source}"
    # This one is called on both signed and unsigned values, and WGSL has no overloading.
    while (start := source.rfind(_EXTRACT)) >= 0:
        (value, offset, count), end = _arguments(source, start + len(_EXTRACT))
        source = f"{source[:start]}((({value}) << (32u - ({offset}) - {count})) >> (32u - {count})){source[end:]}"
    return source


def _arguments(source: str, start: int) -> tuple[list[str], int]:
    """The arguments of the call whose first one begins at `start`, and where the call ends."""
    arguments, depth, at = [], 1, start
    while depth:
        depth += {"(": 1, ")": -1}.get(source[at], 0)
        if depth == 0 or (depth == 1 and source[at] == ","):
            arguments.append(source[start:at].strip())
            start = at + 1
        at += 1
    return arguments, at
