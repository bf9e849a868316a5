"""Rewrites what needs workgroups or atomics into passes in which each element follows from its index."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorweft.compiler.lowering import windows
from tensorweft.compiler.lowering.base import Lowering, split_axis
from tensorweft.compiler.lowering.fourier import lower_fft
from tensorweft.compiler.lowering.table import LOWERINGS
from tensorweft.compiler.textures.ordering import lower_argsort, lower_scatter
from tensorweft.gpu.target import Target
from tensorweft.graph import build, dtypes
from tensorweft.graph.composites import decomposed
from tensorweft.graph.contraction import padded_image
from tensorweft.graph.guards import power_of_two_bound
from tensorweft.graph.node import PRIMITIVES, Node, apply
from tensorweft.graph.reduction import identity
from tensorweft.graph.sym import ceil_div, product, same
from tensorweft.kernels.options import Options
from tensorweft.kernels.variants import VariantChooser

_UNROLLED_STEPS = 4
_LONGEST_REDUCTION, _PART = 1 << 10, 1 << 7
_LONGEST_PRODUCT = 1 << 14  # Mesa's software driver silently ends loops after 65,535 turns
_MOST_PARTS = 8  # of a concatenation; a shader reads at most 16 textures
_SCAN_RADIX = 4
_LONGEST_DIRECT_FFT = 32


class TextureLowering(Lowering):
    def __init__(self, target: Target, options: Options) -> None:
        super().__init__({}, target, options, VariantChooser({}))

    def lowered(self, node: Node) -> Node | None:
        if node.op in _FINAL:
            return _FINAL[node.op](self, node)
        if node.op in _IN_TERMS_OF_OTHERS:
            return self.expanded(_IN_TERMS_OF_OTHERS[node.op](node), node)
        if node.op in PRIMITIVES and PRIMITIVES[node.op].decompose:
            return self.expanded(decomposed(node), node)
        return None

    def reduction(self, x: Node, combine: str, axes: Sequence[int], unrolled: int = _UNROLLED_STEPS) -> Node:
        extent = product(x.shape[axis] for axis in axes)
        wide = build.widened(x)
        if isinstance(extent, int) and extent <= unrolled:
            return super().reduction(x, combine, axes, unrolled)
        if extent <= _LONGEST_REDUCTION:
            return build.cast(build.reduce(wide, combine, axes), x.dtype)
        total = self.reduction_in_parts(wide, self.orders[x], combine, axes, _in_parts)
        return build.cast(total, x.dtype)

    def matrix_product(self, a: Node, b: Node) -> Node:
        if a.shape[-1] <= _LONGEST_PRODUCT:
            return apply("matmul", a, b)
        left, right = (build.cast(x, dtypes.accumulator(a.dtype)) for x in (a, build.swap_last(b)))
        left, right = (_in_parts(x, 0, _LONGEST_REDUCTION) for x in (left, right))
        left = build.transpose(left, (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2, a.ndim))
        right = build.transpose(right, (*range(b.ndim - 2), b.ndim - 1, b.ndim, b.ndim - 2))
        partial = apply("matmul", left, right)
        total = self.reduction(partial, "add", [partial.ndim - 3])
        return build.cast(build.reshape(total, (*partial.shape[:-3], *partial.shape[-2:])), a.dtype)


def _in_parts(x: Node, fill: object, length: int = _PART) -> Node:
    """The last axis as parts of `length`."""
    return split_axis(x, x.ndim - 1, ceil_div(x.shape[-1], length), length, fill)


def _conv(lowering: TextureLowering, node: Node) -> Node | None:
    (x, w), attrs = node.inputs, node.attrs
    is_depthwise = same(w.shape[-2], 1) and attrs["groups"] > 1
    if is_depthwise or product(w.shape[:-1]) > _LONGEST_PRODUCT:
        return windows.conv_by_patches(lowering, node)
    padded = padded_image(x, node, 0)
    none, ones = (0,) * (x.ndim - 2), (1,) * (x.ndim - 2)
    return apply("conv", padded, w, **attrs | {"low": none, "high": none, "input_dilations": ones})


def _joined(parts: Sequence[Node], axis: int) -> Node:
    while len(parts) > _MOST_PARTS:
        parts = [build.concat(parts[at : at + _MOST_PARTS], axis) for at in range(0, len(parts), _MOST_PARTS)]
    return build.concat(parts, axis)


def _scan(node: Node) -> Node:
    """Each pass multiplies the reach of every element's total by the radix."""
    combine, length, none = node.attrs["combine"], node.shape[-1], [0] * node.ndim
    totals, reach = build.widened(node.inputs[0]), 1
    bound, neutral = power_of_two_bound(length), identity(combine, totals.dtype)
    while reach < bound:
        source = totals
        for distance in range(reach, min(_SCAN_RADIX * reach, bound), reach):
            shifted = build.pad(source, [*none[1:], distance], none, neutral)
            totals = apply(combine, build.narrow(shifted, node.ndim - 1, 0, length), totals)
        totals, reach = apply("keep", totals), _SCAN_RADIX * reach
    return build.cast(totals, node.dtype)


def _fourier(x: Node, roots: Node) -> Node:
    """Products with small matrices of the `roots` of unity, joined as Cooley and Tukey do."""
    length = int(roots.size)

    def powers(rows: int, columns: int) -> Node:
        steps = apply("mul", build.reshape(apply("iota", size=rows), (rows, 1)), apply("iota", size=columns))
        return apply("gather", roots, build.binary("mod", steps, length), mode="clip")

    rows = next(divisor for divisor in range(math.isqrt(length), 0, -1) if length % divisor == 0)
    if length <= _LONGEST_DIRECT_FFT or rows == 1:
        flat = build.reshape(x, (product(x.shape[:-1]), length))
        return build.reshape(apply("matmul", flat, powers(length, length)), x.shape)
    columns = length // rows
    matrix = build.swap_last(build.reshape(x, (*x.shape[:-1], rows, columns)))
    turned = apply("mul", _fourier(matrix, build.narrow(roots, 0, 0, rows, columns)), powers(columns, rows))
    by_row = _fourier(build.swap_last(turned), build.narrow(roots, 0, 0, columns, rows))
    return build.reshape(build.swap_last(by_row), x.shape)


_FINAL: dict[str, Callable[[TextureLowering, Node], Node | None]] = {
    "append": lambda lowering, node: build.concat(node.inputs, 0),
    "barrier": lambda lowering, node: node.inputs[0],
    "concat": lambda lowering, node: _joined(node.inputs, node.attrs["axis"]),
    "conv": _conv,
    "fft": lambda lowering, node: lowering.expanded(lower_fft(lowering, node), node),
    "matmul": lambda lowering, node: lowering.matrix_product(*node.inputs),
    "pool": LOWERINGS["pool"],
    "reduce": LOWERINGS["reduce"],
}
_IN_TERMS_OF_OTHERS: dict[str, Callable[[Node], Node]] = {
    "argsort": lower_argsort,
    "scan": _scan,
    "scatter": lower_scatter,
    "short_fft": lambda node: _fourier(node.inputs[0], build.narrow(node.inputs[1], 0, 0, node.shape[-1])),
}
