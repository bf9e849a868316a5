"""Conversions between element types."""

from __future__ import annotations

from onnx import TensorProto

from tensorweft import ops
from tensorweft.errors import UnsupportedError
from tensorweft.graph import dtypes
from tensorweft.onnx import elements, narrow, size_arithmetic
from tensorweft.onnx.operators import text
from tensorweft.onnx.registry import operator
from tensorweft.tensor.core import Tensor, node_of


@operator("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    source, dtype = elements.element_of(x), elements.carrier(to)
    if source == to:
        return x
    if to == elements.STRING:
        return text.formatted(x)
    if source == elements.STRING:
        x = text.parsed(x, dtype)
    if elements.host_dtype(to) in dtypes.ALL:
        converted = size_arithmetic.converted(x, dtype)
    elif dtype.kind != "f":
        converted = narrow.wrapped(x, to)
    elif to == TensorProto.FLOAT8E8M0:
        converted = narrow.rounded_to_power(x, bool(saturate), round_mode)
    else:
        converted = narrow.rounded(x, to, bool(saturate))
    return elements.typed(node_of(converted), to)


@operator("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=elements.element_of(like), saturate=saturate, round_mode=round_mode)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = elements.carrier(to)
    if isinstance(x, elements.Emulated) or dtype != elements.host_dtype(to):
        names = [elements.element_name(element) for element in (elements.element_of(x), to)]
        raise UnsupportedError(f"this device cannot read the bits of {names[0]} as {names[1]}")
    if dtypes.bool_ in (x.dtype, dtype) and x.dtype.itemsize == dtype.itemsize:
        return ops.astype(x, dtype)
    return ops.bitcast(x, dtype)
