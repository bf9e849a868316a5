"""Loads and starts the two implementations of WebGPU: wgpu, and Chromium's Dawn. Both have wgpu-py's interface."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from tensorweft.errors import DeviceError
from tensorweft.gpu import forks
from tensorweft.gpu.vulkan_preload import preloading_vulkan

DriverName = Literal["wgpu", "dawn"]
PACKAGES: dict[DriverName, str] = {"wgpu": "wgpu", "dawn": "wgpudawn"}
_BACKEND_MODULES: dict[DriverName, str] = {"wgpu": "wgpu.backends.wgpu_native", "dawn": "wgpudawn.backends.dawn"}
_DAWN_TOGGLES = ["allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model"]
# Kernels keep their own indices in range and write before they read.
_DAWN_TOGGLES += ["disable_robustness", "disable_workgroup_init", "disable_polyfills_on_integer_div_and_mod"]
_MOST_ADAPTERS = 256
# Vulkan's loader and the vendors' drivers read these, and may then offer other adapters or behave differently.
_DRIVER_VARIABLES = ("VK_", "MESA_", "LP_", "GALLIVM_", "RADV_", "ACO_", "ANV_", "INTEL_", "DRI_PRIME", "WGPU_")

_listing = threading.Lock()  # a driver starts just once, and Dawn's start redirects standard error
driver_imported = threading.Event()  # what remains of opening a device is mostly the driver's own native code
dawn_warnings: list[str] = []  # what Dawn would have printed as it looked for adapters


def forced_driver() -> DriverName | None:
    """The one that `TENSORWEFT_DRIVER` names."""
    wanted = os.environ.get("TENSORWEFT_DRIVER", "")
    if wanted == "dawn":
        if installed_release("dawn") is None:
            raise DeviceError("TENSORWEFT_DRIVER=dawn needs the wgpudawn package: install tensorweft[dawn]")
        return "dawn"
    if wanted not in ("", "wgpu"):
        raise DeviceError(f"TENSORWEFT_DRIVER must be 'wgpu' or 'dawn', not {wanted!r}")
    return "wgpu" if wanted else None


@functools.cache
def installed_release(driver: DriverName) -> str | None:
    """None if it is not installed. This is far quicker than an import, and than `importlib.metadata`."""
    package = PACKAGES[driver]
    spec = importlib.util.find_spec(package)
    if spec is None:
        return None
    records = Path(spec.origin).parent.parent.glob(f"{package}-*.dist-info") if spec.origin else ()
    return next((record.stem.partition("-")[2] for record in records), "unknown")


def describe_environment() -> object:
    """What decides how the drivers behave, apart from the adapters themselves. It is part of cache keys."""
    variables = sorted((name, value) for name, value in os.environ.items() if name.startswith(_DRIVER_VARIABLES))
    return sys.platform, installed_release("wgpu"), installed_release("dawn"), find_dxc(), variables


@functools.cache
def native_module(driver: DriverName, name: str) -> Any:
    if driver == "wgpu":
        from tensorweft.gpu.wgpu_header import import_wgpu_backend

        import_wgpu_backend()
    module = importlib.import_module(f"{_BACKEND_MODULES[driver]}.{name}")
    driver_imported.set()
    return module


def driver_of(device: object) -> DriverName | None:
    """The driver of a `GPUDevice`, or None for any other object."""
    for driver, module in _BACKEND_MODULES.items():
        if type(device).__module__.startswith(module) and isinstance(device, native_module(driver, "_api").GPUDevice):
            return driver
    return None


def find_dxc() -> str | None:
    """Microsoft's newer shader compiler, which Windows does not come with.

    `PATH` is not searched: other programs keep releases there that are too old for wgpu.
    """
    if sys.platform != "win32":
        return None
    if named := os.environ.get("TENSORWEFT_DXC"):
        if not os.path.isfile(named):
            raise DeviceError(f"TENSORWEFT_DXC must name the file dxcompiler.dll, and {named!r} is no file")
        return os.path.abspath(named)
    beside_python = Path(sys.executable).with_name("dxcompiler.dll")
    return str(beside_python) if beside_python.is_file() else None


def _before_start() -> None:
    forks.before_driver_starts()
    if "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")  # silences a complaint from Mesa's device-select layer


@contextlib.contextmanager
def _wgpu_settings(backends: str, dxc: str | None = None) -> Iterator[Any]:
    """Those of a new instance. `set_instance_extras` would hold DXC to shader model 6.0, which has no float16."""
    api, flags = native_module("wgpu", "_api"), native_module("wgpu", "_mappings").native_flags
    fields = {
        "chain": {"sType": api.lib.WGPUSType_InstanceExtras},
        "backends": flags[f"InstanceBackend.{backends}"],
        "flags": flags["InstanceFlag.Default"],
        "dx12ShaderCompiler": api.lib.WGPUDx12Compiler_Dxc if dxc else api.lib.WGPUDx12Compiler_Fxc,
    }
    if dxc:
        path = api.ffi.new("char[]", dxc.encode())  # freed when the block ends
        fields["dxcPath"] = {"data": path, "length": len(path) - 1}
        fields["dxcMaxShaderModel"] = api.lib.WGPUDxcMaxShaderModel_V6_5
    yield api.ffi.new("WGPUInstanceExtras *", fields)


def _handles_of_own_instance(backends: str, dxc: str | None = None) -> list[Any]:
    api = native_module("wgpu", "_api")
    with _wgpu_settings(backends, dxc) as settings:
        chain = api.ffi.cast("WGPUChainedStruct *", settings)
        instance = api.lib.wgpuCreateInstance(api.ffi.new("WGPUInstanceDescriptor *", {"nextInChain": chain}))
    return _wgpu_handles(instance)


@functools.cache
def usable_dxc() -> str | None:
    """With a DXC that does not suit it or the GPU, wgpu lists no Direct3D adapter at all. FXC is better than that."""
    dxc = find_dxc()
    return dxc if dxc and _handles_of_own_instance("DX12", dxc) else None


@functools.cache
def _start_wgpu() -> Any:
    api = native_module("wgpu", "_api")
    # "Primary" leaves out OpenGL, which is slow to start. The error means that another library has made the instance.
    with _wgpu_settings("Primary", usable_dxc()) as settings, contextlib.suppress(RuntimeError):
        api.get_wgpu_instance(extras=settings)
    return api.get_wgpu_instance()


def _wgpu_handles(instance: Any) -> list[Any]:
    api = native_module("wgpu", "_api")
    found = api.ffi.new("WGPUAdapter[]", _MOST_ADAPTERS)
    count = api.lib.wgpuInstanceEnumerateAdapters(instance, api.ffi.NULL, found)
    return [api.GPU()._create_adapter(handle) for handle in found[0:count]]


@functools.cache
def _start_dawn() -> Any:
    with contextlib.suppress(RuntimeError):  # another library has made the instance already
        native_module("dawn", "extras").set_instance_extras(
            enable_toggles=_DAWN_TOGGLES, disable_toggles=["timestamp_quantization"]
        )
    return native_module("dawn", "_api").get_wgpu_instance()


def _dawn_handles(backend: str) -> list[Any]:
    """wgpudawn's own list starts every back end, and shows several GPUs of one model as one."""
    from tensorweft.gpu.dawn_output import holding_back_warnings

    api, instance = native_module("dawn", "_api"), _start_dawn()
    kept_alive: list[object] = []
    toggles = api.new_toggles_struct(*api.dawn_instance_extras["adapter_toggles"], kept_alive)
    fields = {"nextInChain": toggles, "backendType": getattr(api.lib, f"WGPUBackendType_{backend}")}
    options, found = api.ffi.new("WGPURequestAdapterOptions *", fields), api.ffi.new("WGPUAdapter[]", _MOST_ADAPTERS)
    with holding_back_warnings(dawn_warnings):
        count = api.lib.wgpu_dawn_enumerate_adapters(instance, options, found, _MOST_ADAPTERS)
    return [api.GPU()._create_adapter(handle) for handle in found[0:count]]


def list_handles(driver: DriverName) -> list[Any]:
    """A new `GPUAdapter` for each adapter, in the driver's order."""
    _before_start()
    with _listing:
        if not driver_imported.is_set():
            with preloading_vulkan():
                native_module(driver, "_api")
        if driver == "wgpu":
            return _wgpu_handles(_start_wgpu())
        if sys.platform == "darwin":
            return _dawn_handles("Metal")
        # wgpudawn is built without DXC, so on Direct3D it has neither matrix units nor float16.
        with_direct3d = sys.platform == "win32" and forced_driver() == "dawn"
        return _dawn_handles("Vulkan") + (_dawn_handles("D3D12") if with_direct3d else [])


def list_opengl_handles() -> list[Any]:
    """They come from an instance of their own, so only a process that asks for them waits for OpenGL to start."""
    forks.before_driver_starts()
    with _listing:
        return _handles_of_own_instance("GL")
