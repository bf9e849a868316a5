"""Dense, activation, normalisation, reshaping and merging layers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from functools import partial

from tensorweft import ops
from tensorweft.errors import ArgumentError, ShapeError, UnsupportedError
from tensorweft.graph.sym import product
from tensorweft.ops import nn
from tensorweft.ops.arguments import as_axes, as_axis
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.calls import snake_case
from tensorweft.tfjs.kernels.geometry import channels_last
from tensorweft.tfjs.layers.registry import LAYERS, Layer, Signal, Weights, layer, passed_on
from tensorweft.tfjs.ports import Memory

Masks = Sequence[Tensor | None]
_SMALLEST_SQUARE = 1e-7
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": nn.elu,
    "exponential": ops.exp,
    "gelu": nn.gelu,
    "gelu_new": partial(nn.gelu, approximate=True),
    "hard_sigmoid": partial(nn.hard_sigmoid, slope=0.2),
    "linear": ops.asarray,
    "log_softmax": nn.log_softmax,
    "mish": nn.mish,
    "relu": nn.relu,
    "relu6": nn.relu6,
    "selu": nn.selu,
    "sigmoid": nn.sigmoid,
    "silu": nn.silu,
    "softmax": nn.softmax,
    "softplus": nn.softplus,
    "softsign": nn.softsign,
    "swish": nn.silu,
    "tanh": ops.tanh,
}


@layer("Activation")
def activated(x: Tensor, activation: str | None = None) -> Tensor:
    name = snake_case(str(activation or "linear"))
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {activation!r} is not supported")
    return _ACTIVATIONS[name](x)


def biased(x: Tensor, weights: Weights, use_bias: bool) -> Tensor:
    return x + weights["bias"] if use_bias else x


@layer("Dense")
def dense(x: Tensor, *, weights: Weights, activation: str | None = None, use_bias: bool = True) -> Tensor:
    return activated(biased(x @ weights["kernel"], weights, use_bias), activation)


@layer("ActivityRegularization", "AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise", "RandomWidth")
@layer("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D")
def only_in_training(x: Tensor) -> Tensor:
    return x


@layer("ReLU")
def relu(x: Tensor, *, max_value: float | None = None) -> Tensor:
    return nn.relu6(x) if max_value == 6 else ops.clip(nn.relu(x), None, max_value)


LAYERS.update(
    ELU=lambda x, alpha=1.0: nn.elu(x, alpha),
    LeakyReLU=lambda x, alpha=0.3: nn.leaky_relu(x, alpha),
    Permute=lambda x, dims: ops.permute_dims(x, [0, *dims]),
    PReLU=lambda x, weights: nn.leaky_relu(x, weights["alpha"]),
    RepeatVector=lambda x, n: ops.broadcast_to(x[:, None], (x.shape[0], n, x.shape[1])),
    Rescaling=lambda x, scale, offset=0: x.astype(ops.float32) * scale + (offset or 0),
    Softmax=lambda x, axis=-1: nn.softmax(x, axis),
    ThresholdedReLU=lambda x, theta=1.0: ops.where(x > theta, x, 0),
)


@layer("Flatten")
def flatten(x: Tensor, *, data_format: str | None = None) -> Tensor:
    return channels_last(x, data_format or "channels_last").reshape(x.shape[0], product(x.shape[1:]))


@layer("Reshape")
def reshape(x: Tensor, *, target_shape: Sequence[int | None]) -> Tensor:
    one = ops.empty(x.shape[1:]).reshape([-1 if size is None else size for size in target_shape])
    return x.reshape((x.shape[0], *one.shape))


@layer("Embedding")
def embedding(x: Tensor, *, weights: Weights, mask_zero: bool = False) -> Signal:
    return Signal(ops.gather(weights["embeddings"], x.astype(ops.int32)), x != 0 if mask_zero else None)


@layer("Masking")
def masking(x: Tensor, *, mask_value: float = 0) -> Signal:
    mask = ops.any(x != mask_value, axis=-1)
    return Signal(x * mask[..., None], mask)


@layer("CategoryEncoding")
def category_encoding(x: Tensor, *, num_tokens: int, output_mode: str = "multi_hot") -> Tensor:
    labels, mode = x.astype(ops.int32), snake_case(output_mode)
    if mode not in ("count", "multi_hot", "one_hot"):
        raise UnsupportedError(f"the output mode {output_mode!r} is not supported")
    counts = nn.bincount(labels[..., None] if mode == "one_hot" and x.shape[-1] != 1 else labels, num_tokens)
    return (counts if mode == "count" else counts > 0).astype(ops.float32)


def _along(weight: Tensor, x: Tensor, axis: int | Sequence[int]) -> Tensor:
    """A weight that spans some axes of `x`, shaped to broadcast against it."""
    axes = as_axes(axis, x.ndim)
    return weight.reshape([x.shape[at] if at in axes else 1 for at in range(min(axes), x.ndim)])


def _gain_and_bias(
    weights: Weights, x: Tensor, axis: int | Sequence[int], scale: bool, center: bool
) -> tuple[Tensor | None, Tensor | None]:
    return _along(weights["gamma"], x, axis) if scale else None, _along(weights["beta"], x, axis) if center else None


@layer("BatchNormalization", "BatchNormalizationV1")
def batch_normalization(
    x: Tensor,
    *,
    weights: Weights,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    mean, variance = (_along(weights[name], x, axis) for name in ("moving_mean", "moving_variance"))
    return nn.batch_norm(x, mean, variance, *_gain_and_bias(weights, x, axis, scale, center), epsilon=epsilon)


@layer("LayerNormalization")
def layer_normalization(
    x: Tensor,
    *,
    weights: Weights,
    axis: int | Sequence[int] = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    return nn.layer_norm(x, *_gain_and_bias(weights, x, axis, scale, center), axis=axis, epsilon=epsilon)


def _masked_by_all(x: Tensor, masks: Masks) -> Signal:
    """A step counts only if it does in every input."""
    fitting = [kept for mask in masks if (kept := passed_on(mask, x)) is not None]
    alike = [mask for mask in fitting if mask.ndim == fitting[0].ndim]
    return Signal(x, functools.reduce(ops.logical_and, alike) if alike else None)


def _merged(combine: Callable[[Tensor, Tensor], Tensor], *inputs: Tensor, input_masks: Masks) -> Signal:
    """Inputs with fewer axes get more right after the batch. TF.js drops all masks if the first input has none."""
    rank = max(x.ndim for x in inputs)
    y = functools.reduce(combine, (x.reshape(x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:]) for x in inputs))
    return _masked_by_all(y, () if input_masks[0] is None else input_masks)


@layer("Average")
def average(*inputs: Tensor, input_masks: Masks) -> Signal:
    total = _merged(ops.add, *inputs, input_masks=input_masks)
    return Signal(total.tensor / len(inputs), total.mask)


@layer("Concatenate")
def concatenate(*inputs: Tensor, input_masks: Masks, axis: int = -1) -> Signal:
    y = ops.concat(inputs, axis=axis)
    ranks = {mask.ndim for mask in input_masks if mask is not None}
    if len(ranks) != 1 or as_axis(axis, y.ndim) >= (rank := ranks.pop()):
        return _masked_by_all(y, input_masks)
    pairs = zip(inputs, input_masks, strict=True)
    masks = [ops.ones(x.shape[:rank], dtype=ops.bool) if mask is None else mask for x, mask in pairs]
    return Signal(y, ops.concat(masks, axis=as_axis(axis, y.ndim)))


LAYERS.update(
    Add=partial(_merged, ops.add),
    Maximum=partial(_merged, ops.maximum),
    Minimum=partial(_merged, ops.minimum),
    Multiply=partial(_merged, ops.multiply),
    Subtract=partial(_merged, ops.subtract),
)


@layer("Dot")
def dot(a: Tensor, b: Tensor, *, axes: int | Sequence[int], normalize: bool = False) -> Tensor:
    rows = []
    for x, axis in zip((a, b), (axes, axes) if isinstance(axes, int) else axes, strict=True):
        if as_axis(axis, x.ndim) == 0:
            raise ArgumentError("the batch axis cannot be summed over")
        x = ops.moveaxis(x, axis, -1)
        rows.append(
            x * ops.rsqrt(ops.maximum(ops.sum(x * x, axis=-1, keepdims=True), _SMALLEST_SQUARE)) if normalize else x
        )
    left, right = (x.reshape(x.shape[0], product(x.shape[1:-1]), x.shape[-1]) for x in rows)
    return (left @ right.mT).reshape(a.shape[0], *(rows[0].shape[1:-1] + rows[1].shape[1:-1] or (1,)))


@layer("TimeDistributed")
def time_distributed(x: Tensor, *, this: Layer, memory: Memory) -> Tensor:
    if x.ndim < 3:
        raise ShapeError(f"the input must be [batch, time, ...], not {x.shape}")
    [inner] = this.parts["layer"]
    [result] = inner([Signal(x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]))], memory)
    return result.tensor.reshape(x.shape[:2] + result.tensor.shape[1:])
