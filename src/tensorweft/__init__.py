"""ONNX models, TensorFlow.js models and NumPy-style array code on any GPU, through WebGPU."""

from tensorweft.errors import Error
from tensorweft.runtime.devices import Device, default_device, memory, stats
from tensorweft.runtime.profiling import profile
from tensorweft.tensor.core import Tensor

__version__ = "0.1.0"
__all__ = ["Device", "Error", "Tensor", "default_device", "memory", "profile", "stats"]
