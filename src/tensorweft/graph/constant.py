"""Host data in a graph. Large constants are read or worked out only when a device needs them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import DType, HostArray
from tensorweft.graph.node import Node
from tensorweft.graph.sym import Sym

_KEPT_BYTES = 1 << 12


class Derivation(NamedTuple):
    """One of the transforms in `derived.py`, applied to other constants."""

    transform: str
    inputs: tuple[Constant, ...]
    settings: tuple[Any, ...]


class Constant:
    """An array that never changes. Devices key their copies by this object.

    Its `origin` is its place among the stored tensors of its model, its derivation from other constants, or None.
    """

    __slots__ = ("__weakref__", "_array", "_load", "origin", "steps")

    def __init__(self, source: HostArray | Callable[[], HostArray], origin: int | Derivation | None = None) -> None:
        self._array: HostArray | None = None if callable(source) else source
        self._load: Callable[[], HostArray] | None = source if callable(source) else None
        self.origin = origin
        self.steps = 0  # how many folded operations each reading repeats

    def array(self) -> HostArray:
        if self._array is not None:
            return self._array
        assert self._load is not None
        array = self._load()
        if array.nbytes <= _KEPT_BYTES:
            self._array = array
        return array

    def keep(self) -> HostArray:
        """The array, which from now on stays in the host's memory."""
        self._array = self.array()
        return self._array

    def set_steps(self, steps: int) -> None:
        """Zero is for a small constant, which is worked out now and kept, while those behind it are one step away."""
        self.steps = steps
        if not steps:
            self.array()


class ConstantInParts(Constant):
    """Its rows come in runs, each from a function of its own, so that the host need never hold them all."""

    __slots__ = ("dtype", "parts", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: DType, parts: Sequence[Callable[[], HostArray]]) -> None:
        super().__init__(lambda: np.concatenate([load() for load in parts]) if parts[1:] else parts[0]())
        self.shape, self.dtype, self.parts = shape, dtype, parts

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def constant(array: HostArray) -> Node:
    """A leaf for `array`, which the caller must not change afterwards."""
    dtype = dtypes.canonical(array.dtype)
    return Node("const", (), {}, array.shape, dtype, Constant(array.astype(dtype, copy=False)))


def deferred_constant(shape: tuple[int, ...], dtype: DType, load: Callable[[], HostArray]) -> Node:
    """A leaf whose data `load` fetches each time it is needed."""
    return Node("const", (), {}, shape, dtype, Constant(load))


def scalar(value: Any, dtype: DType) -> Node:
    return Node("const", (), {}, (), dtype, Constant(np.array(value, dtype)))


def constant_behind(node: Node) -> Constant | None:
    """The data of a constant, or of a reshaped one. Large constants stay reshaped, to share one device copy."""
    source = node.inputs[0] if node.op == "reshape" else node
    fixed = source.op == "const" and not any(isinstance(size, Sym) for size in node.shape)
    return source.data if fixed else None


def is_literal(node: Node) -> bool:
    """Whether it is a constant that is written into the shader."""
    return node.op == "const" and node.size == 1


def scalar_value(node: Node) -> Any:
    """The number that `node` holds everywhere, if it is a constant of one element; else None."""
    while node.op in ("broadcast", "reshape"):
        node = node.inputs[0]
    return node.data.array().item() if node.op == "const" and node.size == 1 else None
