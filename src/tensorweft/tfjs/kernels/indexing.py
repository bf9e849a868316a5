"""Gathers and scatters. As on TF.js's GPU back ends, an index out of range reads zero or writes nothing."""

from __future__ import annotations

from typing import Any

from tensorweft import ops
from tensorweft.ops.arguments import ShapeLike, as_axis
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.kernels.registry import kernel


@kernel("GatherV2")
def gather(x: Tensor, indices: Tensor, axis: Any = 0, batch_dims: int = 0) -> Tensor:
    return ops.gather(x, indices.astype(ops.int32), as_axis(axis, x.ndim), batch_dims)


@kernel("GatherNd")
def gather_nd(params: Tensor, indices: Tensor) -> Tensor:
    return ops.gather_nd(params, indices, mode="zero")


def _with_coordinates(indices: Tensor) -> Tensor:
    """TF.js reads a vector of indices as one position each."""
    return indices[:, None] if indices.ndim == 1 else indices


@kernel("ScatterNd")
def scatter_nd(indices: Tensor, updates: Tensor, shape: ShapeLike) -> Tensor:
    return ops.scatter(
        ops.zeros(shape, dtype=updates.dtype), _with_coordinates(indices), updates, combine="add", mode="zero"
    )


@kernel("TensorScatterUpdate")
def tensor_scatter_update(tensor: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return ops.scatter(tensor, _with_coordinates(indices), updates, mode="zero")
