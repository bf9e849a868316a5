"""The operators that onnxruntime's quantiser adds to the standard ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorweft import ops
from tensorweft.graph import dtypes
from tensorweft.onnx import elements
from tensorweft.onnx.operators.microsoft import plus, self_attention
from tensorweft.onnx.operators.pooling import average_pool
from tensorweft.onnx.operators.quantization import (
    dequantize_linear,
    dynamic_quantize_linear,
    matmul_integer,
    quantize_linear,
    requantized,
)
from tensorweft.onnx.registry import MICROSOFT, operator
from tensorweft.ops import nn
from tensorweft.tensor.core import Tensor


def _quantized_like(like: Tensor, y: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return quantize_linear(y, scale, zero_point, output_dtype=elements.element_of(like))


def _register_unary(name: str, function: Callable[..., Tensor]) -> None:
    @operator(f"QLinear{name}", domain=MICROSOFT, attributes_of=function)
    def unary(
        x: Tensor,
        x_scale: Tensor,
        x_zero_point: Tensor | None,
        scale: Tensor,
        zero_point: Tensor | None = None,
        *,
        channels_last: int = 0,
        **settings: Any,
    ) -> Tensor:
        real = dequantize_linear(x, x_scale, x_zero_point)
        y = (
            ops.moveaxis(function(ops.moveaxis(real, -1, 1), **settings), 1, -1)
            if channels_last
            else function(real, **settings)
        )
        return _quantized_like(x, y, scale, zero_point)


def _register_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(f"QLinear{name}", domain=MICROSOFT)
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor | None,
        scale: Tensor,
        zero_point: Tensor | None = None,
    ) -> Tensor:
        y = function(dequantize_linear(a, a_scale, a_zero_point), dequantize_linear(b, b_scale, b_zero_point))
        return _quantized_like(a, y, scale, zero_point)


_register_unary("Sigmoid", nn.sigmoid)
_register_unary("LeakyRelu", lambda x, *, alpha=0.01: nn.leaky_relu(x, alpha))
_register_unary("AveragePool", average_pool)
_register_unary("GlobalAveragePool", lambda x: ops.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True))
_register_binary("Add", ops.add)
_register_binary("Mul", ops.multiply)


@operator("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    scale: Tensor,
    zero_point: Tensor,
    *,
    axis: int = -1,
    opset: int,
) -> Tensor:
    """Here `opset` is an attribute of the node: the version of the Softmax that it replaces."""
    real = dequantize_linear(x, x_scale, x_zero_point)
    return quantize_linear(nn.softmax(real, axis if opset >= 13 else range(axis % x.ndim, x.ndim)), scale, zero_point)


@operator("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Tensor, zero_point: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = [dequantize_linear(*triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return quantize_linear(ops.concat(parts, axis=axis), scale, zero_point)


@operator("QGemm", domain=MICROSOFT)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    total = plus(matmul_integer(a.mT if transA else a, b.mT if transB else b, a_zero_point, b_zero_point), c)
    scale = a_scale * b_scale * alpha
    return (
        total * scale if y_scale is None or y_zero_point is None else requantized(total, scale, y_scale, y_zero_point)
    )


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    total = ops.astype(matmul_integer(a, b, a_zero_point, b_zero_point), dtypes.float32)
    return ops.astype(plus(total * (a_scale * b_scale), bias), a_scale.dtype)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    quantized, scale, zero_point = dynamic_quantize_linear(a)
    return matmul_integer_to_float(quantized, b, scale, b_scale, zero_point, b_zero_point, bias)


@operator("QAttention", domain=MICROSOFT, attributes_of=self_attention)
def qattention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    **settings: Any,
) -> tuple[Tensor, Tensor | None]:
    packed = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias)
    return self_attention(packed, mask, past, **settings)
