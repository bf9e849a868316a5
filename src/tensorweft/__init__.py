"""ONNX models, TensorFlow.js models and NumPy-style array code on any GPU, through WebGPU."""

import functools as _functools
import importlib as _importlib
import typing as _typing

from tensorweft.errors import (
    ArgumentError,
    AxisError,
    DeviceError,
    DTypeError,
    Error,
    InternalError,
    MissingFileError,
    ModelError,
    OutOfMemoryError,
    OutOfRangeError,
    ShapeError,
    UnsupportedError,
)
from tensorweft.version import VERSION as _VERSION

if _typing.TYPE_CHECKING:
    from tensorweft import fft, image, linalg, nn, optim, random
    from tensorweft import ops as _ops
    from tensorweft.ops import *  # noqa: F403
    from tensorweft.ops.custom import custom_kernel
    from tensorweft.ops.sharing import from_wgpu, to_wgpu
    from tensorweft.runtime.devices import Device, Memory, Stats, default_device, memory, stats
    from tensorweft.runtime.profiling import Profile, profile
    from tensorweft.runtime.selection import AdapterInfo, adapters, get_device, use_device
    from tensorweft.tensor.core import Tensor
    from tensorweft.training.parameter_files import load_safetensors, save_safetensors
    from tensorweft.transforms.batching.vmap import vmap
    from tensorweft.transforms.checkpoint import checkpoint
    from tensorweft.transforms.cond import cond
    from tensorweft.transforms.custom_vjp import custom_vjp
    from tensorweft.transforms.grad import grad, stop_gradient, value_and_grad
    from tensorweft.transforms.jit import jit
    from tensorweft.transforms.scan import scan
    from tensorweft.transforms.trees import tree_map
    from tensorweft.transforms.while_loop import while_loop

__version__ = _VERSION
__all__ = ["Tensor", "fft", "from_wgpu", "image", "linalg", "nn", "optim", "random", "to_wgpu"]
__all__ += ["AdapterInfo", "Device", "adapters", "default_device", "get_device", "use_device"]
__all__ += ["Memory", "Profile", "Stats", "memory", "profile", "stats"]
__all__ += ["ArgumentError", "AxisError", "DTypeError", "DeviceError", "Error", "MissingFileError", "ModelError"]
__all__ += ["InternalError", "OutOfMemoryError", "OutOfRangeError", "ShapeError", "UnsupportedError"]
__all__ += ["custom_kernel", "grad", "jit", "stop_gradient", "tree_map", "value_and_grad"]
__all__ += ["checkpoint", "cond", "custom_vjp", "load_safetensors", "save_safetensors", "scan", "vmap", "while_loop"]
_NAMES_BESIDE_OPS = list(__all__)
if _typing.TYPE_CHECKING:
    __all__ += _ops.__all__
else:
    del __all__  # `__getattr__` gives the whole list

# Nearly everything loads on first use, so that a model's device can start to open before the rest is imported.
_LAZY_MODULES = ("fft", "generate", "image", "linalg", "nn", "onnx", "onnxruntime", "optim", "random", "tfjs", "web")
_LAZY_NAMES = {
    **dict.fromkeys(["Device", "Memory", "Stats", "default_device", "memory", "stats"], "runtime.devices"),
    **dict.fromkeys(["AdapterInfo", "adapters", "get_device", "use_device"], "runtime.selection"),
    **dict.fromkeys(["Profile", "profile"], "runtime.profiling"),
    **dict.fromkeys(["from_wgpu", "to_wgpu"], "ops.sharing"),
    "Tensor": "tensor.core",
    "custom_kernel": "ops.custom",
    "InferenceSession": "onnx",
    "from_torch": "pytorch.api",
    "patch_onnxruntime": "onnxruntime.patching",
    "load_safetensors": "training.parameter_files",
    "save_safetensors": "training.parameter_files",
    "vmap": "transforms.batching.vmap",
    "checkpoint": "transforms.checkpoint",
    "cond": "transforms.cond",
    "custom_vjp": "transforms.custom_vjp",
    "grad": "transforms.grad",
    "stop_gradient": "transforms.grad",
    "value_and_grad": "transforms.grad",
    "jit": "transforms.jit",
    "scan": "transforms.scan",
    "tree_map": "transforms.trees",
    "while_loop": "transforms.while_loop",
}
_ONLY_IN_ONNXRUNTIME = ("GraphOptimizationLevel", "OrtValue", "RunOptions", "SessionOptions", "get_available_providers")


@_functools.cache
def _import_ops() -> dict[str, _typing.Any]:
    """The attributes that this module has from `ops`."""
    ops, core = (_importlib.import_module(f"{__name__}.{name}") for name in ("ops", "tensor.core"))
    special = {"__all__": [*_NAMES_BESIDE_OPS, *ops.__all__], "__array_api_version__": core.API_VERSIONS[-1]}
    return {name: getattr(ops, name) for name in ops.__all__} | special


def __getattr__(name: str) -> _typing.Any:
    if name in _LAZY_MODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        globals()[name] = getattr(_importlib.import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
        return globals()[name]
    if name in (attributes := _import_ops()):
        globals()[name] = attributes[name]
        return attributes[name]
    advice = "; it is in tensorweft.onnxruntime" if name in _ONLY_IN_ONNXRUNTIME else ""
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")


def __dir__() -> list[str]:
    return list({*_import_ops()["__all__"], *_LAZY_MODULES, *_LAZY_NAMES})
