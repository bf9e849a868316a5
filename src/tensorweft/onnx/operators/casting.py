"""Conversions between element types."""

from __future__ import annotations

from tensorweft.graph import build
from tensorweft.onnx import elements
from tensorweft.onnx.registry import operator
from tensorweft.tensor.core import Tensor, node_of


@operator("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return elements.typed(build.cast(node_of(x), elements.carrier(to)), to)


@operator("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=elements.element_of(like), saturate=saturate, round_mode=round_mode)
