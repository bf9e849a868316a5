"""Strides, dilations and padding of sliding windows, as users may write them."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeAlias

from tensorweft.errors import ArgumentError, ShapeError
from tensorweft.graph.movement import Ints, dilated
from tensorweft.graph.node import Node
from tensorweft.graph.sym import Dim, Shape, Sym, ceil_div

PerAxis: TypeAlias = Dim | Sequence[Dim]
# "valid", "same", "same_lower", one width for all sides, or for each axis a width or a pair (before, after).
Padding: TypeAlias = str | Dim | Sequence[Dim | Sequence[Dim]]


def spatial_rank(x: Node) -> int:
    if x.ndim < 3:
        raise ShapeError(f"expected a tensor of shape [batch, *space, channels], not {x.shape}")
    return x.ndim - 2


def per_axis(name: str, value: Any, rank: int) -> Shape:
    values = (value,) * rank if isinstance(value, (Integral, Sym)) else value
    if not hasattr(values, "__len__") or len(values) != rank or not all(isinstance(v, (Integral, Sym)) for v in values):
        raise ArgumentError(f"{name} must be one integer or {rank} of them, not {value!r}")
    return tuple(size if isinstance(size, Sym) else int(size) for size in values)


def positive_steps(name: str, value: PerAxis, rank: int) -> Ints:
    steps = tuple(map(int, per_axis(name, value, rank)))
    if min(steps) < 1:
        raise ArgumentError(f"{name} must be positive, not {value!r}")
    return steps


def spans_of(window: Shape, dilations: Ints) -> Shape:
    return tuple(map(dilated, window, dilations))


def padding_widths(padding: Padding, sizes: Shape, spans: Shape, strides: Ints) -> tuple[Shape, Shape]:
    """The widths before and after each axis. "same" puts an odd element after, "same_lower" before."""
    rank = len(sizes)
    if not isinstance(padding, str):
        entries = padding if isinstance(padding, Sequence) else per_axis("padding", padding, rank)
        if len(entries) != rank:
            raise ArgumentError(f"padding needs one entry for each of {rank} spatial axes, not {padding!r}")
        pairs = [per_axis("the padding of an axis", entry, 2) for entry in entries]
        return tuple(before for before, _ in pairs), tuple(after for _, after in pairs)
    if padding == "valid":
        return (0,) * rank, (0,) * rank
    if padding not in ("same", "same_lower"):
        raise ArgumentError(f"padding must be 'valid', 'same', 'same_lower' or widths, not {padding!r}")
    axes = zip(sizes, spans, strides, strict=True)
    totals = [_same_total(size, span, stride) for size, span, stride in axes]
    less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return (less, more) if padding == "same" else (more, less)


def _same_total(size: Dim, span: Dim, stride: int) -> Dim:
    if span == 1:
        return 0
    total = (ceil_div(size, stride) - 1) * stride + span - size
    return total if span >= stride else max(total, 0)
