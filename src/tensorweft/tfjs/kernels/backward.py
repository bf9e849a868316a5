"""Gradient kernels follow from their forward kernels."""

from __future__ import annotations

from collections.abc import Callable

from tensorweft import ops
from tensorweft.errors import ShapeError
from tensorweft.tensor.core import Tensor
from tensorweft.transforms.grad import grad


def pulled_back(forward: Callable[[Tensor], Tensor], x: Tensor, dy: Tensor) -> Tensor:
    """The gradient at `x`, where `dy` is the gradient at `forward(x)`."""

    def weighted(x: Tensor) -> Tensor:
        y = forward(x)
        if y.shape != dy.shape:
            raise ShapeError(f"dy must have the shape {y.shape}, not {dy.shape}")
        return ops.sum(y * dy)

    gradient: Tensor = grad(weighted)(x.astype(ops.float32))
    return gradient
