"""Runs ONNX models."""

from tensorweft.onnx.ports import ValueInfo
from tensorweft.onnx.session import InferenceSession, ModelMetadata

__all__ = ["InferenceSession", "ModelMetadata", "ValueInfo"]


def __dir__() -> list[str]:
    return __all__
