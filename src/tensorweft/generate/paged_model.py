"""A network on a device, with its paged cache: the compiled steps, and the arrays that they take."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorweft import ops
from tensorweft.generate.blocks.batch import Batch
from tensorweft.generate.blocks.loader import Loader
from tensorweft.generate.blocks.network import Network
from tensorweft.generate.checkpoints import device_packing
from tensorweft.generate.engine import find_likeliest
from tensorweft.generate.functions import CompiledFunction
from tensorweft.gpu.device import Gpu
from tensorweft.gpu.forks import check_process
from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import HostArray
from tensorweft.graph.paging import LONGEST_SPAN, PAGE
from tensorweft.runtime import in_place, weights
from tensorweft.runtime.arrays import Array
from tensorweft.runtime.devices import Device, gpu_of
from tensorweft.runtime.steps import DEFERRED_RUN
from tensorweft.runtime.tracing import Axes
from tensorweft.tensor.core import Tensor

# Page tables come in a few widths, since the kernels are chosen for the width.
_NARROWEST_TABLE, _TABLE_GROWTH = 32, 8
_NO_TOKENS = np.zeros((1, 1), np.int32)


class Chunk(NamedTuple):
    """Neighbouring tokens of one sequence. The token `-1 - n` stands for row `n` of the last step's chosen ones."""

    tokens: list[int]
    start: int  # the position of the first
    length: int  # of the whole sequence
    pages: list[int]


def _describe_tokens(chunks: Sequence[Chunk]) -> HostArray:
    """For each token: itself, its position, its slot, the number of its chunk, and its sequence's length."""
    rows = [
        (token, position, PAGE * chunk.pages[position // PAGE] + position % PAGE, number, chunk.length)
        for number, chunk in enumerate(chunks)
        for position, token in enumerate(chunk.tokens, chunk.start)
    ]
    return np.array(rows, np.int32)


def _page_tables(chunks: Sequence[Chunk]) -> HostArray:
    needed, width = max(len(chunk.pages) for chunk in chunks), _NARROWEST_TABLE
    while width < needed:
        width *= _TABLE_GROWTH
    tables = np.zeros((len(chunks), width), np.int32)
    for table, chunk in zip(tables, chunks, strict=True):
        table[: len(chunk.pages)] = chunk.pages
    return tables


def _spans(chunks: Sequence[Chunk]) -> HostArray:
    spans, first = [], 0
    for count in (len(chunk.tokens) for chunk in chunks):
        spans += [(first + at, min(LONGEST_SPAN, count - at)) for at in range(0, count, LONGEST_SPAN)]
        first += count
    return np.array(spans, np.int32)


def _run_layers(
    network: Network,
    described: Tensor,
    tables: Tensor,
    last_tokens: Tensor,
    spans: Tensor | None,
    caches: Sequence[Tensor],
) -> tuple[Tensor, list[Tensor]]:
    tokens, positions, slots, sequences, lengths = ops.unstack(described, axis=1)
    tokens = ops.where(tokens < 0, ops.take(last_tokens[:, 0], -1 - tokens, mode="clip"), tokens)
    if spans is None:  # the same numbers, which attention then need not wait for
        sequences = ops.arange(tokens.shape[0], dtype=dtypes.int32)
    batch = Batch(positions, slots, sequences, lengths, tables, spans, list(caches))
    return network.hidden_states(tokens, batch), batch.caches


def _predict(network: Network, hidden_states: Tensor) -> list[Tensor]:
    logits = network.logits(hidden_states)
    return [logits, find_likeliest(logits, dtypes.int32)]


def _decode(network: Network, described: Tensor, tables: Tensor, last_tokens: Tensor, *caches: Tensor) -> list[Tensor]:
    hidden_states, written = _run_layers(network, described, tables, last_tokens, None, caches)
    return [*_predict(network, hidden_states), *written]


def _prefill(
    network: Network,
    described: Tensor,
    tables: Tensor,
    last_tokens: Tensor,
    spans: Tensor,
    wanted: Tensor,
    *caches: Tensor,
) -> list[Tensor]:
    hidden_states, written = _run_layers(network, described, tables, last_tokens, spans, caches)
    return [ops.take(hidden_states, wanted, axis=0, mode="clip"), *written]


class PagedModel:
    def __init__(self, network: Network, loader: Loader, device: Device) -> None:
        self.device, self.vocabulary, self.rotary_switch = device, loader.vocabulary, loader.rotary_switch
        self._gpu, self._weights, self._weight_bytes = gpu_of(device), loader.weights, loader.weight_bytes
        self._rows, self._dtype = loader.cache_rows, dtypes.float16 if loader.half else dtypes.float32
        self.page_bytes = PAGE * self._dtype.itemsize * sum(map(math.prod, self._rows))
        self._caches: list[Any] = [None] * len(self._rows)  # arrays, from `resize_cache` on
        self._uploaded: Sequence[Array] = ()

        def compiled(function: Callable[..., list[Tensor]], *axes: Axes) -> CompiledFunction:
            bound = functools.partial(function, network)
            return CompiledFunction(bound, axes, device, loader.digest, function.__name__, loader.weights.constants)

        tokens, last, caches = ("tokens", None), ("last", None), [("slots", *[None] * len(row)) for row in self._rows]
        self._decode = compiled(_decode, tokens, ("tokens", "pages"), last, *caches)
        # A prefill's output layer is compiled apart, or each pair of batch sizes would need a plan of all layers.
        self._prefill = compiled(_prefill, tokens, ("sequences", "pages"), last, ("spans", None), ("wanted",), *caches)
        self._predict = compiled(_predict, ("rows", None))

    def upload(self, progress: Callable[[int, int], object] | None) -> None:
        """Afterwards the model's files are not read again. `progress` gets the bytes that are done, and all."""
        done = 0

        def count(size: int) -> None:
            nonlocal done
            done += size
            if progress:
                progress(done, self._weight_bytes)

        gpu, constants = self._gpu, self._weights.constants
        if type(gpu) is not Gpu:
            for constant in constants:
                count(constant.keep().nbytes)
            return
        check_process()
        device_packing.start_shader(gpu, constants)
        for function in (self._prefill, self._predict):  # the first token's shaders compile while the weights upload
            function.preload()
        self._uploaded = device_packing.upload(gpu, constants, count)
        self._uploaded = weights.on_device(gpu, constants, count)  # which adds the others

    def resize_cache(self, pages: int) -> None:
        """One layer at a time, so that the whole cache is never there twice."""
        for number, row in enumerate(self._rows):
            self._caches[number] = in_place.resize(self._gpu, self._caches[number], (PAGE * pages, *row), self._dtype)

    def decode(self, chunks: Sequence[Chunk], last_tokens: Array | None) -> list[Array]:
        """The logits and the likeliest token after each of `chunks`, which have one token each."""
        inputs = _describe_tokens(chunks), _page_tables(chunks), _NO_TOKENS if last_tokens is None else last_tokens
        logits, likeliest, *self._caches[:] = self._decode(*inputs, *self._caches, context=DEFERRED_RUN)
        return [logits, likeliest]

    def prefill(self, chunks: Sequence[Chunk], last_tokens: Array | None, wanted: Sequence[int]) -> list[Array]:
        """The same for any chunks, after the `wanted` ones of all their tokens."""
        inputs = _describe_tokens(chunks), _page_tables(chunks), _NO_TOKENS if last_tokens is None else last_tokens
        hidden_states, *self._caches[:] = self._prefill(
            *inputs, _spans(chunks), np.array(wanted, np.int32), *self._caches
        )
        return self._predict(hidden_states)
