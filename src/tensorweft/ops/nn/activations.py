"""Element-wise activation functions."""

from __future__ import annotations

import math

from tensorweft.graph.node import apply
from tensorweft.ops.nn.operands import elementwise, floating, promoted
from tensorweft.tensor.core import Tensor, node_of
from tensorweft.tensor.elementwise import aligned

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def _by_sign(x: Tensor, positive: Tensor | int, otherwise: Tensor) -> Tensor:
    return Tensor(apply("where", *aligned(node_of(x > 0), *promoted(positive, otherwise))))


def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`."""
    return elementwise("max", x, 0)


def relu6(x: Tensor) -> Tensor:
    """`x` clipped to the range from 0 to 6."""
    return elementwise("min", relu(x), 6)


def leaky_relu(x: Tensor, slope: float | Tensor = 0.01) -> Tensor:
    """`x` where it is positive, else `x * slope`. With a tensor of slopes this is PReLU."""
    x = Tensor(*promoted(x))
    return _by_sign(x, x, x * slope)


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    x = Tensor(floating(x))
    # Zero in the branch not taken, whose overflow would turn the gradient into NaN.
    return _by_sign(x, x, alpha * elementwise("expm1", _by_sign(x, 0, x)))


def selu(x: Tensor) -> Tensor:
    """The self-normalising ELU."""
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return elementwise("sigmoid", floating(x))


def erf(x: Tensor) -> Tensor:
    """The error function."""
    return elementwise("erf", floating(x))


def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`, also called swish."""
    return sigmoid(x) * x


def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution function of `x`, or with `approximate` its tanh form."""
    x = Tensor(floating(x))
    if approximate:
        return 0.5 * x * (1 + elementwise("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`, without overflow."""
    x = Tensor(floating(x))
    # Both terms choose their branch by one test, so that the gradient at 0 is 1/2.
    tail = elementwise("log1p", elementwise("exp", _by_sign(x, -x, x)))
    return _by_sign(x, x + tail, tail)


def log_sigmoid(x: Tensor) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-Tensor(floating(x)))


def softsign(x: Tensor) -> Tensor:
    """`x / (1 + abs(x))`."""
    return x / (1 + elementwise("abs", x))


def mish(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return elementwise("tanh", softplus(x)) * x


def hard_sigmoid(x: Tensor, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    """`slope * x + offset` clipped to the range from 0 to 1."""
    return elementwise("min", relu(Tensor(floating(x)) * slope + offset), 1)


def hard_swish(x: Tensor) -> Tensor:
    """`x * hard_sigmoid(x)`."""
    return hard_sigmoid(x) * x
