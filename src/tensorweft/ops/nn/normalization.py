"""Softmax and the normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorweft.errors import ShapeError
from tensorweft.graph import build
from tensorweft.graph.node import Node, apply
from tensorweft.graph.sym import product
from tensorweft.ops.arguments import as_axes, as_floats, as_size
from tensorweft.ops.elementwise import rsqrt
from tensorweft.tensor.core import Tensor, node_of
from tensorweft.tensor.positions import over_merged_axes


def _over_axes(op: str, x: Node, axis: int | Sequence[int], **attrs: Any) -> Node:
    """Apply a composite that works along the last axis to the given axes, taken together."""
    return over_merged_axes(x, sorted(as_axes(axis, x.ndim)), lambda rows: apply(op, rows, **attrs))


def _affine(x: Node, gain: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = Tensor(x) if gain is None else Tensor(x) * gain
    return scaled if bias is None else scaled + bias


def softmax(x: Tensor, axis: int | Sequence[int] = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    return Tensor(_over_axes("softmax", as_floats(x), axis, log=False))


def log_softmax(x: Tensor, axis: int | Sequence[int] = -1) -> Tensor:
    """`log(softmax(x))`, without underflow."""
    return Tensor(_over_axes("softmax", as_floats(x), axis, log=True))


def layer_norm(
    x: Tensor,
    gain: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """`x` with mean 0 and variance 1 over `axis`, then `* gain + bias`."""
    return _affine(_over_axes("normalize", as_floats(x), axis, centre=True, epsilon=float(epsilon)), gain, bias)


def rms_norm(x: Tensor, gain: Tensor | None = None, *, axis: int | Sequence[int] = -1, epsilon: float = 1e-5) -> Tensor:
    """`x` divided by its root mean square over `axis`, then `* gain`."""
    return _affine(_over_axes("normalize", as_floats(x), axis, centre=False, epsilon=float(epsilon)), gain, None)


def group_norm(
    x: Tensor, groups: int, gain: Tensor | None = None, bias: Tensor | None = None, *, epsilon: float = 1e-5
) -> Tensor:
    """Normalise each group of channels of `x`, `[batch, *space, channels]`, over space and its channels."""
    image, groups = as_floats(x), int(as_size(groups))
    if image.ndim < 2 or groups < 1 or image.shape[-1] % groups:
        raise ShapeError(f"the channels (last axis) of shape {image.shape} do not split into {groups} groups")
    split = build.reshape(image, (image.shape[0], product(image.shape[1:-1]), groups, image.shape[-1] // groups))
    normal = _over_axes("normalize", split, (1, 3), centre=True, epsilon=float(epsilon))
    return _affine(build.reshape(normal, image.shape), gain, bias)


def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gain: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * gain + bias`, where the statistics broadcast against `x`."""
    image, spread = as_floats(x), as_floats(variance)
    # As one scale and one shift, which fold into constants when the statistics are constants.
    widened = Tensor(build.widened(spread))
    scale = _affine(node_of(rsqrt(widened + epsilon)), gain, None)
    shift = _affine(node_of(-scale), mean, bias)
    return Tensor(build.cast(node_of(_affine(image, scale, shift)), image.dtype))
