"""A layers model: its inputs and outputs, and its layers bound to their weights. Models may contain each other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from tensorweft.errors import ArgumentError, UnsupportedError
from tensorweft.graph import limits
from tensorweft.graph.node import Node
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs import elements
from tensorweft.tfjs.calls import Implementation
from tensorweft.tfjs.files import Json
from tensorweft.tfjs.layers.registry import LAYERS, Layer, Signal, Weights
from tensorweft.tfjs.layers.wiring import MODELS, Result, Wiring, config_of, layers_of, wiring_of
from tensorweft.tfjs.ports import Memory, Port

_PARTS = ("layer", "backward_layer", "cell", "cells")


def _declared_input(name: str, spec: Json) -> Port:
    while spec["class_name"] in MODELS and "batch_input_shape" not in config_of(spec):
        spec = layers_of(spec)[0]
    config = config_of(spec)
    shape, dtype = config.get("batch_input_shape") or config.get("batch_shape"), config.get("dtype")
    if not isinstance(dtype, str):
        dtype = "float32"
    elif dtype != "string":
        dtype = elements.nearest_name(np.dtype(dtype))
    # TF.js takes any batch size, whatever the file says.
    return Port(name, dtype, shape and (None, *shape[1:]))


def _parts(spec: Json) -> dict[str, list[Json]]:
    found = {key: part if isinstance(part, list) else [part] for key in _PARTS if (part := config_of(spec).get(key))}
    return {key: parts for key, parts in found.items() if all(isinstance(x, dict) and "class_name" in x for x in parts)}


def _kinds(spec: Json) -> Iterator[tuple[str, str]]:
    """The class and name of each layer in `spec`."""
    if spec["class_name"] not in (*MODELS, "InputLayer"):
        yield spec["class_name"], config_of(spec).get("name", "")
    for inner in _inside(spec):
        yield from _kinds(inner)


def _inside(spec: Json) -> list[Json]:
    return layers_of(spec) if spec["class_name"] in MODELS else list(chain(*_parts(spec).values()))


@dataclass(eq=False)
class _Nest:
    spec: Json

    def contents(self) -> tuple[int, list[_Nest]]:
        """A nested model counts once for each of its uses."""
        nests = [_Nest(inner) for inner in _inside(self.spec)]
        return 1, [nest for nest in nests for _ in nest.spec.get("inbound_nodes") or [None]]


def _function(kind: str) -> Implementation | None:
    """Keras writes a registered class as "package>Class"."""
    return LAYERS.get(kind) or LAYERS.get(kind.rpartition(">")[2])


def _bound(name: str, spec: Json, own: Weights, around: Weights) -> Layer:
    """Writers differ in whether a weight's name includes those of the wrappers and models around its layer."""
    kind, config = spec["class_name"], config_of(spec)
    if kind in MODELS:
        wiring = wiring_of(spec)
        return Layer(kind, name, partial(_nested, wiring, _layers(wiring, own or around, f"{name}/")), {}, own)
    parts: dict[str, list[Layer]] = {}
    for key, specs in _parts(spec).items():
        for at, inner in enumerate(specs):
            inner_name = config_of(inner).get("name", "")
            numbered = own.within(f"RNNCell_{at}") if key == "cells" else None
            weights = own.within(inner_name) or numbered or own or around.within(inner_name)
            parts.setdefault(key, []).append(_bound(f"{name}/{inner_name}", inner, weights, around))
    function = _function(kind)
    assert function is not None
    return Layer(kind, name, function, config, own, parts)


def _layers(wiring: Wiring, weights: Weights, path: str = "") -> dict[str, Layer]:
    specs = {name: spec for name, spec in wiring.specs.items() if spec["class_name"] != "InputLayer"}
    return {name: _bound(path + name, spec, weights.within(name), weights) for name, spec in specs.items()}


def _nested(
    wiring: Wiring, layers: Mapping[str, Layer], *inputs: Tensor, mask: Tensor | None, memory: Memory
) -> list[Signal]:
    signals = [Signal(x, None if at else mask) for at, x in enumerate(inputs)]
    return wiring.run(layers, dict(zip(wiring.inputs, signals, strict=True)), wiring.outputs, memory)


class LayersNetwork:
    output_keys: Sequence[str] | None = None

    def __init__(self, topology: Json) -> None:
        self._model = topology.get("model_config") or topology
        if self._model["class_name"] not in MODELS:
            raise UnsupportedError(f"a model must be Sequential or Functional, not {self._model['class_name']}")
        limits.check_structure(_Nest(self._model), _Nest.contents)
        self._wiring = wiring = wiring_of(self._model)
        self._layers: dict[str, Layer] = {}
        self._sources = {result.use.layer: result for result in wiring.inputs}
        self.inputs = [_declared_input(name, wiring.specs.get(name, self._model)) for name in self._sources]
        self.outputs = []
        self._named: dict[str, Result] = {}
        for at, result in enumerate(wiring.outputs):
            name = result.use.layer
            self.outputs.append(Port(f"{name}:{at}" if name in self._named else name))
            self._named[self.outputs[-1].name] = result

    def operators(self) -> list[str]:
        return [kind for kind, _ in _kinds(self._model)]

    def load(self, weights: Mapping[str, Node]) -> None:
        unknown = {kind: name for kind, name in _kinds(self._model) if _function(kind) is None}
        if listed := ", ".join(f"{kind} (layer {name!r})" for kind, name in unknown.items()):
            raise UnsupportedError(f"the model uses unknown layers: {listed}; tfjs.register_layer can define them")
        self._layers = _layers(self._wiring, Weights({name.removesuffix(":0"): x for name, x in weights.items()}))

    def input_named(self, name: str) -> Port:
        for port in self.inputs:
            if port.name == name:
                return port
        raise ArgumentError(f"the model has no input {name!r}, only {', '.join(repr(p.name) for p in self.inputs)}")

    def _result(self, name: str) -> Result:
        """TF.js names a layer's result "layer/layer"."""
        if name in self._named:
            return self._named[name]
        uses = [*self._wiring.uses, *(result.use for result in self._wiring.inputs)]
        found = [use for use in uses if use.layer == name] or [use for use in uses if name.startswith(f"{use.layer}/")]
        if not found:
            raise ArgumentError(f"the model has no layer {name!r}")
        return Result(found[0], 0)

    def evaluate(self, feeds: Mapping[str, Tensor], outputs: Sequence[str], memory: Memory) -> list[Tensor]:
        inputs = {self._sources[name]: Signal(x) for name, x in feeds.items()}
        wanted = [self._result(name) for name in outputs]
        return [x.tensor for x in self._wiring.run(self._layers, inputs, wanted, memory)]
