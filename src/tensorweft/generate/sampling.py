"""Chooses each sequence's next token on the device. Settings reach it as words, so new values compile nothing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorweft import ops
from tensorweft.errors import ArgumentError
from tensorweft.generate.engine import Step, find_likeliest
from tensorweft.generate.functions import CompiledFunction
from tensorweft.generate.requests import MOST_ALTERNATIVES, Generation, Settings, Token
from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import DType, HostArray
from tensorweft.graph.sym import MAX_SIZE, next_power_of_two
from tensorweft.ops import nn, random
from tensorweft.runtime.arrays import Array, DeviceArray, Reading, checks_of
from tensorweft.runtime.devices import Device
from tensorweft.runtime.tracing import Axes
from tensorweft.tensor.core import Tensor

_COLDEST = 1e-6  # below this, dividing by the temperature could overflow
_FEWEST_CANDIDATES = 64
# A sequence's settings are a row of words: these whole numbers, and then these float32 ones.
_WHOLE = ("seed_high", "seed_low", "position", "top_k")
_REAL = ("temperature", "top_p", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty")


class Choice(NamedTuple):
    """What any sequence of a step asks for. Each different one is compiled once."""

    masks: bool = False
    penalises: bool = False
    draws: bool = False
    candidates: int = 0  # how many of the likeliest tokens are sorted, for top_k and top_p
    alternatives: int | None = None  # how many are reported with the log-probabilities, if those are wanted


_GREEDY = Choice()


def needs_all_tokens(generation: Generation) -> bool:
    """Whether the host must have read its last token before the next one can be chosen."""
    return generation.settings.has_penalties or generation.settings.allowed_tokens is not None


def _draws(settings: Settings) -> bool:
    return settings.temperature >= _COLDEST and settings.top_k != 1


def _find_choice(all_settings: Sequence[Settings], vocabulary: int) -> Choice:
    drawing = list(filter(_draws, all_settings))
    sorted_counts = [one.top_k or vocabulary for one in drawing if 0 < one.top_k < vocabulary or one.top_p < 1]
    logprobs = [one.logprobs for one in all_settings if one.logprobs is not None]
    return Choice(
        any(one.allowed_tokens for one in all_settings),
        any(one.has_penalties for one in all_settings),
        bool(drawing),
        min(next_power_of_two(max(*sorted_counts, _FEWEST_CANDIDATES)), vocabulary) if sorted_counts else 0,
        min(MOST_ALTERNATIVES, vocabulary) * any(logprobs) if logprobs else None,
    )


def _penalise(scores: Tensor, history: Tensor, settings: dict[str, Tensor]) -> Tensor:
    """In the `history`, generated tokens count on from the vocabulary's size, and the filling lies beyond those."""
    rows, vocabulary = scores.shape
    places = (ops.arange(rows, dtype=dtypes.int32)[:, None], history)
    blank, ones = (
        ops.full(shape, fill, dtype=dtypes.int32) for shape, fill in (((rows, 2 * vocabulary), 0), (history.shape, 1))
    )
    counts = ops.astype(ops.scatter(blank, places, ones, combine="add", mode="zero"), dtypes.float32)
    in_prompt, generated, factor = counts[:, :vocabulary], counts[:, vocabulary:], settings["repetition_penalty"]
    scores = ops.where(in_prompt + generated > 0, ops.where(scores < 0, scores * factor, scores / factor), scores)
    return scores - generated * settings["frequency_penalty"] - ops.minimum(generated, 1) * settings["presence_penalty"]


def _is_among_likeliest(scores: Tensor, candidates: int, settings: dict[str, Tensor]) -> Tensor:
    """For top_k and top_p. Of equal scores, the earlier token counts as the likelier."""
    top_k, top_p = ops.astype(settings["top_k"], dtypes.int32), settings["top_p"]
    best, tokens = ops.top_k(scores, candidates)
    in_top_k = ops.arange(candidates, dtype=dtypes.int32) < top_k
    shares = nn.softmax(ops.where(in_top_k, best, -math.inf))
    before = ops.cumulative_sum(shares, axis=1, include_initial=True)[:, :-1]
    kept = ops.sum(in_top_k & ((before < top_p) | (top_p == 1)), axis=1, keepdims=True, dtype=dtypes.int32)
    lowest, last = (ops.take_along_axis(x, kept - 1, mode="clip") for x in (best, ops.astype(tokens, dtypes.int32)))
    is_kept = (scores > lowest) | ((scores == lowest) & (ops.arange(scores.shape[1], dtype=dtypes.int32) <= last))
    return is_kept | ((top_k >= scores.shape[1]) & (top_p == 1))


def _add_noise(scores: Tensor, candidates: int, settings: dict[str, Tensor]) -> Tensor:
    """The largest of these is a draw from the softmax. A token's noise depends on nothing that shares the batch."""
    is_drawn = settings["temperature"] > 0
    scores = scores / ops.where(is_drawn, settings["temperature"], 1)
    is_kept = scores - ops.max(scores, axis=1, keepdims=True) >= ops.log(settings["min_p"])
    if candidates:
        is_kept = is_kept & _is_among_likeliest(scores, candidates, settings)
    noise = random.gumbel_rows(settings["seed_high"], settings["seed_low"], settings["position"], scores.shape[1])
    return ops.where(is_kept, scores + ops.where(is_drawn, noise, 0), -math.inf)


def choose_tokens(choice: Choice, dtype: DType, logits: Tensor, words: Tensor, *others: Tensor) -> list[Tensor]:
    """The tokens `[rows, 1]`; then, if wanted, their log-probabilities; then the alternatives' and their ids.

    `others` are the masks and the histories, as far as the `choice` needs them.
    """
    columns = [words[:, at : at + 1] for at in range(len(_WHOLE + _REAL))]
    reals = [ops.bitcast(column, dtypes.float32) for column in columns[len(_WHOLE) :]]
    settings = dict(zip(_WHOLE + _REAL, columns[: len(_WHOLE)] + reals, strict=True))
    scores = logits = ops.astype(logits, dtypes.float32)
    if choice.penalises:
        scores = _penalise(scores, others[-1], settings)
    if choice.masks:
        tokens = ops.arange(scores.shape[1], dtype=dtypes.uint32)
        scores = ops.where(
            ops.take(others[0], tokens >> 5, axis=1, mode="clip") >> (tokens & 31) & 1 == 1, scores, -math.inf
        )
    results = [find_likeliest(_add_noise(scores, choice.candidates, settings) if choice.draws else scores, dtype)]
    if choice.alternatives is not None:
        logprobs = nn.log_softmax(logits)
        results.append(ops.take_along_axis(logprobs, results[0], mode="clip"))
        results += ops.top_k(logprobs, choice.alternatives) if choice.alternatives else ()
    return results


def _settings_words(generations: Sequence[Generation], vocabulary: int) -> HostArray:
    whole, real = [], []
    for generation in generations:
        settings, draws = generation.settings, _draws(generation.settings)
        top_k = min(settings.top_k or vocabulary, vocabulary) if draws else vocabulary
        whole.append([*divmod(generation.seed, 2**32), generation.length, top_k])
        drawing = [settings.temperature, settings.top_p, settings.min_p] if draws else [0, 1, 0]
        real.append([*drawing, settings.repetition_penalty, settings.presence_penalty, settings.frequency_penalty])
    return np.concatenate([np.array(whole, np.uint32), np.array(real, np.float32).view(np.uint32)], axis=1)


def _histories(generations: Sequence[Generation], vocabulary: int) -> HostArray:
    longest = max(len(one.tokens) for one in generations if one.settings.has_penalties)
    histories = np.full((len(generations), next_power_of_two(longest)), MAX_SIZE, np.int32)
    for history, generation in zip(histories, generations, strict=True):
        if generation.settings.has_penalties:
            history[: len(generation.tokens)] = generation.tokens
            history[generation.prompt_length : len(generation.tokens)] += vocabulary
    return histories


def _masks(generations: Sequence[Generation], vocabulary: int) -> HostArray:
    """A fault in one caller's function ends only that caller's generation."""
    masks = np.full((len(generations), -(-vocabulary // 32)), 0xFFFFFFFF, np.uint32)
    for mask, generation in zip(masks, generations, strict=True):
        if generation.settings.allowed_tokens and not generation.finish_reason:
            try:
                allowed = generation.settings.allowed_tokens(generation.tokens[generation.prompt_length :])
                mask[:] = mask if allowed is None else _as_bits(np.asarray(allowed), vocabulary)
            except Exception as error:
                generation.fail(error)
    return masks


def _as_bits(allowed: HostArray, vocabulary: int) -> HostArray:
    """Tokens past the end of `allowed` are not."""
    if allowed.dtype in (np.int32, np.uint32):
        allowed = np.unpackbits(np.ascontiguousarray(allowed).view(np.uint8), bitorder="little").view(bool)
    if allowed.dtype != bool or not allowed.ravel()[:vocabulary].any():
        raise ArgumentError("allowed_tokens must give bools, or bits in 32-bit words, and allow at least one token")
    flags = allowed.ravel()[:vocabulary]
    return np.packbits(np.pad(flags, (0, -vocabulary % 32 + vocabulary - flags.size)), bitorder="little").view(
        np.uint32
    )


class ChosenTokens:
    """The results of `choose_tokens`, on their way to the host."""

    def __init__(self, results: Sequence[Array], logprobs: Sequence[int | None]) -> None:
        self.on_device, self._logprobs = results[0], logprobs
        arrays = [array for array in results if isinstance(array, DeviceArray)]
        self._results, self._reading = results, Reading(arrays[0].gpu, arrays, checks_of(arrays)) if arrays else None

    def read(self) -> list[Token]:
        ids, *details = (
            np.asarray(array).tolist() for array in (self._reading.finish() if self._reading else self._results)
        )
        tokens = []
        for row, count in enumerate(self._logprobs):
            alternatives = tuple(zip(details[2][row][:count], details[1][row], strict=False)) if count else ()
            tokens.append(Token(ids[row][0], None if count is None else details[0][row][0], alternatives))
        return tokens


class Sampler:
    def __init__(self, device: Device, token_dtype: DType) -> None:
        self._device, self._dtype = device, token_dtype
        self._functions: dict[Choice, Callable[..., list[Array]]] = {}
        self._last_settings: list[Settings] = []
        self._last_choice = _GREEDY

    def choose(self, step: Step) -> ChosenTokens:
        generations, vocabulary = step.choosing, step.logits.shape[1]
        all_settings = [generation.settings for generation in generations]
        if all_settings != self._last_settings:  # a step mostly has the sequences of the one before
            self._last_choice, self._last_settings = _find_choice(all_settings, vocabulary), all_settings
        choice, results = self._last_choice, [step.likeliest]
        if choice != _GREEDY:
            others = [
                make(generations, vocabulary)
                for make, is_needed in ((_masks, choice.masks), (_histories, choice.penalises))
                if is_needed
            ]
            function = self._functions.get(choice) or self._functions.setdefault(choice, self._compile(choice))
            results = function(step.logits, _settings_words(generations, vocabulary), *others)
        return ChosenTokens(results, [settings.logprobs for settings in all_settings])

    def _compile(self, choice: Choice) -> Callable[..., list[Array]]:
        axes: list[Axes] = [["rows", None]] * (2 + choice.masks)
        axes += [["rows", "length"]] * choice.penalises
        function = functools.partial(choose_tokens, choice, self._dtype)
        return CompiledFunction(function, axes, self._device, "sampler", repr((choice, self._dtype)))
