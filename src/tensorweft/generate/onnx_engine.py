"""Generates with an ONNX decoder. Each sequence has a cache of its own that grows, and they take turns."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tensorweft.errors import UnsupportedError
from tensorweft.generate.engine import CHUNK, Engine, Step, find_likeliest
from tensorweft.generate.requests import Generation
from tensorweft.graph.dtypes import DType, HostArray
from tensorweft.models.interface import Adapter, ModelFunction
from tensorweft.models.runner import ModelRunner
from tensorweft.models.values import Value
from tensorweft.onnx.descriptions import ValueInfo
from tensorweft.onnx.session import InferenceSession, device_runner_of
from tensorweft.runtime.arrays import Array
from tensorweft.runtime.steps import DEFERRED_RUN
from tensorweft.tensor.core import Tensor

_LOGITS, _LIKELIEST = "logits", "\0likeliest"
_MOST_SEQUENCES = 16  # that have a cache at one time
_DTYPES = {"float": np.float32, "float16": np.float16, "int64": np.int64, "int32": np.int32, "bool": np.bool_}
# What a model may take beside its tokens and its cache, from how many tokens are cached and how many are new.
_FEEDS: dict[str, Callable[[int, int], Any]] = {
    "attention_mask": lambda held, count: np.ones((1, held + count), np.int64),
    "position_ids": lambda held, count: np.arange(held, held + count)[None],
    "num_logits_to_keep": lambda held, count: np.array(1),
    "use_cache_branch": lambda held, count: np.array([held > 0]),
}
_KEYS_OR_VALUES = re.compile(r"(key|value)s?([._]\d+)?$")


class _Predicting(Adapter):
    """A decoder that gives only the logits after its last token, and the likeliest token too."""

    def __init__(self, decoder: ModelFunction, token_dtype: DType) -> None:
        super().__init__(decoder, "predicting")
        self._token_dtype = token_dtype

    def __call__(self, feeds: Mapping[str, Value], outputs: Sequence[str]) -> dict[str, Value]:
        results = self.inner(feeds, [name for name in outputs if name != _LIKELIEST])
        logits = cast(Tensor, results[_LOGITS])[:1, -1]
        return results | {_LOGITS: logits, _LIKELIEST: find_likeliest(logits, self._token_dtype)}


class _Stepper:
    """Runs a `_Predicting` model step by step, without the checks and the Tensors of `run_on_device`.

    `carried` maps inputs to the outputs that fill them in the next step. Later feeds must be like those given here.
    """

    def __init__(self, runner: ModelRunner, feeds: Mapping[str, Any], carried: Mapping[str, str], held: int) -> None:
        self.held = held  # how many tokens the cache has taken in
        self._runner, self._carried_outputs, accepted = runner, list(carried.values()), runner.model.accept(feeds)
        self._function, self._arrays = runner.prepare(accepted, (_LOGITS, _LIKELIEST, *self._carried_outputs))
        self._places = {runner.model.input_port(name).name: at for at, name in enumerate(accepted)}
        self._carried_places = [self._places[name] for name in carried]

    def step(self, feeds: Mapping[str, Array]) -> tuple[Array, Array]:
        """Returns the logits and the likeliest token. `feeds` has the inputs that are not carried."""
        for name, feed in feeds.items():
            self._arrays[self._places[name]] = feed
        inputs = self._arrays + self._runner.draw_random_state()
        logits, likeliest, *carried = self._function(inputs, context=DEFERRED_RUN).arrays
        for at, array in zip(self._carried_places, carried, strict=True):
            self._arrays[at] = array
        self.held += 1
        return logits, likeliest

    def carried(self) -> list[Tensor]:
        """As `run_on_device` would have given them."""
        arrays = map(self._arrays.__getitem__, self._carried_places)
        return list(map(self._runner.model.to_tensor, self._carried_outputs, arrays))


def _has_fixed_size(past: ValueInfo) -> bool:
    """Whether it is a state, such as a convolution's, and not a cache whose last axis but one grows."""
    is_fixed = len(past.shape) >= 2 and all(isinstance(size, int) for size in past.shape[1:])
    if is_fixed and not _KEYS_OR_VALUES.search(past.name):
        return True
    if len(past.shape) < 2 or isinstance(past.shape[-2], int):
        raise UnsupportedError(
            f"generation needs a cache whose last axis but one can grow, not one of shape {past.shape}"
        )
    return False


def _first_shape(past: ValueInfo) -> list[int]:
    shape = [size if isinstance(size, int) else 1 for size in past.shape]
    return shape if _has_fixed_size(past) else [*shape[:-2], 0, shape[-1]]


class OnnxEngine(Engine):
    def __init__(self, session: InferenceSession) -> None:
        inputs = {value.name: value for value in session.get_inputs()}
        outputs = [value.name for value in session.get_outputs()]
        self._pasts = [name for name in inputs if name.startswith("past")]
        self._presents = [name for name in outputs if name.startswith("present")]
        if "input_ids" not in inputs or _LOGITS not in outputs or not 0 < len(self._pasts) == len(self._presents):
            raise UnsupportedError("a decoder must map input_ids and past keys and values to logits and present ones")
        self._dtypes = {name: _DTYPES.get(value.type.removeprefix("tensor(")[:-1]) for name, value in inputs.items()}
        known = {"input_ids", *_FEEDS, *self._pasts}
        if unknown := [name for name in inputs if name not in known or self._dtypes[name] is None]:
            raise UnsupportedError(f"generation cannot feed the model's input {unknown[0]!r}")
        self._others = [name for name in inputs if name in _FEEDS]
        self._first_pasts = [np.zeros(_first_shape(inputs[name]), self._dtypes[name]) for name in self._pasts]
        self._has_states = any(_has_fixed_size(inputs[name]) for name in self._pasts)
        self._session, base = session, device_runner_of(session)
        self.device, self.token_dtype = base.device, np.dtype(self._dtypes["input_ids"])
        self._runner = ModelRunner(_Predicting(base.model, self.token_dtype), base.device, base.options)
        self.reset()

    def reset(self) -> None:
        self._steppers: dict[Generation, _Stepper] = {}  # the one whose turn is next comes first
        self._last: tuple[list[int], _Stepper | None] = [], None  # the latest finished sequence
        self.batch = ()

    def release(self, generation: Generation) -> None:
        if stepper := self._steppers.pop(generation, None):
            self._last = generation.tokens[: stepper.held], stepper

    def start_step(self, generations: Sequence[Generation], last_tokens: Array | None) -> Step:
        running = generations[:_MOST_SEQUENCES]
        waiting = (generation for generation in running if generation not in self._steppers)
        generation = next(
            itertools.chain(waiting, (generation for generation in self._steppers if generation in running))
        )
        self.batch = [generation]
        token = (
            self._ids(generation.tokens[-1:]) if generation.awaited_row is None or last_tokens is None else last_tokens
        )
        stepper = self._steppers.pop(generation) if generation in self._steppers else self._start(generation)
        self._steppers[generation] = stepper
        return Step([generation], *stepper.step(self._feeds(token, stepper.held)))

    def compute_logits(self, tokens: list[int]) -> HostArray:
        past: Sequence[Any] = self._first_pasts
        parts = []
        for start in range(0, len(tokens), CHUNK):
            feeds = self._feeds(self._ids(tokens[start : start + CHUNK]), start)
            if "num_logits_to_keep" in feeds:
                feeds["num_logits_to_keep"] *= feeds["input_ids"].size
            feeds |= dict(zip(self._pasts, past, strict=True))
            logits, *past = self._session.run_on_device([_LOGITS, *self._presents], feeds)
            parts.append(np.asarray(logits)[0].astype(np.float32))
        return np.concatenate(parts)

    def _start(self, generation: Generation) -> _Stepper:
        """Takes in all tokens but the last. No logits are asked for, so the largest matrix is left out."""
        tokens = generation.tokens[:-1]
        past, held = self._reuse_last_cache(tokens)
        if generation.cached_tokens is None:
            generation.cached_tokens = held
        for start in range(held, len(tokens), CHUNK):
            feeds = self._feeds(self._ids(tokens[start : start + CHUNK]), start)
            past = self._session.run_on_device(self._presents, feeds | dict(zip(self._pasts, past, strict=True)))
        feeds = self._feeds(self._ids(generation.tokens[-1:]), len(tokens)) | dict(zip(self._pasts, past, strict=True))
        return _Stepper(self._runner, feeds, dict(zip(self._pasts, self._presents, strict=True)), len(tokens))

    def _reuse_last_cache(self, tokens: list[int]) -> tuple[Sequence[Any], int]:
        """A cache for a start of `tokens`, and that start's length. A state of fixed size cannot be cut back."""
        (known, stepper), self._last = self._last, ([], None)
        held = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, known, tokens)))
        if not (stepper and held) or (self._has_states and held != stepper.held):
            return self._first_pasts, 0
        return [cache if held == stepper.held else cache[..., :held, :] for cache in stepper.carried()], held

    def _ids(self, tokens: list[int]) -> Array:
        return np.array([tokens], self.token_dtype)

    def _feeds(self, ids: Array, held: int) -> dict[str, Any]:
        feeds = {name: _FEEDS[name](held, ids.shape[1]).astype(self._dtypes[name], copy=False) for name in self._others}
        return {"input_ids": ids, **feeds}
