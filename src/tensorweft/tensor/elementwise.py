"""Promotion and broadcasting, which turn operands as users give them into operands of a primitive."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweft.errors import DTypeError, ShapeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.constant import constant
from tensorweft.graph.dtypes import DType
from tensorweft.graph.node import Node, apply
from tensorweft.graph.sym import Shape, Sym, same

_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_SCALAR_DEFAULTS = {
    bool: dtypes.bool_,
    int: dtypes.int64,
    Sym: dtypes.int64,
    float: dtypes.float32,
    complex: dtypes.complex64,
}


def promote(a: DType, b: DType) -> DType:
    """NumPy's rule, except that an integer never widens a float."""
    if a == b:
        return a
    if (a.kind in "fc") != (b.kind in "fc"):
        return a if a.kind in "fc" else b
    joint = np.promote_types(a, b)
    return dtypes.float32 if joint.kind == "f" and a.kind in "iu" else joint


def common_nodes(*operands: Any) -> list[Node]:
    """Nodes, arrays and numbers as nodes of one dtype. A Python number adopts the type of the others."""
    items = [x if isinstance(x, Node) or type(x) in _SCALAR_DEFAULTS else constant(np.array(x)) for x in operands]
    dtype: DType | None = None
    for item in items:
        if isinstance(item, Node):
            dtype = item.dtype if dtype is None else promote(dtype, item.dtype)
    for item in items:
        if not isinstance(item, Node):
            default = _SCALAR_DEFAULTS[type(item)]
            if dtype is None or _KIND_ORDER[default.kind] > _KIND_ORDER[dtype.kind]:
                dtype = default if dtype is None else promote(dtype, default)
    assert dtype is not None
    return [build.cast(item, dtype) if isinstance(item, Node) else _number(item, dtype) for item in items]


def _number(value: Any, dtype: DType) -> Node:
    try:
        if dtype.kind in "fc" and not isinstance(value, Sym) and abs(value) > 65504:
            with np.errstate(over="ignore"):
                return build.number(value, dtype)
        return build.number(value, dtype)
    except OverflowError:
        raise DTypeError(f"{value} does not fit into {dtype}") from None


def settle_ones(*shapes: Shape) -> list[Shape]:
    """`shapes` with a literal 1 for each symbolic size that has to broadcast."""
    settled = [list(shape) for shape in shapes]
    for axis in range(-max(map(len, shapes)), 0):
        rows = [shape for shape in settled if len(shape) >= -axis and not same(shape[axis], 1)]
        if any(row[axis] != rows[0][axis] for row in rows[1:]):
            for row in rows:
                if row[axis] == 1:
                    row[axis] = 1
    return [tuple(shape) for shape in settled]


def aligned(*nodes: Node) -> list[Node]:
    """`nodes`, ready for a primitive that broadcasts its operands."""
    if not any(type(size) is Sym for node in nodes for size in node.shape):
        return list(nodes)
    return [
        build.reshape(node, shape) for node, shape in zip(nodes, settle_ones(*(x.shape for x in nodes)), strict=True)
    ]


def operate(op: str, *operands: Any) -> Node:
    """Apply an element-wise primitive, or "truediv", which divides integers as floats."""
    nodes = common_nodes(*operands)
    if op == "truediv":
        op, nodes = "div", [x if x.dtype.kind in "fc" else build.cast(x, dtypes.float32) for x in nodes]
    return apply(op, *aligned(*nodes))


def matmul_nodes(left: Any, right: Any) -> Node:
    """NumPy's `matmul`, vectors included."""
    a, b = common_nodes(left, right)
    if not a.ndim or not b.ndim:
        raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    batch_a, batch_b = settle_ones(a.shape[:-2], b.shape[:-2])
    rows = build.reshape(a, batch_a + (a.shape[-2:] if a.ndim > 1 else (1, *a.shape)))
    columns = build.reshape(b, batch_b + (b.shape[-2:] if b.ndim > 1 else (*b.shape, 1)))
    result = apply("matmul", rows, columns)
    return build.reshape(result, result.shape[:-2] + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))
