"""bfloat16, float8 and the sub-byte types on the device: rounding to them, and reading their bits."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from tensorweft import ops
from tensorweft.graph import build, dtypes
from tensorweft.graph.sym import Dim
from tensorweft.onnx import elements
from tensorweft.tensor.core import Tensor, node_of

_FRACTION_BITS = 23
_SMALLEST_POWER = 0x00400000  # 2**-127 as float32


def bit_width(element: int) -> int:
    info = ml_dtypes.finfo if elements.storage_dtype(element).kind == "f" else ml_dtypes.iinfo
    return int(info(elements.host_dtype(element)).bits)


def integer_range(element: int) -> tuple[int, int]:
    info = ml_dtypes.iinfo(elements.host_dtype(element))  # type: ignore[no-untyped-call]
    return int(info.min), int(info.max)


def fields(packed: Tensor, bits: int, count: Dim) -> Tensor:
    """The first `count` fields in the bytes along the last axis, lowest bits first."""
    if bits < 8:
        apart = (packed[..., None] >> ops.arange(0, 8, bits, dtype=dtypes.uint8)) & (2**bits - 1)
        packed = ops.reshape(apart, (*packed.shape[:-1], packed.shape[-1] * 8 // bits))
    return Tensor(build.narrow(node_of(packed), packed.ndim - 1, 0, count))


def decoded(words: Tensor, element: int, shape: tuple[int, ...]) -> Tensor:
    """The values whose bits `words` hold."""
    bits, dtype = bit_width(element), elements.storage_dtype(element)
    codes = ops.reshape(fields(words, bits, math.prod(shape)) if bits < 8 else words, shape)
    if dtype.kind != "f":
        return wrapped(codes, element)
    if bits == 16:
        return ops.bitcast(ops.astype(codes, dtypes.uint32) << 16, dtype)
    table = np.arange(2**bits, dtype=np.uint8).view(elements.host_dtype(element)).astype(dtype)
    return ops.take(table, codes, mode="clip")


def wrapped(x: Tensor, element: int) -> Tensor:
    """`x` as a sub-byte integer, which keeps its low bits. onnxruntime does so for floats out of range too."""
    low, high = integer_range(element)
    return ops.astype(((ops.astype(x, dtypes.int32) - low) & (high - low)) + low, elements.storage_dtype(element))


def rounded(x: Tensor, element: int, saturate: bool) -> Tensor:
    """The nearest values of a narrow float type, ties to even."""
    dtype = elements.host_dtype(element)
    info, x = ml_dtypes.finfo(dtype), ops.astype(x, dtypes.float32)  # type: ignore[no-untyped-call]
    bits, dropped = ops.bitcast(abs(x), dtypes.uint32), _FRACTION_BITS - info.nmant
    size = ops.bitcast((bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)) >> dropped << dropped, x.dtype)
    if info.bits < 16:
        step, largest = float(info.smallest_subnormal), float(info.max)
        size = ops.where(abs(x) < float(info.smallest_normal), ops.round(abs(x) * (1 / step)) * step, size)
        size = ops.where(size > largest, largest if saturate else abs(float(np.array(np.inf).astype(dtype))), size)
    return ops.where(ops.isnan(x), x, ops.copysign(size, x))


def rounded_to_power(x: Tensor, saturate: bool, mode: str) -> Tensor:
    """The values of float8e8m0, which are the powers of two."""
    x = ops.astype(x, dtypes.float32)
    bits = ops.bitcast(x, dtypes.uint32) & 0x7FFFFFFF
    exponent = (bits + {"up": 0x7FFFFF, "nearest": 0x400000, "down": 0}[mode]) >> _FRACTION_BITS
    power = ops.bitcast(ops.maximum(ops.minimum(exponent, 254) << _FRACTION_BITS, _SMALLEST_POWER), x.dtype)
    invalid = ops.isnan(x) if saturate else (exponent > 254) | (bits < _SMALLEST_POWER)
    return ops.where(invalid, math.nan, power)
