"""Chooses and opens devices."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tensorweft.errors import DeviceError
from tensorweft.gpu.adapters import Adapter, adapters
from tensorweft.gpu.device import Gpu
from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import DType

_INSTALL_ADVICE = "install your GPU's Vulkan, Metal or Direct3D 12 driver (on Debian and Ubuntu: mesa-vulkan-drivers)"


class Device:
    """A place where tensors are computed: a WebGPU adapter, or `cpu` for NumPy."""

    def __init__(self, gpu: Gpu | None) -> None:
        self._gpu = gpu

    @property
    def name(self) -> str:
        return str(self._gpu.adapter) if self._gpu else "cpu (NumPy)"

    def supports(self, dtype: DType) -> bool:
        """Whether tensors of `dtype` can be computed here."""
        return dtypes.real_part(dtype) != dtypes.float64 or self._gpu is None or self._gpu.target.f64

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


def gpu_of(device: Device) -> Gpu | None:
    return device._gpu


_lock = threading.RLock()
_opened: dict[tuple[int | None, bool], Device] = {}
_default: list[Device] = []
_override: ContextVar[Device | None] = ContextVar("device", default=None)


def usable_adapters() -> list[Adapter]:
    """OpenGL is left out: its compute shaders get integer arithmetic wrong."""
    return [adapter for adapter in adapters() if adapter.backend != "OpenGL"]


def _choose(choice: str) -> Adapter | None:
    if choice == "cpu":
        return None
    found = usable_adapters()
    if choice == "auto":
        if not found:
            warnings.warn(f"no WebGPU adapter was found, so tensorweft runs on NumPy; {_INSTALL_ADVICE}", stacklevel=2)
        elif found[0].kind == "software":
            warnings.warn(f"no GPU was found, so tensorweft runs on the slow {found[0]}", stacklevel=2)
        return found[0] if found else None
    if not found:
        raise DeviceError(f"no WebGPU adapter was found; {_INSTALL_ADVICE}")
    for index, adapter in enumerate(found):
        if choice in ("webgpu", str(index)) or (not choice.isdigit() and choice.lower() in adapter.name.lower()):
            return adapter
    raise DeviceError(f"no adapter matches {choice!r}; there are: {', '.join(map(str, found))}")


def open_device(choice: str | int, limits: str | None = None) -> Device:
    """The device that `choice` names, in the words of `TENSORWEFT_DEVICE`. Each is opened once."""
    limits = os.environ.get("TENSORWEFT_LIMITS", "") if limits is None else limits
    if limits not in ("", "webgpu"):
        raise DeviceError(f"TENSORWEFT_LIMITS must be 'webgpu' or unset, not {limits!r}")
    with _lock:
        adapter = _choose(str(choice))
        key = (id(adapter), bool(limits)) if adapter else (None, False)
        if key not in _opened:
            _opened[key] = Device(Gpu(adapter, bool(limits)) if adapter else None)
        return _opened[key]


def default_device() -> Device:
    """The device on which tensors are computed. The first call opens it."""
    if device := _override.get():
        return device
    if not _default:
        with _lock:
            if not _default:
                _default.append(open_device(os.environ.get("TENSORWEFT_DEVICE") or "auto"))
    return _default[0]


@contextmanager
def using(device: Device) -> Iterator[None]:
    """Make `device` the default one in this thread or task."""
    token = _override.set(device)
    try:
        yield
    finally:
        _override.reset(token)


@dataclass(frozen=True)
class Memory:
    bytes_in_use: int
    bytes_idle: int
    peak_bytes_in_use: int


@dataclass(frozen=True)
class Stats:
    dispatches: int
    shaders_compiled: int
    traces: int
    plans_compiled: int


@dataclass
class _Counters:
    dispatches: int = 0
    traces: int = 0
    plans: int = 0


counters = _Counters()


def _gpus() -> list[Gpu]:
    return [gpu for gpu in map(gpu_of, list(_opened.values())) if gpu]


def memory() -> Memory:
    """Device memory held by tensors and models, kept idle for reuse, and held at the peak."""
    return Memory(*map(sum, zip((0, 0, 0), *(gpu.pool.usage() for gpu in _gpus()), strict=True)))


def stats() -> Stats:
    """Counts since the process started."""
    return Stats(counters.dispatches, sum(gpu.pipelines.count for gpu in _gpus()), counters.traces, counters.plans)
