"""Data types, conversions between them, and questions about them."""

from __future__ import annotations

import builtins
from typing import Any, NamedTuple

import numpy as np

from tensorweft.errors import DTypeError
from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import DType
from tensorweft.graph.node import apply
from tensorweft.ops.arguments import Operand, as_dtype, as_node, check_choice
from tensorweft.runtime.devices import Device
from tensorweft.tensor.core import Tensor, check_device
from tensorweft.tensor.elementwise import common_dtype, is_number, promote

bool = dtypes.bool_
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(value: Any) -> DType:
    return value.dtype if isinstance(value, Tensor | np.ndarray | np.generic) else dtypes.canonical(value)


def astype(x: Operand, dtype: Any, /, *, copy: builtins.bool = True, device: Device | None = None) -> Tensor:
    """`x` converted to `dtype`. Floats are truncated on their way to integers."""
    check_device(device)
    target = as_dtype(dtype)
    return x if not copy and isinstance(x, Tensor) and x.dtype == target else Tensor(as_node(x, target))


def bitcast(x: Operand, dtype: Any, /) -> Tensor:
    """The bits of `x` read as another integer or float type of the same width."""
    node, target = as_node(x), as_dtype(dtype)
    return Tensor(node if node.dtype == target else apply("bitcast", node, dtype=target))


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    """Whether promotion turns `from_` into `to` without losing a value."""
    source, target = _dtype_of(from_), dtypes.canonical(to)
    return promote(source, target) == target and np.can_cast(source, target)


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point type, or of the parts of a complex one."""
    dtype = dtypes.real_part(_dtype_of(type))
    if dtype.kind != "f":
        raise DTypeError(f"{dtype} is not a floating-point type")
    info = np.finfo(dtype)
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.smallest_normal), dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer type."""
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise DTypeError(f"{dtype} is not an integer type")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Whether `dtype` is a given type, is of a named kind such as "integral", or matches one of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return dtypes.canonical(dtype) == dtypes.canonical(kind)
    check_choice("the kind", kind, _KINDS)
    return np.dtype(dtype).kind in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The type that an operation on these tensors, types and numbers gives."""
    return common_dtype(item if is_number(item) else _dtype_of(item) for item in arrays_and_dtypes)
