"""A list of tensors as one tensor with the elements stacked in it, so a loop can index it without a new trace."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tensorweft import ops
from tensorweft.errors import ShapeError
from tensorweft.graph.dtypes import DType
from tensorweft.graph.sym import Dim, Shape
from tensorweft.ops.arguments import as_size, as_sizes
from tensorweft.ops.manipulation import sliced
from tensorweft.tensor.core import Tensor
from tensorweft.tensor.host import known_value
from tensorweft.tfjs import elements
from tensorweft.tfjs.kernels.creation import counting


@dataclass(frozen=True)
class Form:
    blank: bool = False  # nothing is written yet, so the elements' shape is open
    ragged: bool = False
    grows: bool = False  # a write beyond the end lengthens the list


@dataclass(frozen=True)
class TensorList:
    items: Tensor
    heights: Tensor | None = None  # of the elements' first axes, if they differ; `items` is then padded
    blank: bool = False
    grows: bool = False

    @staticmethod
    def reserved(length: Dim, dtype: str, grows: bool = False) -> TensorList:
        return TensorList(ops.zeros(length, dtype=elements.named(dtype)), blank=True, grows=grows)

    @staticmethod
    def of(form: Form, tensors: Iterator[Tensor]) -> TensorList:
        return TensorList(next(tensors), next(tensors) if form.ragged else None, form.blank, form.grows)

    @property
    def form(self) -> Form:
        return Form(self.blank, self.heights is not None, self.grows)

    @property
    def tensors(self) -> list[Tensor]:
        return [self.items] if self.heights is None else [self.items, self.heights]

    @property
    def length(self) -> Dim:
        return self.items.shape[0]

    def shaped(self, shape: Shape, dtype: DType | None = None) -> TensorList:
        """A blank list as zeros of `shape`, in which an open size counts as zero."""
        if not self.blank:
            return self
        zeros = ops.zeros((self.length, *(max(size, 0) for size in shape)), dtype=dtype or self.items.dtype)
        return replace(self, items=zeros, blank=False)

    def resized(self, length: Dim) -> TensorList:
        def fitted(x: Tensor) -> Tensor:
            return _lengthened(x, 0, length) if length > self.length else x[:length]

        return replace(self, items=fitted(self.items), heights=None if self.heights is None else fitted(self.heights))

    def gathered(self, indices: Tensor) -> Tensor:
        """The elements at `indices`, which must have one shape."""
        picked = ops.take(self.items, indices, axis=0, mode="strict")
        if self.heights is None or not indices.size:
            return picked
        heights = ops.take(self.heights, indices, mode="strict")
        lowest, highest = as_sizes(ops.stack([heights.min(), heights.max()]))
        if lowest != highest:
            raise ShapeError("elements of different shapes cannot be stacked")
        return sliced(picked, indices.ndim, 0, highest)

    def scattered(self, indices: Tensor, rows: Tensor, heights: Tensor | None = None) -> TensorList:
        """With `rows[i]` at `indices[i]`."""
        target = self.shaped(rows.shape[1:], rows.dtype)
        if self.grows and indices.size:
            target = target.resized(max(as_size(indices.max()) + 1, self.length))
        items, known = target.items, target.heights
        if items.ndim != rows.ndim or items.shape[2:] != rows.shape[2:]:
            raise ShapeError(f"elements of shapes {items.shape[1:]} and {rows.shape[1:]} cannot share a list")
        if known is not None or heights is not None or items.shape[1:] != rows.shape[1:]:
            known = ops.full(target.length, items.shape[1], dtype=ops.int32) if known is None else known
            known = ops.scatter(known, (indices,), rows.shape[1] if heights is None else heights, mode="strict")
            height = max(items.shape[1], rows.shape[1])
            items, rows = _lengthened(items, 1, height), _lengthened(rows, 1, height)
        return replace(target, items=ops.scatter(items, (indices,), rows, mode="strict"), heights=known)

    def split(self, values: Tensor, lengths: Tensor) -> TensorList:
        """With consecutive pieces of `values` as its first elements."""
        height = as_size(lengths.max()) if lengths.size else 0
        starts = ops.cumulative_sum(lengths, dtype=ops.int32) - lengths
        rows = ops.take(values, starts[:, None] + counting(height), axis=0, mode="zero")
        known = known_value(lengths)
        is_even = known is not None and all(length == height for length in known)
        return self.scattered(counting(lengths.size), rows, None if is_even else lengths)

    def concatenated(self) -> list[Tensor]:
        """The elements joined along their first axis, and their sizes on it."""
        items = self.shaped((0,)).items
        if self.heights is not None:
            return [items[counting(items.shape[1]) < self.heights[:, None]], self.heights]
        joined = items.reshape(self.length * items.shape[1], *items.shape[2:])
        return [joined, ops.full(self.length, items.shape[1], dtype=ops.int32)]


def _lengthened(x: Tensor, axis: int, size: Dim) -> Tensor:
    return ops.pad(x, [(0, size - x.shape[axis] if at == axis else 0) for at in range(x.ndim)])
