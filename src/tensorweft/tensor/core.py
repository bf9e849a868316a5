"""The Tensor: a handle on a graph node that is computed when somebody needs its value."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweft.errors import ArgumentError, DTypeError, ShapeError
from tensorweft.graph.dtypes import DType, HostArray
from tensorweft.graph.node import Node
from tensorweft.graph.sym import Dim, Shape
from tensorweft.runtime.devices import Device, default_device
from tensorweft.tensor import pending
from tensorweft.tensor.elementwise import matmul_nodes, operate


def _operator(op: str, reflected: bool = False) -> Any:
    def method(self: Tensor, other: Any) -> Tensor:
        theirs = other._node if isinstance(other, Tensor) else other
        return Tensor(operate(op, theirs, self._node) if reflected else operate(op, self._node, theirs))

    return method


class Tensor:
    """An immutable array on the default device. Make one with `tw.asarray`; read it with `np.asarray`."""

    __slots__ = ("__weakref__", "_node")
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, node: Node) -> None:
        self._node = node
        if node.data is None:
            pending.register(self, node)

    @property
    def shape(self) -> Shape:
        return self._node.shape

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def size(self) -> Dim:
        return self._node.size

    @property
    def device(self) -> Device:
        return default_device()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ArgumentError("a Tensor cannot be read without a copy")
        return np.asarray(pending.read(self._node), dtype)

    def item(self) -> Any:
        if self.size != 1:
            raise ShapeError(f"a tensor of shape {self.shape} is not one number")
        return pending.read(self._node).item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise DTypeError(f"only an integer scalar is an index, not {self.dtype}{list(self.shape)}")
        return int(self.item())

    def __neg__(self) -> Tensor:
        return Tensor(operate("neg", self._node))

    def __invert__(self) -> Tensor:
        return Tensor(operate("not", self._node))

    def __abs__(self) -> Tensor:
        return Tensor(operate("abs", self._node))

    def __matmul__(self, other: Any) -> Tensor:
        return Tensor(matmul_nodes(self._node, other._node if isinstance(other, Tensor) else other))

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")


def node_of(tensor: Tensor) -> Node:
    return tensor._node
