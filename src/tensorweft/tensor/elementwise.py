"""Promotion and broadcasting, which turn operands as users give them into operands of a primitive."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorweft.errors import ArgumentError, DTypeError, ShapeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.dtypes import DType
from tensorweft.graph.elementwise import joint_shape
from tensorweft.graph.node import Node, apply
from tensorweft.graph.sym import Shape, Sym, same
from tensorweft.runtime.tracing import current_tracer
from tensorweft.tensor.convert import snapshot

_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_SCALAR_DEFAULTS: dict[type, DType] = {
    bool: dtypes.bool_,
    int: dtypes.int64,
    Sym: dtypes.int64,
    float: dtypes.float32,
    complex: dtypes.complex64,
    # Subclasses of Python's numbers, so `x / np.sqrt(2)` does not ask for double precision.
    np.float64: dtypes.float32,
    np.complex128: dtypes.complex64,
}
_ON_BOOLS = {"add": "or", "mul": "and"}
_COMPARISONS = ("eq", "ne", "lt", "le")
_LARGEST_HALF = 65504


def promote(a: DType, b: DType) -> DType:
    """NumPy's rule, except that an integer never widens a float."""
    if a == b:
        return a
    if (a.kind in "fc") != (b.kind in "fc"):
        return a if a.kind in "fc" else b
    joint = np.promote_types(a, b)
    return dtypes.float32 if joint.kind == "f" and a.kind in "iu" else joint


def is_number(value: Any) -> bool:
    """Whether `value` is a number without a dtype of its own."""
    return type(value) in _SCALAR_DEFAULTS


def common_dtype(operands: Iterable[Any]) -> DType:
    """The result type of nodes, dtypes and numbers. A number only has a say if it is of a higher kind."""
    dtype: DType | None = None
    weak: DType | None = None
    for item in operands:
        default = _SCALAR_DEFAULTS.get(type(item))
        if default is None:
            own = item.dtype if type(item) is Node else item
            dtype = own if dtype is None or dtype is own else promote(dtype, own)
        elif weak is None or _KIND_ORDER[default.kind] > _KIND_ORDER[weak.kind]:
            weak = default
    if dtype is None:
        if weak is None:
            raise ArgumentError("at least one operand is needed")
        return weak
    return promote(dtype, weak) if weak is not None and _KIND_ORDER[weak.kind] > _KIND_ORDER[dtype.kind] else dtype


def common_nodes(*operands: Any) -> list[Node]:
    """Nodes, arrays and numbers as nodes of one dtype. A Python number adopts the type of the others."""
    items = [x if type(x) is Node or type(x) in _SCALAR_DEFAULTS else snapshot(x) for x in operands]
    dtype = common_dtype(items)
    return [build.cast(item, dtype) if type(item) is Node else number(item, dtype) for item in items]


def number(value: Any, dtype: DType) -> Node:
    try:
        if dtype.kind in "fc" and type(value) is not Sym and abs(value.real) + abs(value.imag) > _LARGEST_HALF:
            with np.errstate(over="ignore"):
                return build.number(value, dtype)
        return build.number(value, dtype)
    except (OverflowError, TypeError, ValueError):
        raise DTypeError(f"{value} does not fit into {dtype}") from None


def converted(value: Any, dtype: DType) -> Node:
    """A node, an array or a number, converted to `dtype`."""
    if type(value) is Node:
        return build.cast(value, dtype)
    return number(value, dtype) if is_number(value) else snapshot(value, dtype)


def floating(x: Node) -> Node:
    return x if x.dtype.kind in "fc" else build.cast(x, dtypes.float32)


def settle_ones(*shapes: Shape) -> list[Shape]:
    """`shapes` with a literal 1 for each symbolic size that has to broadcast."""
    if Sym not in map(type, itertools.chain(*shapes)):
        return list(shapes)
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
    if current_tracer() is None:
        return list(nodes)
    return list(map(build.reshape, nodes, settle_ones(*(node.shape for node in nodes))))


def broadcast_shape(*shapes: Shape) -> Shape:
    return joint_shape(*settle_ones(*shapes)) if shapes else ()


def broadcast_node(x: Node, shape: Shape) -> Node:
    """Like `build.broadcast`, but a symbolic size of `x` may turn out to be 1."""
    if x.ndim <= len(shape):
        x = build.reshape(x, settle_ones(x.shape, shape)[0])
    return build.broadcast(x, shape)


def _compared_beyond_range(op: str, left: Any, right: Any) -> Node | None:
    """An integer that a type cannot hold compares alike with all of the type's values."""
    x, bound = (left, right) if type(left) is Node else (right, left)
    if type(x) is not Node or type(bound) is not int or x.dtype.kind not in "iu":
        return None
    if dtypes.lowest(x.dtype) <= bound <= dtypes.highest(x.dtype):
        return None
    return build.full(x.shape, getattr(operator, op)(*((0, bound) if x is left else (bound, 0))), dtypes.bool_)


def operate(op: str, *operands: Any) -> Node:
    """Apply an element-wise primitive, or "truediv", which divides integers as floats."""
    first, last = operands[0], operands[-1]
    if len(operands) == 2 and type(first) is Node and first.dtype.kind == "f" and type(last) in (float, int):
        if op == "pow" and last == 2:  # as a uniform, the exponent would need the whole of `pow`
            return apply("mul", first, first)
        return apply("div" if op == "truediv" else op, first, number(last, first.dtype))
    if op in _COMPARISONS and (settled := _compared_beyond_range(op, first, last)):
        return settled
    nodes = common_nodes(*operands)
    if op == "truediv":
        op, nodes = "div", list(map(floating, nodes))
    elif nodes[0].dtype.kind == "b":
        op = _ON_BOOLS.get(op, op)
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
