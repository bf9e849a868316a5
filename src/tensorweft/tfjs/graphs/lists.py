"""TensorList and TensorArray.

A list is one tensor with the elements stacked in it, so a loop can index it without being traced again. A
TensorArray is such a list too: it travels as the "flow" that TensorFlow threads through the array's operators,
and its handle goes unused.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tensorweft import ops
from tensorweft.errors import OutOfRangeError, ShapeError
from tensorweft.graph.dtypes import DType
from tensorweft.graph.sym import Dim, Shape
from tensorweft.ops.arguments import as_shape, as_size, as_sizes
from tensorweft.tensor.core import Tensor
from tensorweft.tensor.host import known_value
from tensorweft.tfjs import elements
from tensorweft.tfjs.graphs.registry import operator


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
        return picked[(slice(None),) * indices.ndim + (slice(highest),)]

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
        rows = ops.take(values, starts[:, None] + _count(height), axis=0, mode="zero")
        known = known_value(lengths)
        is_even = known is not None and all(length == height for length in known)
        return self.scattered(_count(lengths.size), rows, None if is_even else lengths)

    def concatenated(self) -> list[Tensor]:
        """The elements joined along their first axis, and their sizes on it."""
        items = self.shaped((0,)).items
        if self.heights is not None:
            return [items[_count(items.shape[1]) < self.heights[:, None]], self.heights]
        joined = items.reshape(self.length * items.shape[1], *items.shape[2:])
        return [joined, ops.full(self.length, items.shape[1], dtype=ops.int32)]


def _count(size: Dim) -> Tensor:
    return ops.arange(size, dtype=ops.int32)


def _lengthened(x: Tensor, axis: int, size: Dim) -> Tensor:
    return ops.pad(x, [(0, size - x.shape[axis] if at == axis else 0) for at in range(x.ndim)])


def _readable(source: TensorList, element_shape: Tensor) -> TensorList:
    """A scalar for the shape says that nothing is known of it."""
    return source.shaped(as_sizes(element_shape) if element_shape.ndim else ()) if source.blank else source


@operator("TensorListReserve")
def reserve(_: Tensor, length: Tensor, *, element_dtype: str = "float32") -> TensorList:
    return TensorList.reserved(as_shape(length)[0], element_dtype)


@operator("EmptyTensorList")
def empty(*_: Tensor, element_dtype: str = "float32") -> TensorList:
    return TensorList.reserved(0, element_dtype, grows=True)


@operator("TensorListFromTensor")
def from_tensor(items: Tensor, _: Tensor) -> TensorList:
    return TensorList(items)


@operator("TensorListScatter", "TensorListScatterV2")
def scatter(rows: Tensor, indices: Tensor, _: Tensor, length: Tensor | int = -1) -> TensorList:
    count = as_size(length)
    return TensorList(ops.zeros(max(count, 0)), blank=True, grows=count < 0).scattered(indices, rows)


@operator("TensorListSplit")
def split(values: Tensor, _: Tensor, lengths: Tensor) -> TensorList:
    return TensorList(ops.zeros(lengths.size), blank=True).split(values, lengths)


@operator("TensorListGetItem", "TensorListGather")
def gather(source: TensorList, indices: Tensor, element_shape: Tensor) -> Tensor:
    return _readable(source, element_shape).gathered(indices)


@operator("TensorListStack")
def stack(source: TensorList, element_shape: Tensor) -> Tensor:
    source = _readable(source, element_shape)
    return source.items if source.heights is None else source.gathered(_count(source.length))


@operator("TensorListSetItem")
def set_item(
    target: TensorList, index: Tensor, item: Tensor, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    target = replace(target, grows=True) if resize_if_index_out_of_bounds else target
    return target.scattered(index.reshape(1), item[None])


@operator("TensorListPushBack")
def push_back(target: TensorList, item: Tensor) -> TensorList:
    return target.resized(target.length + 1).scattered(ops.asarray([target.length], dtype=ops.int32), item[None])


@operator("TensorListPopBack")
def pop_back(source: TensorList, element_shape: Tensor) -> tuple[TensorList, Tensor]:
    if source.length == 0:
        raise OutOfRangeError("the list is empty")
    last = source.length - 1
    return source.resized(last), gather(source, ops.asarray(last, dtype=ops.int32), element_shape)


@operator("TensorListConcat", "TensorListConcatV2")
def concat(source: TensorList, *_: Tensor) -> list[Tensor]:
    return source.concatenated()


@operator("TensorListLength")
def length_of(source: TensorList) -> Tensor:
    return ops.asarray(source.length, dtype=ops.int32)


@operator("TensorListResize")
def resize(source: TensorList, length: Tensor) -> TensorList:
    return source.resized(as_shape(length)[0])


@operator("TensorArrayV3")
def array(size: Tensor, *, dtype: str = "float32", dynamic_size: bool = False) -> tuple[Tensor, TensorList]:
    return ops.zeros(()), TensorList.reserved(as_shape(size)[0], dtype, dynamic_size)


@operator("TensorArrayWriteV3")
def array_write(_: Tensor, index: Tensor, item: Tensor, flow: TensorList) -> TensorList:
    return set_item(flow, index, item)


@operator("TensorArrayScatterV3")
def array_scatter(_: Tensor, indices: Tensor, rows: Tensor, flow: TensorList) -> TensorList:
    return flow.scattered(indices, rows)


@operator("TensorArraySplitV3")
def array_split(_: Tensor, values: Tensor, lengths: Tensor, flow: TensorList) -> TensorList:
    return flow.split(values, lengths)


@operator("TensorArrayReadV3", "TensorArrayGatherV3")
def array_gather(_: Tensor, indices: Tensor, flow: TensorList, *, element_shape: tuple[int | None, ...] = ()) -> Tensor:
    return flow.shaped(tuple(size or 0 for size in element_shape)).gathered(indices)


@operator("TensorArrayConcatV3")
def array_concat(_: Tensor, flow: TensorList) -> list[Tensor]:
    return flow.concatenated()


@operator("TensorArraySizeV3")
def array_size(_: Tensor, flow: TensorList) -> Tensor:
    return length_of(flow)
