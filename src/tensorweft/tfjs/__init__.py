"""TensorFlow.js's graph models, layers models and kernels, without TensorFlow."""

from tensorweft.tfjs.kernels import kernel_names, run_kernel
from tensorweft.tfjs.layers import register_layer
from tensorweft.tfjs.model import Model, load_model
from tensorweft.tfjs.ports import Port

__all__ = ["Model", "Port", "kernel_names", "load_model", "register_layer", "run_kernel"]


def __dir__() -> list[str]:
    return __all__
