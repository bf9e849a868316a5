"""Chooses and opens devices."""

from __future__ import annotations

import numbers
import os
import threading
import warnings
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tensorweft.errors import ArgumentError, DeviceError, UnsupportedError
from tensorweft.gpu import drivers, forks
from tensorweft.gpu.adapters import FLOAT64_FEATURES, Adapter, drawing_adapters, opengl_adapters
from tensorweft.gpu.device import Gpu
from tensorweft.gpu.driver_choice import Choice, list_choices, same_gpu_under
from tensorweft.gpu.opening import open_gpu
from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import DType
from tensorweft.graph.settings import Setting

_INSTALL_ADVICE = "install your GPU's Vulkan, Metal or Direct3D 12 driver (on Debian and Ubuntu: mesa-vulkan-drivers)"
_SINGLE = {dtypes.float64: dtypes.float32, dtypes.complex128: dtypes.complex64}
_TEXTURE_CHOICES = ("texture", "texture-unpacked")
_OPENGL_ADVICE = "on Debian and Ubuntu, install libegl1 and libgl1-mesa-dri"


class Device:
    """A place where tensors are computed: a WebGPU adapter, or `cpu` for NumPy."""

    def __init__(self, gpu: Gpu | None) -> None:
        if not isinstance(gpu, Gpu | None):
            raise ArgumentError("a Device is not made directly; get one with tw.get_device")
        self._gpu = gpu
        self._has_dawn_by_default = False
        self._runs_compute_shaders = gpu is not None and gpu.target.stores_anywhere

    @property
    def name(self) -> str:
        return self._gpu.name if self._gpu else "cpu (NumPy)"

    @property
    def memory_budget(self) -> int | None:
        """The most bytes that tensors and models may hold here, or None. Beyond it `OutOfMemoryError` is raised."""
        return self._gpu.pool.budget if self._gpu else None

    @memory_budget.setter
    def memory_budget(self, budget: int | None) -> None:
        if budget is not None and not (isinstance(budget, numbers.Real) and 0 <= budget < 2**64):
            raise ArgumentError(f"a memory budget is a number of bytes or None, not {budget!r}")
        if self._gpu is None:
            raise UnsupportedError("the cpu device has no memory of its own to budget")
        forks.check_process()
        for gpu in _under_each_driver(self._gpu):
            gpu.pool.budget = None if budget is None else int(budget)
            with gpu.raw.lock:
                gpu.pool.trim()

    @property
    def wgpu_device(self) -> Any:
        """The `wgpu.GPUDevice` behind this device, for your own buffers and pipelines."""
        return shared_gpu_of(self).wrapper

    def supports(self, dtype: DType) -> bool:
        """Whether tensors of `dtype` can be computed here."""
        if dtypes.real_part(dtype) != dtypes.float64 or self._gpu is None:
            return True
        if not may_need_wgpu(self) or self._gpu.has_webgpu_limits:
            return self._gpu.target.f64
        forks.check_process()
        with _lock:
            adapter = same_gpu_under("wgpu", self._gpu.adapter)
        return adapter is not None and set(adapter.handle.features) >= FLOAT64_FEATURES

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


def gpu_of(device: Device) -> Gpu | None:
    return device._gpu


def runs_compute_shaders(device: Device) -> bool:
    """NumPy and the texture back end do not."""
    return device._runs_compute_shaders


def may_need_wgpu(device: Device) -> bool:
    """Whether the device runs on Dawn by our choice, and so must turn to wgpu for what only that can do."""
    return device._has_dawn_by_default


def wgpu_beside_dawn(device: Device) -> Gpu | None:
    """The same GPU under wgpu, opened on first use. None unless `may_need_wgpu`, and wgpu has that GPU."""
    if not may_need_wgpu(device):
        return None
    forks.check_process()
    with _lock:
        under_dawn = device._gpu
        if under_dawn is None or under_dawn.adapter.driver == "wgpu":  # another thread has just shared the device
            return under_dawn
        if not under_dawn.under_other_driver and (adapter := same_gpu_under("wgpu", under_dawn.adapter)):
            under_wgpu = open_gpu(Choice(adapter), under_dawn.has_webgpu_limits)
            under_wgpu.pool.budget = under_dawn.pool.budget
            under_wgpu.under_other_driver, under_dawn.under_other_driver = under_dawn, under_wgpu
        return under_dawn.under_other_driver


def _under_each_driver(gpu: Gpu) -> list[Gpu]:
    return [gpu, gpu.under_other_driver] if gpu.under_other_driver else [gpu]


def shared_gpu_of(device: Device) -> Gpu:
    """The GPU of a device that the caller's own wgpu code is about to reach.

    Such code needs wgpu's own objects and bounds checks, so from here on the device runs on wgpu.
    """
    if type(device._gpu) is not Gpu:
        raise UnsupportedError(f"{device.name} has no wgpu buffers")
    forks.check_process()
    gpu = device._gpu = wgpu_beside_dawn(device) or device._gpu
    device._has_dawn_by_default = False
    gpu.raw.may_be_destroyed = True
    gpu.raw.flush()
    return gpu


_lock = threading.RLock()
_opened: dict[Hashable, Device] = {}
_default: list[Device] = []
_override: ContextVar[Device | None] = ContextVar("device", default=None)


def usable_adapters() -> list[Adapter]:
    """Those for compute shaders, best first."""
    return [choice.adapter for choice in list_choices()]


def _choose(word: str) -> Choice | None:
    if word == "cpu":
        return None
    if word in _TEXTURE_CHOICES:
        if not drawing_adapters():
            raise DeviceError(f"no usable OpenGL 3.3, OpenGL ES 3.0 or WebGPU adapter was found; {_OPENGL_ADVICE}")
        return Choice(drawing_adapters()[0])
    if word == "auto":
        return _choose_best()
    for index, choice in enumerate(list_choices()):
        if word in ("webgpu", str(index)) or (not word.isdigit() and word.lower() in choice.adapter.name.lower()):
            return choice
    if found := usable_adapters():
        raise DeviceError(f"no adapter matches {word!r}; there are: {', '.join(map(str, found))}")
    raise DeviceError(f"no WebGPU adapter was found; {_INSTALL_ADVICE}")


def _choose_best() -> Choice | None:
    best = next(list_choices(), None)
    if best is None or best.adapter.kind == "software":
        best = next((Choice(adapter) for adapter in opengl_adapters() if adapter.kind != "software"), best)
    if best is None:
        warnings.warn(f"no WebGPU adapter was found, so tensorweft runs on NumPy; {_INSTALL_ADVICE}", stacklevel=3)
    elif best.adapter.kind == "software":
        warnings.warn(f"no GPU was found, so tensorweft runs on the slow {best.adapter}", stacklevel=3)
    return best


def open_device(choice: str | int, limits: str | None = None) -> Device:
    """The device that `choice` names, in the words of `TENSORWEFT_DEVICE`. Each is opened once."""
    limits = os.environ.get("TENSORWEFT_LIMITS", "") if limits is None else limits
    if limits not in ("", "webgpu"):
        raise DeviceError(f"TENSORWEFT_LIMITS must be 'webgpu' or unset, not {limits!r}")
    if choice != "cpu":
        forks.check_process()
    with _lock:
        chosen = _choose(str(choice))
        if chosen is None:
            return _opened.setdefault("cpu", Device(None))
        default = "texture" if chosen.adapter.backend == "OpenGL" else "compute"
        settings = bool(limits), str(choice) if choice in _TEXTURE_CHOICES else default
        if (chosen.adapter, *settings) not in _opened:
            gpu = _open(chosen, *settings)
            device = Device(gpu)
            device._has_dawn_by_default = gpu.adapter.driver == "dawn" and not drivers.forced_driver()
            _opened[chosen.adapter, *settings] = _opened[gpu.adapter, *settings] = device  # wgpu may have stepped in
        return _opened[chosen.adapter, *settings]


def _open(choice: Choice, webgpu_limits: bool, back_end: str) -> Gpu:
    if back_end == "compute":
        return open_gpu(choice, webgpu_limits)
    from tensorweft.gpu.textures.device import TextureGpu

    return TextureGpu(choice.adapter, webgpu_limits, packing=back_end == "texture")


def adopt(wrapper: Any, make: Callable[[], Gpu]) -> Device:
    """The one device for a `wgpu.GPUDevice`."""
    with _lock:
        for device in _opened.values():
            if device._gpu and device._gpu.wrapper is wrapper:
                return device
        return _opened.setdefault(wrapper, Device(make()))


def _open_default(choice: str) -> None:
    if choice != "cpu":
        forks.check_process()
    with _lock:
        if not _default:
            _default.append(open_device(choice))


def default_device() -> Device:
    """The device on which tensors are computed. The first call opens it."""
    if not (device := _override.get()):
        if not _default:
            _open_default(os.environ.get("TENSORWEFT_DEVICE") or "auto")
        device = _default[0]
    if forks.driver_is_inherited and device._gpu:
        forks.check_process()
    return device


def supported_dtype(dtype: DType) -> DType:
    """The dtype in which a model computes with `dtype` on the current device: single precision if it has no double."""
    if dtype not in _SINGLE or default_device().supports(dtype):
        return dtype
    warnings.warn(f"{default_device().name} has no {dtype}, so the model computes in {_SINGLE[dtype]}", stacklevel=1)
    return _SINGLE[dtype]


def using(device: Device) -> AbstractContextManager[None]:
    """Make `device` the default one in this thread or task."""
    return Setting(_override, device)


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
    module_changes: int = 0  # traces and plans that have joined a compiled module


counters = _Counters()


def _gpus() -> list[Gpu]:
    forks.check_process()
    in_use = dict.fromkeys(map(gpu_of, list(_opened.values())))
    return [each for gpu in in_use if gpu for each in _under_each_driver(gpu)]


def memory() -> Memory:
    """Device memory held by tensors and models, kept idle for reuse, and held at the peak."""
    return Memory(*map(sum, zip((0, 0, 0), *(gpu.pool.usage() for gpu in _gpus()), strict=True)))


def stats() -> Stats:
    """Counts since the process started."""
    return Stats(counters.dispatches, sum(gpu.pipelines.count for gpu in _gpus()), counters.traces, counters.plans)
