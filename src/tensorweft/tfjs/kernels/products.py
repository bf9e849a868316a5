"""Matrix products, and the bias and activation that fused kernels end with."""

from __future__ import annotations

from tensorweft import ops
from tensorweft.errors import ArgumentError, ShapeError, UnsupportedError
from tensorweft.ops import nn
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.kernels.arithmetic import UNARY
from tensorweft.tfjs.kernels.registry import kernel


def fused_tail(x: Tensor, bias: Tensor | None, activation: str, slopes: Tensor | None, alpha: float) -> Tensor:
    if bias is not None:
        x = x + bias
    if activation == "prelu" and slopes is None:
        raise ArgumentError("the activation prelu needs preluActivationWeights")
    if activation in ("prelu", "leakyrelu"):
        return nn.leaky_relu(x, slopes if activation == "prelu" and slopes is not None else alpha)
    if activation not in ("linear", "relu", "relu6", "elu", "sigmoid"):
        raise UnsupportedError(f"the activation {activation!r} cannot be fused")
    return x if activation == "linear" else UNARY[activation.capitalize()](x)


@kernel("BatchMatMul", "_FusedMatMul")
def matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    prelu_activation_weights: Tensor | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: str = "linear",
    leakyrelu_alpha: float = 0.2,
) -> Tensor:
    if a.ndim < 2 or b.ndim < 2:
        raise ShapeError(f"shapes {a.shape} and {b.shape} are not both matrices")
    product = (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)
    return fused_tail(product, bias, activation, prelu_activation_weights, leakyrelu_alpha)


@kernel("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return ops.einsum(equation, *operands)
