"""Activation functions and softmax."""

from __future__ import annotations

from collections.abc import Callable

from tensorweft import ops
from tensorweft.graph.sym import product
from tensorweft.onnx.operators.arguments import positions
from tensorweft.onnx.registry import operator
from tensorweft.ops import nn
from tensorweft.ops.arguments import as_axis
from tensorweft.ops.searching import first_extreme
from tensorweft.tensor.core import Tensor, node_of

operator("Relu")(nn.relu)
operator("Softplus")(nn.softplus)
operator("Softsign")(nn.softsign)
operator("Mish")(nn.mish)
operator("HardSwish")(nn.hard_swish)
operator("Elu")(nn.elu)
operator("PRelu")(lambda x, slope: ops.where(x < 0, x * slope, x))
operator("LeakyRelu")(lambda x, *, alpha=0.01: nn.leaky_relu(x, alpha))
operator("HardSigmoid")(lambda x, *, alpha=0.2, beta=0.5: nn.hard_sigmoid(x, alpha, beta))
operator("Selu")(lambda x, *, alpha=1.6732632423543772, gamma=1.0507009873554805: nn.elu(x, alpha) * gamma)
operator("Celu")(lambda x, *, alpha=1.0: ops.where(x > 0, x, ops.expm1(x / alpha) * alpha))
operator("ThresholdedRelu")(lambda x, *, alpha=1.0: ops.where(x > alpha, x, 0))
operator("Swish")(lambda x, *, alpha=1.0: x * nn.sigmoid(x * alpha))
operator("Gelu")(lambda x, *, approximate="none": nn.gelu(x, approximate={"none": False, "tanh": True}[approximate]))


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return ops.astype(ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0)), x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    first = Tensor(first_extreme(node_of(x), "max", as_axis(axis, x.ndim)))
    return ops.astype(first == positions(x.shape, axis), x.dtype)


def _register_row_operator(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    def flattened(x: Tensor, *, axis: int = 1) -> Tensor:
        axis = as_axis(axis, x.ndim)
        return ops.reshape(function(ops.reshape(x, (*x.shape[:axis], product(x.shape[axis:]))), -1), x.shape)

    operator(name)(flattened)
    operator(name, since=13)(lambda x, *, axis=-1: function(x, axis))


_register_row_operator("Softmax", nn.softmax)
_register_row_operator("LogSoftmax", nn.log_softmax)
_register_row_operator("Hardmax", _hardmax)
