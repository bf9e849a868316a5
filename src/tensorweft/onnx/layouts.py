"""Flattens ONNX values into plain tensors, which is all that a traced function takes and gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from tensorweft.errors import ModelError
from tensorweft.onnx import elements
from tensorweft.onnx.graph import Value
from tensorweft.tensor.core import Tensor

Item = TypeVar("Item")
# For each value: a tensor's element type, a tuple of them for a sequence, or None for an empty optional.
Layout: TypeAlias = tuple[int | tuple[int, ...] | None, ...]


def flatten(values: Sequence[Value]) -> tuple[list[Tensor], Layout]:
    tensors: list[Tensor] = []

    def take(tensor: Tensor) -> int:
        if not isinstance(tensor, Tensor):
            raise ModelError("a sequence may hold only tensors")
        tensors.append(tensor)
        return elements.element_of(tensor)

    return tensors, tuple(
        None if value is None else tuple(map(take, value)) if isinstance(value, list) else take(value)
        for value in values
    )


def unflatten(items: Iterable[Item], layout: Layout, make: Callable[[Item, int], Any]) -> list[Any]:
    """The values that `layout` describes, each tensor made from the next item and its element type."""
    if set(map(type, layout)) == {int}:
        return list(map(make, items, cast("tuple[int, ...]", layout)))
    remaining = iter(items)

    def take(element: int) -> Any:
        return make(next(remaining), element)

    return [
        None if entry is None else list(map(take, entry)) if isinstance(entry, tuple) else take(entry)
        for entry in layout
    ]
