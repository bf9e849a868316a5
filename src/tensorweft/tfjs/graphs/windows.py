"""Convolution, pooling and the fused operators, whose attributes TensorFlow gives for every axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorweft.errors import UnsupportedError
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.calls import Implementation, call
from tensorweft.tfjs.graphs.registry import OPERATORS, operator
from tensorweft.tfjs.kernels import convolution, products
from tensorweft.tfjs.kernels.geometry import spatial
from tensorweft.tfjs.kernels.registry import KERNELS


def _fused(fused_ops: Sequence[str], operands: Sequence[Tensor]) -> dict[str, Any]:
    """The settings of a fused kernel. The converter writes "NoOp" where there is no bias."""
    names, rest = [name.lower() for name in fused_ops], iter(operands)
    activations = [name for name in names if name not in ("biasadd", "noop")]
    if len(activations) > 1:
        raise UnsupportedError(f"{' and '.join(fused_ops)} cannot be fused")
    return {
        "bias": next(rest, None) if "biasadd" in names else None,
        "prelu_activation_weights": next(rest, None),
        "activation": activations[0] if activations else "linear",
    }


def _sliding(
    function: Implementation,
    *inputs: Tensor,
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    rates: Sequence[int] = (),
    ksize: Sequence[int] = (),
    fused_ops: Sequence[str] = (),
    leakyrelu_alpha: float = 0.2,
    include_batch_in_index: bool = False,
) -> list[Tensor]:
    data_format, padding = data_format.upper(), padding.lower()
    pairs = list(zip(explicit_paddings[::2], explicit_paddings[1::2], strict=True))
    settings = {
        "strides": spatial(strides, data_format),
        "pad": pairs if padding == "explicit" else padding,
        "dilations": spatial(dilations or rates, data_format) or 1,
        "filter_size": spatial(ksize, data_format),
        "data_format": data_format,
        "leakyrelu_alpha": leakyrelu_alpha,
        "include_batch_in_index": include_batch_in_index,
    }
    if fused_ops:
        inputs, settings = inputs[:2], settings | _fused(fused_ops, inputs[2:])
    return call(function, inputs, settings)


def _transposed(
    shape: Any, filter: Tensor, x: Tensor, *, strides: Any, pad: Any, dilations: Any, data_format: str
) -> Tensor:
    return convolution.conv_backprop_input(
        x, filter, input_shape=shape, strides=strides, pad=pad, dilations=dilations, data_format=data_format
    )


_SAME_NAME = "AvgPool AvgPool3D Conv2D Conv3D DepthwiseConv2dNative Dilation2D MaxPool MaxPool3D MaxPoolWithArgmax"
_KERNEL_NAMES = {name: name for name in _SAME_NAME.split()} | {
    "_FusedConv2D": "FusedConv2D",
    "DepthwiseConv2d": "DepthwiseConv2dNative",
    "FusedDepthwiseConv2dNative": "FusedDepthwiseConv2D",
}
OPERATORS.update({op: partial(_sliding, KERNELS[name]) for op, name in _KERNEL_NAMES.items()})
OPERATORS["Conv2DBackpropInput"] = partial(_sliding, _transposed)


@operator("Conv1D")
def conv_1d(
    x: Tensor, filter: Tensor, *, stride: int, padding: str, data_format: str = "NWC", dilation: int = 1
) -> Tensor:
    return convolution.conv(x, filter, strides=stride, pad=padding.lower(), dilations=dilation, data_format=data_format)


@operator("MatMul", "_FusedMatMul")
def matmul(
    a: Tensor,
    b: Tensor,
    *operands: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    fused_ops: Sequence[str] = (),
    leakyrelu_alpha: float = 0.2,
) -> Tensor:
    tail: dict[str, Any] = _fused(fused_ops, operands) | {"leakyrelu_alpha": leakyrelu_alpha}
    return products.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b, **tail)
