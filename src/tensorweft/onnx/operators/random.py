"""Random operators. Each run draws new numbers; a node with a `seed` draws the same series in every session."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from tensorweft import ops
from tensorweft.graph import dtypes
from tensorweft.graph.sym import Dim
from tensorweft.onnx import elements
from tensorweft.onnx.operators.arguments import scalar, widened
from tensorweft.onnx.operators.casting import cast
from tensorweft.onnx.registry import operator
from tensorweft.ops import random
from tensorweft.tensor.core import Tensor

_SPREAD = 0x9E3779B1


def for_iteration(random_state: Tensor, iteration: Tensor) -> Tensor:
    entropy, count = ops.unstack(random_state)
    return ops.stack([entropy, count * _SPREAD + ops.astype(iteration, dtypes.uint32) + 1])


def _key(random_state: Tensor, stream: int, seed: float | None) -> Tensor:
    entropy, count = ops.unstack(random_state)
    own = entropy + stream * _SPREAD % 2**32 if seed is None else ops.asarray(np.float32(seed).view(np.uint32))
    return ops.stack([own, count])


def _register_distribution(name: str, draw: Callable[..., Tensor]) -> None:
    @operator(name, attributes_of=draw)
    def shaped(
        random_state: Tensor,
        *,
        shape: Sequence[Dim],
        dtype: int = TensorProto.FLOAT,
        seed: float | None = None,
        stream: int,
        **parameters: float,
    ) -> Tensor:
        return cast(draw(_key(random_state, stream, seed), tuple(shape), **parameters), to=dtype)

    @operator(f"{name}Like", attributes_of=draw)
    def like(
        random_state: Tensor, x: Tensor, *, dtype: int = 0, seed: float | None = None, stream: int, **parameters: float
    ) -> Tensor:
        element = dtype or elements.element_of(x)
        return shaped(random_state, shape=x.shape, dtype=element, seed=seed, stream=stream, **parameters)


_register_distribution(
    "RandomNormal", lambda key, shape, *, mean=0.0, scale=1.0: random.normal(key, shape, mean=mean, std=scale)
)
_register_distribution(
    "RandomUniform", lambda key, shape, *, low=0.0, high=1.0: random.uniform(key, shape, low=low, high=high)
)


@operator("Bernoulli")
def bernoulli(random_state: Tensor, p: Tensor, *, dtype: int = 0, seed: float | None = None, stream: int) -> Tensor:
    return cast(random.bernoulli(_key(random_state, stream, seed), p), to=dtype or elements.element_of(p))


@operator("Multinomial")
def multinomial(
    random_state: Tensor,
    logits: Tensor,
    *,
    dtype: int = TensorProto.INT32,
    sample_size: int = 1,
    seed: float | None = None,
    stream: int,
) -> Tensor:
    repeated = ops.broadcast_to(logits[:, None], (logits.shape[0], sample_size, logits.shape[1]))
    return cast(random.categorical(_key(random_state, stream, seed), repeated), to=dtype)


@operator("Dropout")
def inference_dropout(x: Tensor, *, ratio: float = 0.5, opset: int) -> tuple[Tensor, Tensor]:
    return x, ops.ones(x.shape, dtype=dtypes.bool_ if opset >= 10 else x.dtype)


@operator("Dropout", since=12)
def dropout(
    random_state: Tensor,
    x: Tensor,
    ratio: Tensor | None = None,
    training: Tensor | None = None,
    *,
    seed: int | None = None,
    stream: int,
) -> tuple[Tensor, Tensor]:
    if training is None or not training:
        return inference_dropout(x, opset=12)
    chance = ops.asarray(0.5) if ratio is None else 1 - widened(scalar(ratio))
    kept = random.bernoulli(_key(random_state, stream, seed), chance, x.shape)
    return ops.astype(ops.where(kept, x / chance, 0), x.dtype), kept
