"""ONNX models, TensorFlow.js models and NumPy-style array code on any GPU, through WebGPU."""

import importlib as _importlib
import typing as _typing

from tensorweft import ops as _ops
from tensorweft.errors import Error
from tensorweft.ops import *  # noqa: F403
from tensorweft.ops import image, nn, random
from tensorweft.ops.custom import custom_kernel
from tensorweft.runtime.devices import Device, default_device, memory, stats
from tensorweft.runtime.profiling import profile
from tensorweft.tensor.core import API_VERSIONS as _API_VERSIONS
from tensorweft.tensor.core import Tensor
from tensorweft.transforms.grad import grad, stop_gradient, value_and_grad
from tensorweft.transforms.jit import jit
from tensorweft.transforms.trees import tree_map
from tensorweft.version import VERSION as _VERSION

__version__ = _VERSION
__array_api_version__ = _API_VERSIONS[-1]
__all__ = ["Device", "Error", "Tensor", "default_device", "image", "memory", "nn", "profile", "stats"]
__all__ += ["custom_kernel", "grad", "jit", "random", "stop_gradient", "tree_map", "value_and_grad"]
__all__ += _ops.__all__

# These load on first use, which keeps `import tensorweft` quick.
_LAZY_MODULES = ("generate", "onnx", "tfjs", "web")
_LAZY_NAMES = {"InferenceSession": "onnx"}


def __getattr__(name: str) -> _typing.Any:
    if name in _LAZY_MODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        return getattr(__getattr__(_LAZY_NAMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_LAZY_MODULES, *_LAZY_NAMES]
