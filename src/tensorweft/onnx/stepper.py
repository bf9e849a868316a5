"""The inner loop of text generation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensorweft.onnx.session import Finish, InferenceSession
from tensorweft.runtime.arrays import Array, leaf
from tensorweft.runtime.devices import using
from tensorweft.tensor.core import Tensor


class Stepper:
    """Runs a model again and again on its own results, without the checks and the Tensors of `run_on_device`.

    `carried` maps inputs to the outputs that fill them in the next step. A step's result is `finish` of the output
    `result` and a vector. Every input must be a tensor, and later feeds must be like those given here.
    """

    def __init__(
        self,
        session: InferenceSession,
        feeds: Mapping[str, Any],
        carried: Mapping[str, str],
        result: str,
        finish: Finish,
    ) -> None:
        self._session = session
        with using(session._device):
            outputs = (result, *carried.values())
            self._function, self._arrays, names = session._prepared(outputs, feeds, bool(session._caches), finish)
        self._places = {name: at for at, name in enumerate(names)}
        self._carried = [(self._places[name], session._caches.get(output)) for name, output in carried.items()]

    def step(self, feeds: Mapping[str, Array], vector: Array) -> Array:
        for name, feed in feeds.items():
            self._arrays[self._places[name]] = feed
        with using(self._session._device):
            result, *carried = self._function([*self._arrays, vector, *self._session._random_state()]).arrays
        for (at, _), array in zip(self._carried, carried, strict=True):
            self._arrays[at] = array
        return result

    def carried(self) -> list[Tensor]:
        """As `run_on_device` would have given them."""
        return [
            cache.delivered(self._arrays[at]) if cache else Tensor(leaf(self._arrays[at]))
            for at, cache in self._carried
        ]
