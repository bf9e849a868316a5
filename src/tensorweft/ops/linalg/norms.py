"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Literal

from tensorweft.errors import ArgumentError
from tensorweft.graph import build, dtypes
from tensorweft.graph.node import Node, apply
from tensorweft.ops.arguments import Axes, Operand, as_axes, as_floats, as_matrices, as_node
from tensorweft.ops.linalg.decompositions import svdvals
from tensorweft.ops.statistics import without_axes
from tensorweft.tensor.core import Tensor
from tensorweft.tensor.elementwise import floating

_SINGULAR_VALUE_ORDERS = {"nuc": 1.0, 2: math.inf, -2: -math.inf}


def _norm(sizes: Node, axes: tuple[int, ...], order: float) -> Node:
    """Of magnitudes; the axes stay."""
    if order == math.inf:
        return build.binary("max", build.reduce(sizes, "max", axes), 0)
    if order == -math.inf:
        return build.reduce(sizes, "min", axes)
    if order in (0, 1):
        return build.reduce(sizes if order else build.cast(build.binary("ne", sizes, 0), sizes.dtype), "add", axes)
    if order == 2:
        return apply("sqrt", build.reduce(apply("mul", sizes, sizes), "add", axes))
    return build.binary("pow", build.reduce(build.binary("pow", sizes, order), "add", axes), 1 / order)


def _magnitudes(x: Node) -> Node:
    return apply("abs", build.widened(x))


def vector_norm(x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The `ord`-norm over some axes. Order 0 counts nonzero elements; infinite orders take the extreme magnitude."""
    if ord is None or isinstance(ord, str):
        raise ArgumentError(f"the order of a vector norm is a number, not {ord!r}")
    node = as_floats(x)
    axes = as_axes(axis, node.ndim)
    return without_axes(build.cast(_norm(_magnitudes(node), axes, ord), dtypes.real_part(node.dtype)), axes, keepdims)


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro") -> Tensor:
    """The Frobenius, nuclear or an induced norm of each matrix. "nuc", 2 and -2 need singular values from the host."""
    node = floating(as_matrices(x))
    axes = (node.ndim - 2, node.ndim - 1)
    if ord == "fro":
        norm = _norm(_magnitudes(node), axes, 2)
    elif ord in _SINGULAR_VALUE_ORDERS:
        singular = as_node(svdvals(Tensor(node)))
        norm = build.reshape(_norm(singular, axes[:1], _SINGULAR_VALUE_ORDERS[ord]), (*node.shape[:-2], 1, 1))
    elif not isinstance(ord, str) and ord in (1, -1, math.inf, -math.inf):
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        norm = _norm(_norm(_magnitudes(node), (summed,), 1), (compared,), math.copysign(math.inf, ord))
    else:
        raise ArgumentError(f"{ord!r} is not the order of a matrix norm")
    return without_axes(build.cast(norm, dtypes.real_part(node.dtype)), axes, keepdims)
