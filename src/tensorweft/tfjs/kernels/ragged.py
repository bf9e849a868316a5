"""Kernels for ragged tensors, whose row `i` holds the values from `splits[i]` up to `splits[i + 1]`."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweft import ops
from tensorweft.errors import ArgumentError, ShapeError, UnsupportedError
from tensorweft.graph.sym import Dim, product
from tensorweft.ops.arguments import as_size, as_sizes
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.kernels.creation import counting
from tensorweft.tfjs.kernels.registry import kernel


def _places(splits: Tensor, total: Dim) -> tuple[Tensor, Tensor]:
    """The row of each value, and its position within that row."""
    rows = ops.searchsorted(splits, counting(total), side="right").astype(ops.int32) - 1
    return rows, counting(total) - ops.take(splits, rows, mode="clip")


def _laid_out(lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The splits of rows with `lengths`, and the places of their values."""
    splits = ops.cumulative_sum(lengths, dtype=ops.int32, include_initial=True)
    return splits, *_places(splits, as_size(splits[-1]))


@kernel("RaggedRange")
def ragged_range(starts: Tensor, limits: Tensor, deltas: Tensor) -> tuple[Tensor, Tensor]:
    if max(starts.ndim, limits.ndim, deltas.ndim) > 1:
        raise ShapeError("starts, limits and deltas must be scalars or vectors")
    if ops.any(deltas == 0):
        raise ArgumentError("a delta cannot be zero")
    starts, limits, deltas = (x.reshape(x.size) for x in ops.broadcast_arrays(starts, limits, deltas))
    lengths = ops.ceil((limits - starts) / deltas) if starts.dtype.kind == "f" else -((starts - limits) // deltas)
    splits, rows, positions = _laid_out(ops.maximum(lengths, 0).astype(ops.int32))
    return splits, (starts[rows] + positions * deltas[rows]).astype(starts.dtype)


@kernel("RaggedGather")
def ragged_gather(params_nested_splits: Sequence[Tensor], params_dense_values: Tensor, indices: Tensor) -> list[Tensor]:
    """The splits of the chosen rows, outermost first, and then their values."""
    results = [counting(product(indices.shape[:axis]) + 1) * indices.shape[axis] for axis in range(1, indices.ndim)]
    chosen = indices.reshape(indices.size)
    for given in params_nested_splits:
        starts, ends = (ops.take(bounds, chosen, mode="strict") for bounds in (given[:-1], given[1:]))
        splits, rows, positions = _laid_out(ends - starts)
        results.append(splits)
        chosen = starts[rows] + positions
    # One index chooses the contents of its row, without the row around them.
    return [*results[not indices.ndim :], ops.take(params_dense_values, chosen, axis=0, mode="strict")]


@kernel("RaggedTensorToTensor")
def ragged_to_tensor(
    shape: Tensor,
    values: Tensor,
    default_value: Tensor,
    row_partition_tensors: Sequence[Tensor],
    row_partition_types: Sequence[str],
) -> Tensor:
    """Rows are cut or filled to `shape`, in which -1 stands for the longest."""
    levels = list(zip(row_partition_types, row_partition_tensors, strict=True))
    if levels[0][0] == "FIRST_DIM_SIZE":
        sizes = [as_sizes(levels.pop(0)[1])[0]]
    elif levels[0][0] == "ROW_SPLITS":
        sizes = [levels[0][1].size - 1]
    else:
        raise UnsupportedError(f"the first row partition cannot be {levels[0][0]}")
    coordinates = [counting(sizes[0])]
    for kind, partition in levels:
        if kind == "ROW_SPLITS":
            rows, positions = _places(partition, as_size(partition[-1]))
        elif kind == "VALUE_ROWIDS":
            rows, positions = partition, counting(partition.size) - ops.searchsorted(partition, partition)
        else:
            raise UnsupportedError(f"a row partition cannot be {kind}")
        coordinates = [*(ops.take(outer, rows, mode="strict") for outer in coordinates), positions]
        sizes.append(as_size(ops.max(positions)) + 1 if positions.size else 0)
    sizes += values.shape[1:]
    wanted = as_sizes(shape) if shape.ndim else (-1,) * len(sizes)
    if len(wanted) != len(sizes):
        raise ShapeError(f"a ragged tensor with {len(sizes)} axes cannot have the shape {wanted}")
    dense = [own if size < 0 else size for size, own in zip(wanted, sizes, strict=True)]
    filled = ops.broadcast_to(default_value.astype(values.dtype), dense)
    return ops.scatter(filled, tuple(coordinates), values, mode="zero")
