"""Chooses the next token on the device."""

from __future__ import annotations

import functools
import math
import secrets

import numpy as np

from tensorweft import ops
from tensorweft.errors import ArgumentError
from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import DType
from tensorweft.graph.node import Node
from tensorweft.ops import nn, random
from tensorweft.runtime.arrays import Array
from tensorweft.runtime.function import Function
from tensorweft.tensor.core import Tensor, node_of

_COLDEST = 1e-6  # below this, dividing by the temperature could overflow


def _drawn(logits: Tensor, key: Tensor, temperature: Tensor, top_k: int, top_p: Tensor | None) -> Tensor:
    scores = ops.astype(logits, dtypes.float32) / temperature
    if not top_k and top_p is None:
        return random.categorical(key, scores)
    scores, tokens = ops.top_k(scores, min(top_k or scores.size, scores.size))
    if top_p is not None:
        shares = nn.softmax(scores)
        scores = ops.where(ops.cumulative_sum(shares, include_initial=True)[:-1] < top_p, scores, -math.inf)
    return ops.take(tokens, ops.reshape(random.categorical(key, scores), 1), mode="clip")


@functools.lru_cache(maxsize=16)
def _function(dtype: DType, greedy: bool, top_k: int, has_top_p: bool) -> Function[None]:
    def build(inputs: list[Node]) -> tuple[list[Node], None]:
        logits = ops.reshape(Tensor(inputs[0]), -1)
        if greedy:
            token = ops.argmax(logits)
        else:
            words = Tensor(inputs[1])
            temperature, top_p = ops.unstack(ops.bitcast(words[3:], dtypes.float32))
            token = _drawn(
                logits, random.fold_in(words[:2], words[2]), temperature, top_k, top_p if has_top_p else None
            )
        return [node_of(ops.astype(ops.reshape(token, (1, 1)), dtype))], None

    return Function(build, [[None] * 3, [None]])


class Sampler:
    """Maps the logits of one position to a token of shape `[1, 1]`. New settings other than `top_k` compile nothing."""

    def __init__(self, dtype: DType, temperature: float, top_k: int, top_p: float, seed: int | None) -> None:
        if not 0 <= temperature < math.inf or top_k < 0 or not 0 < top_p <= 1:
            raise ArgumentError(
                f"sampling needs temperature >= 0, top_k >= 0 and 0 < top_p <= 1, not {temperature}, {top_k}, {top_p}"
            )
        self._greedy = temperature < _COLDEST or top_k == 1
        self._function = _function(dtype, True, 0, False) if self._greedy else _function(dtype, False, top_k, top_p < 1)
        seed = secrets.randbits(64) if seed is None else seed % 2**64
        settings = np.array([temperature, top_p], np.float32).view(np.uint32)
        self._words = np.array([*divmod(seed, 2**32), 0, *settings], np.uint32)

    def __call__(self, logits: Array) -> Array:
        self._words[2] += 1
        return self._function([logits] if self._greedy else [logits, self._words]).arrays[0]
