"""Exporters scale sizes in floating point, as in `int(floor(height * 0.5))`.

Reading such a size would pin it, and cost a trace for each value. Where exact fractions give the same
result, the arithmetic is redone in integers, which stay symbolic.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tensorweft.graph import build, dtypes
from tensorweft.graph.constant import constant
from tensorweft.graph.dtypes import DType, HostArray
from tensorweft.graph.guards import hint
from tensorweft.graph.node import Node, apply, topological
from tensorweft.graph.sym import Dim, Sym
from tensorweft.tensor.core import Tensor, node_of
from tensorweft.tensor.host import known_value

_MOST_SIZES = 16
_MOST_STEPS = 24
_LARGEST_DENOMINATOR = 1024
_SIMPLE_DENOMINATOR = 4096
_EXACT_FLOATS = 2**24
_EXACT_HALVES = 2**11
_FEWEST_SIZES_TRIED = 2**16


class _Ratio(NamedTuple):
    numerator: Node
    denominator: int


def converted(x: Tensor, dtype: DType) -> Tensor:
    """`x` cast to `dtype`."""
    node = node_of(x)
    if x.dtype.kind == "f" and dtype.kind == "i" and node.op != "const" and (ratio := _ratio(node, {}, _MOST_STEPS)):
        node = _rounded(ratio, "trunc")
    return Tensor(build.cast(node, dtype))


def meant_fraction(scale: float) -> Fraction:
    """The simple fraction that a float32 stands for, such as 1/300; failing that, its own value."""
    simple = Fraction(scale).limit_denominator(_SIMPLE_DENOMINATOR)
    return simple if np.float32(simple) == scale else Fraction(scale)


def scaled_size(size: Dim, scale: float) -> Dim:
    """`int(size * scale)`, with the product in float32 unless `scale` is exactly a simple fraction."""
    ratio = meant_fraction(scale)
    if ratio.denominator <= _SIMPLE_DENOMINATOR and (ratio == scale or _scales_exactly(size, scale, ratio)):
        return size * ratio.numerator // ratio.denominator
    return int(np.float32(scale) * np.float32(int(size)))


def _scales_exactly(size: Dim, scale: float, ratio: Fraction) -> bool:
    """Whether `scale` and `ratio` give one result. It guards on the stretch of sizes over which they agree."""
    if not isinstance(size, Sym) or hint(size) * max(scale, 1) > _EXACT_FLOATS // 4:
        return False
    tried = np.arange(max(4 * hint(size), _FEWEST_SIZES_TRIED))
    differs = np.floor(tried.astype(np.float32) * np.float32(scale)) != tried * ratio.numerator // ratio.denominator
    misses = np.concatenate([[-1], np.flatnonzero(differs), [tried.size]])
    after = np.searchsorted(misses, hint(size))
    return bool(int(misses[after - 1]) < size < int(misses[after]))


def _rounded(ratio: _Ratio, how: str) -> Node:
    numerator, denominator = ratio
    if how == "ceil":
        numerator = build.binary("add", numerator, denominator - 1)
    return (
        numerator if denominator == 1 else build.binary("div" if how == "trunc" else "floordiv", numerator, denominator)
    )


def _literal(values: HostArray, inverted: bool = False) -> _Ratio | None:
    if not (abs(values.astype(np.float64)) < _EXACT_FLOATS).all() or (inverted and not values.all()):
        return None
    fractions = [Fraction(float(value)) ** (-1 if inverted else 1) for value in values.flat]
    denominator = math.lcm(*(fraction.denominator for fraction in fractions))
    if denominator > _LARGEST_DENOMINATOR:
        return None
    numerators = np.array([int(fraction * denominator) for fraction in fractions], np.int64)
    return _Ratio(constant(numerators.reshape(values.shape)), denominator)


def _ratio(node: Node, seen: dict[Node, _Ratio | None], steps: int) -> _Ratio | None:
    if node not in seen:
        small = isinstance(node.size, int) and node.size <= _MOST_SIZES
        ratio = _of_step(node, seen, steps - 1) if small and steps else None
        seen[node] = ratio if ratio and (node.dtype != dtypes.float16 or _fits_float16(ratio)) else None
    return seen[node]


def _fits_float16(ratio: _Ratio) -> bool:
    """Whether float16 holds it exactly, which is guarded. A model converted to float16 has its sizes converted too."""
    numerators = known_value(Tensor(ratio.numerator))
    is_binary = ratio.denominator.bit_count() == 1 and ratio.denominator <= _LARGEST_DENOMINATOR
    return is_binary and numerators is not None and all(-_EXACT_HALVES <= n <= _EXACT_HALVES for n in numerators.flat)


def _of_step(node: Node, seen: dict[Node, _Ratio | None], steps: int) -> _Ratio | None:
    if node.op == "const":
        return _literal(node.data.array())
    if node.dtype.kind != "f":
        is_size = node.dtype.kind == "i" and known_value(Tensor(node)) is not None
        return _Ratio(build.cast(node, dtypes.int64), 1) if is_size else None
    found = [_ratio(source, seen, steps) for source in node.inputs]
    operands = [ratio for ratio in found if ratio]
    if not operands or len(operands) < len(found):
        return None
    if node.op == "cast":
        return operands[0]
    if node.op in ("floor", "ceil", "trunc"):
        return _Ratio(_rounded(operands[0], node.op), 1)
    # Floats hold only binary fractions exactly. Any other quotient may be moved and rounded, and no more.
    if node.kind == "elementwise" and any(ratio.denominator.bit_count() > 1 for ratio in operands):
        return None
    if node.op in ("mul", "div"):
        divisor = known_value(Tensor(node.inputs[1])) if node.op == "div" and _is_fixed(node.inputs[1]) else None
        factor = operands[1] if node.op == "mul" else None if divisor is None else _literal(divisor, inverted=True)
        if factor is None:
            return None
        return _Ratio(
            apply("mul", operands[0].numerator, factor.numerator), operands[0].denominator * factor.denominator
        )
    if node.op in ("add", "sub", "neg", "max", "min", "reshape", "broadcast", "slice", "concat"):
        common = math.lcm(*(ratio.denominator for ratio in operands))
        numerators = [build.binary("mul", ratio.numerator, common // ratio.denominator) for ratio in operands]
        return _Ratio(apply(node.op, *numerators, **node.attrs), common)
    return None


def _is_fixed(node: Node) -> bool:
    return all(step.op != "size" for step in topological([node]))
