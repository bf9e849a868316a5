"""What the namespace offers on the current device, in the words of the Array API standard."""

from __future__ import annotations

from typing import Any

from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import DType
from tensorweft.ops.data_types import isdtype
from tensorweft.runtime.devices import Device, default_device
from tensorweft.tensor.core import check_device

_NUMPY_MAX_AXES = 64


class NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": _NUMPY_MAX_AXES}

    def default_device(self) -> Device:
        return default_device()

    def devices(self) -> tuple[Device, ...]:
        return (default_device(),)

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        check_device(device)
        floats = {"real floating": dtypes.float32, "complex floating": dtypes.complex64}
        return floats | {"integral": dtypes.int64, "indexing": dtypes.int64}

    def dtypes(self, *, device: Device | None = None, kind: str | tuple[str, ...] | None = None) -> dict[str, DType]:
        """The standard's types that the device has. float16 works everywhere, but the standard does not name it."""
        check_device(device)
        usable = [dtype for dtype in dtypes.ALL if dtype != dtypes.float16 and default_device().supports(dtype)]
        return {dtype.name: dtype for dtype in usable if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The capabilities, devices and data types of this namespace."""
    return NamespaceInfo()
