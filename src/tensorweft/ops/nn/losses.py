"""Training losses, and the encoding of class labels."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from tensorweft.errors import ArgumentError, DTypeError, ShapeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.node import Node, apply, labelled
from tensorweft.graph.sym import Dim
from tensorweft.ops.arguments import as_axis, as_floats, as_node
from tensorweft.ops.elementwise import minimum
from tensorweft.ops.nn.activations import softplus
from tensorweft.ops.nn.normalization import log_softmax
from tensorweft.tensor.core import Tensor, node_of

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def one_hot(labels: Tensor, classes: Dim, *, axis: int = -1, dtype: Any = dtypes.float32) -> Tensor:
    """A new axis of `classes` elements that is 1 at each label. A label out of range gives all zeros."""
    node = as_node(labels)
    if node.dtype.kind not in "iu":
        raise DTypeError(f"labels must be integers, not {node.dtype}")
    if classes < 0:
        raise ArgumentError(f"the number of classes must not be negative, but is {classes}")
    axis = as_axis(axis, node.ndim + 1)
    positions = build.reshape(apply("iota", size=classes), (classes, *(1,) * (node.ndim - axis)))
    node = build.cast(node, dtypes.int64 if node.dtype.itemsize > 4 else dtypes.int32)
    hits = Tensor(build.reshape(node, (*node.shape[:axis], 1, *node.shape[axis:]))) == Tensor(positions)
    return Tensor(build.cast(node_of(hits), dtypes.canonical(dtype)))


def _reduced(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "none":
        return losses
    if reduction not in ("mean", "sum"):
        raise ArgumentError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    wide = build.cast(node_of(losses), dtypes.accumulator(losses.dtype))
    total = build.reshape(build.reduce(wide, "add", range(wide.ndim)), ())
    return Tensor(build.cast(build.binary("div", total, wide.size) if reduction == "mean" else total, losses.dtype))


def _row_sums(x: Tensor) -> Tensor:
    return Tensor(build.reshape(build.reduce(node_of(x), "add", [-1]), x.shape[:-1]))


def _picked(rows: Node, labels: Node) -> Tensor:
    if labels.shape != rows.shape[:-1]:
        raise ShapeError(f"labels of shape {labels.shape} do not match logits of shape {rows.shape}")
    flat = build.reshape(rows, (labels.size, rows.shape[-1]))
    with labelled("cross_entropy labels"):
        picked = apply(
            "gather", flat, apply("iota", size=labels.size), build.reshape(labels, [labels.size]), mode="strict"
        )
    return Tensor(build.reshape(picked, labels.shape))


def cross_entropy(
    logits: Tensor, targets: Tensor, *, label_smoothing: float = 0.0, reduction: Reduction = "mean"
) -> Tensor:
    """The negative log-likelihood of `targets`: integer labels, or probabilities along the last axis."""
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing must lie between 0 and 1, not {label_smoothing}")
    scores, wanted = log_softmax(logits), as_node(targets)
    likelihood = _row_sums(scores * Tensor(wanted)) if wanted.dtype.kind == "f" else _picked(node_of(scores), wanted)
    if label_smoothing:
        likelihood = (1 - label_smoothing) * likelihood + label_smoothing * _row_sums(scores) / scores.shape[-1]
    return _reduced(-likelihood, reduction)


def binary_cross_entropy(logits: Tensor, targets: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The negative log-likelihood of `targets`, between 0 and 1, under `sigmoid(logits)`."""
    x = Tensor(as_floats(logits))
    return _reduced(softplus(x) - x * targets, reduction)


def mse_loss(predictions: Tensor, targets: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The squared error."""
    error = Tensor(as_floats(predictions)) - targets
    return _reduced(error * error, reduction)


def huber_loss(predictions: Tensor, targets: Tensor, *, delta: float = 1.0, reduction: Reduction = "mean") -> Tensor:
    """Half the squared error up to `delta`, and linear beyond."""
    error = abs(Tensor(as_floats(predictions)) - targets)
    near = minimum(error, delta)
    return _reduced(near * (error - 0.5 * near), reduction)
