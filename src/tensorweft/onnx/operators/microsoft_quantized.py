"""The operators that onnxruntime's quantiser adds to the standard ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorweft import ops
from tensorweft.graph import dtypes
from tensorweft.onnx import elements
from tensorweft.onnx.operators.arguments import plus
from tensorweft.onnx.operators.microsoft import embed_layer_normalization
from tensorweft.onnx.operators.microsoft_attention import self_attention
from tensorweft.onnx.operators.pooling import average_pool, global_average_pool, max_pool
from tensorweft.onnx.operators.quantization import (
    dequantize_linear,
    dynamic_quantize_linear,
    matmul_integer,
    qlinear_conv,
    quantize_linear,
    requantized,
)
from tensorweft.onnx.registry import MICROSOFT, operator
from tensorweft.ops import nn
from tensorweft.tensor.core import Tensor


def _quantized_like(like: Tensor, y: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return quantize_linear(y, scale, zero_point, output_dtype=elements.element_of(like))


def _in_layout(channels_last: int, function: Callable[..., Any], x: Tensor, *others: Any, **settings: Any) -> Tensor:
    """`function`, which takes and gives its channels first, for an `x` that may have them last."""
    y: Tensor = function(ops.moveaxis(x, -1, 1) if channels_last else x, *others, **settings)
    return ops.moveaxis(y, 1, -1) if channels_last else y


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
        y = _in_layout(channels_last, function, dequantize_linear(x, x_scale, x_zero_point), **settings)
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
_register_unary("GlobalAveragePool", global_average_pool)
_register_binary("Add", ops.add)
_register_binary("Mul", ops.multiply)


@operator("QLinearConv", domain=MICROSOFT, attributes_of=qlinear_conv)
def qlinear_conv_in_layout(x: Tensor, *others: Tensor | None, channels_last: int = 0, **geometry: Any) -> Tensor:
    return _in_layout(channels_last, qlinear_conv, x, *others, **geometry)


@operator("NhwcMaxPool", domain=MICROSOFT, attributes_of=max_pool)
def nhwc_max_pool(x: Tensor, **settings: Any) -> Tensor:
    return _in_layout(True, max_pool, x, **settings)


@operator("QLinearWhere", domain=MICROSOFT)
def qlinear_where(condition: Tensor, *operands: Tensor) -> Tensor:
    """Two triples of values, scale and zero point, and then the result's scale and zero point."""
    chosen, other = dequantize_linear(*operands[:3]), dequantize_linear(*operands[3:6])
    return quantize_linear(ops.where(condition, chosen, other), *operands[6:])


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


@operator("QEmbedLayerNormalization", domain=MICROSOFT, attributes_of=embed_layer_normalization)
def quantized_embed_layer_normalization(
    ids: Tensor, segment_ids: Tensor | None, *operands: Any, **settings: Any
) -> tuple[Tensor, ...]:
    """The three tables, the gain and the shift come before the mask; their scales and their zero points follow it."""
    triples = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    real: list[Any] = [None if values is None else dequantize_linear(values, *rest) for values, *rest in triples]
    return embed_layer_normalization(ids, segment_ids, *real, *operands[5:6], **settings)
