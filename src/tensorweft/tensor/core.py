"""The Tensor: a handle on a graph node that is computed when somebody needs its value."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from tensorweft.errors import ArgumentError, DTypeError, ShapeError
from tensorweft.graph import build
from tensorweft.graph.dtypes import DType, HostArray
from tensorweft.graph.node import Node
from tensorweft.graph.sym import Dim, Shape
from tensorweft.runtime.devices import Device, default_device
from tensorweft.runtime.tracing import current_tracer
from tensorweft.tensor import pending
from tensorweft.tensor.convert import Handle
from tensorweft.tensor.elementwise import is_number, matmul_nodes, operate
from tensorweft.tensor.indexing import get_item, set_item

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_HOST = (1, 0)
Operator = Callable[["Tensor", Any], "Tensor"]


def _operator(op: str, reflected: bool = False) -> Operator:
    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, Tensor):
            other = other._node
        elif not (is_number(other) or isinstance(other, np.ndarray | np.generic | list | tuple | int | float)):
            return NotImplemented
        left, right = (other, self._node) if reflected else (self._node, other)
        return Tensor(matmul_nodes(left, right) if op == "matmul" else operate(op, left, right))

    return method


def _operators(op: str) -> tuple[Operator, Operator, Operator]:
    """The plain, the reflected and the in-place form."""
    plain = _operator(op)

    def in_place(self: Tensor, other: Any) -> Any:
        result = plain(self, other)
        if result is NotImplemented:
            return result
        node, own = result._node, self._node
        if node.shape != own.shape:
            raise ShapeError(f"a result of shape {node.shape} cannot replace a tensor of shape {own.shape} in place")
        if node.dtype != own.dtype and not np.can_cast(node.dtype, own.dtype, "same_kind"):
            raise DTypeError(f"a result of type {node.dtype} cannot replace a tensor of type {own.dtype} in place")
        self._rebind(build.cast(node, own.dtype))
        return self

    return plain, _operator(op, reflected=True), in_place


def _reduction(name: str) -> Callable[..., Tensor]:
    """The function `tw.<name>` as a method. NumPy's functions call it too, and pass None for unused options."""

    def method(self: Tensor, axis: Any = None, **options: Any) -> Tensor:
        given = {key: option for key, option in {"axis": axis, **options}.items() if option is not None}
        result: Tensor = getattr(self.__array_namespace__(), name)(self, **given)
        return result

    method.__name__, method.__doc__ = name, f"See `tw.{name}`."
    return method


def _unwrapped(key: Any) -> tuple[Any, ...]:
    return tuple(map(unwrap, key if isinstance(key, tuple) else (key,)))


class Tensor(Handle):
    """An array on the default device. Make one with `tw.asarray`; read it with `np.asarray`.

    Tensors never share what they hold: assignment changes this one, and no slice or copy of it.
    """

    __slots__ = ("__weakref__",)
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, node: Node) -> None:
        if type(node) is not Node:
            raise DTypeError("a Tensor is not made directly; make one with tw.asarray")
        self._node = node
        if node.data is None:
            pending.register(self, node)
        elif node.op == "device":
            pending.note_data(node)

    _rebind = __init__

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

    @property
    def T(self) -> Tensor:
        """The tensor with its axes in reverse order."""
        return Tensor(build.transpose(self._node, reversed(range(self.ndim))))

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        if self.ndim < 2:
            raise ShapeError(f"a tensor of shape {self.shape} holds no matrices")
        return Tensor(build.swap_last(self._node))

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ArgumentError(f"api_version must be one of {', '.join(API_VERSIONS)}, not {api_version!r}")
        return sys.modules["tensorweft"]

    def to_device(self, device: Device, /, *, stream: Any = None) -> Tensor:
        check_device(device)
        if stream is not None:
            raise ArgumentError("tensorweft has no streams")
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ArgumentError("a Tensor cannot be read without a copy")
        return np.asarray(pending.read(self._node), dtype)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule with a copy on the host."""
        if copy is False:
            raise BufferError("a Tensor cannot be exported without a copy")
        return pending.read(self._node).__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__array_namespace__().asarray, (np.asarray(self),)

    def __copy__(self) -> Tensor:
        return Tensor(self._node)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return Tensor(self._node)

    def __repr__(self) -> str:
        if current_tracer() is not None:
            return f"Tensor(traced, shape={self.shape}, dtype={self.dtype})"
        values = pending.read(self._node)
        shape = "" if 0 < values.size <= np.get_printoptions()["threshold"] else f"shape={self.shape}, "
        return f"Tensor({np.array2string(values, separator=', ', prefix='Tensor(')}, {shape}dtype={self.dtype})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def tolist(self) -> Any:
        return pending.read(self._node).tolist()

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

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise DTypeError(f"only an integer scalar is an index, not {self.dtype}{list(self.shape)}")
        return int(self.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("a tensor without axes has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        matches = self == value
        return isinstance(matches, Tensor) and bool(matches.any())

    def __getitem__(self, key: Any, /) -> Tensor:
        return Tensor(get_item(self._node, _unwrapped(key)))

    def __setitem__(self, key: Any, value: Any, /) -> None:
        self._rebind(set_item(self._node, _unwrapped(key), unwrap(value)))

    def reshape(self, *shape: Any) -> Tensor:
        """See `tw.reshape`. The sizes may also be given one by one."""
        result: Tensor = self.__array_namespace__().reshape(self, shape[0] if len(shape) == 1 else shape)
        return result

    def astype(self, dtype: Any, /, *, copy: bool = True) -> Tensor:
        """See `tw.astype`."""
        result: Tensor = self.__array_namespace__().astype(self, dtype, copy=copy)
        return result

    sum, prod, mean = _reduction("sum"), _reduction("prod"), _reduction("mean")
    max, argmax, any = _reduction("max"), _reduction("argmax"), _reduction("any")
    min, argmin, all = _reduction("min"), _reduction("argmin"), _reduction("all")

    def __pos__(self) -> Tensor:
        return Tensor(self._node)

    def __neg__(self) -> Tensor:
        return Tensor(operate("neg", self._node))

    def __invert__(self) -> Tensor:
        return Tensor(operate("not", self._node))

    def __abs__(self) -> Tensor:
        return Tensor(operate("abs", self._node))

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floordiv")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("and")
    __or__, __ror__, __ior__ = _operators("or")
    __xor__, __rxor__, __ixor__ = _operators("xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("shl")
    __rshift__, __rrshift__, __irshift__ = _operators("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]


def node_of(tensor: Tensor) -> Node:
    return tensor._node


def unwrap(value: Any) -> Any:
    """The node of a Tensor; anything else as it is."""
    return value._node if isinstance(value, Tensor) else value


def check_device(device: Device | None) -> None:
    if device is not None and device is not default_device():
        raise ArgumentError(f"device must be tw.default_device(), not {device!r}; tw.use_device changes the default")
