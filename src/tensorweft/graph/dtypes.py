"""The element types of tensors. They are NumPy's own dtype objects."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorweft.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
HostArray: TypeAlias = NDArray[Any]

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
uint8: DType = np.dtype("uint8")
uint16: DType = np.dtype("uint16")
uint32: DType = np.dtype("uint32")
uint64: DType = np.dtype("uint64")
float16: DType = np.dtype("float16")
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")
complex64: DType = np.dtype("complex64")
complex128: DType = np.dtype("complex128")

INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
ALL = (bool_, *INTEGERS, float16, float32, float64, complex64, complex128)
_CANONICAL = {dtype: dtype for dtype in ALL}


def canonical(dtype: Any) -> DType:
    """The tensor dtype that `dtype` names."""
    try:
        return _CANONICAL[np.dtype(dtype).newbyteorder("=")]
    except (KeyError, TypeError):
        raise DTypeError(f"tensors cannot hold the data type {dtype}") from None


def accumulator(dtype: DType) -> DType:
    """The type in which sums of `dtype` are formed."""
    return float32 if dtype == float16 else dtype


def real_part(dtype: DType) -> DType:
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def lowest(dtype: DType) -> Any:
    return False if dtype.kind == "b" else np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def highest(dtype: DType) -> Any:
    return True if dtype.kind == "b" else np.iinfo(dtype).max if dtype.kind in "iu" else np.inf
