"""NumPy's `pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweft.errors import ShapeError
from tensorweft.graph import build
from tensorweft.graph.node import Node, apply
from tensorweft.graph.sym import Dim, same
from tensorweft.ops import statistics
from tensorweft.ops.arguments import Operand, as_node, as_shape, check_choice
from tensorweft.ops.sorting import sort
from tensorweft.tensor.core import Tensor
from tensorweft.tensor.elementwise import floating, operate
from tensorweft.tensor.positions import along, taken

_COPYING = ("edge", "reflect", "symmetric", "wrap")
_STATISTICS = {"maximum": statistics.max, "minimum": statistics.min, "mean": statistics.mean}
_MODES = ("constant", "empty", *_COPYING, *_STATISTICS, "median", "linear_ramp")


def _listed(values: Any) -> Any:
    """As nested lists. Float tensors are not read, so that they keep their gradient."""
    if isinstance(values, Tensor | np.ndarray) and values.ndim:
        values = list(values) if isinstance(values, Tensor) and values.dtype.kind in "fc" else values.tolist()
    return list(map(_listed, values)) if isinstance(values, list | tuple) else values


def _pairs(values: Any, ndim: int) -> list[list[Any]]:
    """One value, one pair or a pair for each axis, as a pair for each axis."""
    values = _listed(values)
    if not isinstance(values, list):
        return [[values, values]] * ndim
    rows = values if all(isinstance(row, list) for row in values) else [values]
    if len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"{values} is not a pair of values for each of {ndim} axes")
    return [[row[0], row[-1]] for row in rows] * (ndim if len(rows) == 1 else 1)


def _sources(mode: str, size: Dim, before: Dim, after: Dim) -> Node:
    """The element that each padded position copies. Positions outside the axis stand for its ends."""
    position = build.binary("sub", along(before + size + after), before)
    if mode == "edge" or size == 1:
        return position
    if mode == "wrap":
        return build.binary("mod", position, size)
    period = 2 * size - 2 if mode == "reflect" else 2 * size
    phase = build.binary("mod", position, period)
    return apply("min", phase, operate("sub", period if mode == "reflect" else period - 1, phase))


def _rounded_like(values: Node, x: Node, rounding: str) -> Node:
    return build.cast(apply(rounding, values) if x.dtype.kind in "iu" and values.dtype.kind == "f" else values, x.dtype)


def _statistic(mode: str, x: Node, axis: int) -> Node:
    values = Tensor(x)
    if mode == "median":
        size = x.shape[axis]
        values = Tensor(build.narrow(as_node(sort(values, axis=axis)), axis, (size - 1) // 2, 2 - size % 2))
    return _rounded_like(as_node(_STATISTICS.get(mode, statistics.mean)(values, axis=axis, keepdims=True)), x, "round")


def _ramp(x: Node, axis: int, width: Dim, end: Any, at_start: bool) -> Node:
    edge = floating(build.narrow(x, axis, 0 if at_start else x.shape[axis] - 1, 1))
    steps = along(width, axis, x.ndim)
    slope = operate("truediv", operate("sub", edge, end), width)
    ramp = operate("add", operate("mul", slope, steps if at_start else operate("sub", width - 1, steps)), end)
    return _rounded_like(ramp, x, "floor")


def pad(x: Operand, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0, end_values: Any = 0) -> Tensor:
    """`x` extended by `(before, after)` elements along each axis, in any of the named modes of `numpy.pad`."""
    node = as_node(x)
    check_choice("mode", mode, _MODES)
    widths = [as_shape(pair) for pair in _pairs(pad_width, node.ndim)]
    if mode in ("constant", "empty") and not isinstance(constant_values, list | tuple):
        fill = as_node(constant_values, node.dtype)
        if fill.ndim == 0:
            return Tensor(build.pad(node, [pair[0] for pair in widths], [pair[1] for pair in widths], fill))
    values = _pairs(end_values if mode == "linear_ramp" else constant_values, node.ndim)
    for axis, (before, after) in enumerate(widths):
        if same(before, 0) and same(after, 0):
            continue
        if mode not in ("constant", "empty") and node.shape[axis] == 0:
            if before + after == 0:
                continue
            raise ShapeError(f"an empty axis cannot be padded in mode {mode!r}")
        if mode in _COPYING:
            node = taken(node, _sources(mode, node.shape[axis], before, after), axis)
            continue
        if mode == "linear_ramp":
            sides = [_ramp(node, axis, before, values[axis][0], True), _ramp(node, axis, after, values[axis][1], False)]
        elif mode in ("constant", "empty"):
            sides = [as_node(value, node.dtype) for value in values[axis]]
        else:
            sides = [_statistic(mode, node, axis)] * 2
        left, right = (
            build.broadcast(side, (*node.shape[:axis], width, *node.shape[axis + 1 :]))
            for side, width in zip(sides, (before, after), strict=True)
        )
        node = build.concat([left, node, right], axis)
    return Tensor(node)
