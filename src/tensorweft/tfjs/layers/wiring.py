"""Reads how the layers of a Sequential or functional model are connected, and runs them in that order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import chain, pairwise
from typing import Any, NamedTuple

from tensorweft.errors import ArgumentError, ModelError
from tensorweft.tfjs.calls import snake_case
from tensorweft.tfjs.files import Json
from tensorweft.tfjs.layers.registry import Layer, Signal
from tensorweft.tfjs.ports import Memory

MODELS = ("Sequential", "Model", "Functional")


class Use(NamedTuple):
    """One application of a layer."""

    layer: str
    number: int


class Result(NamedTuple):
    use: Use
    position: int


@dataclass
class Wiring:
    """How the layers of one model are connected."""

    specs: dict[str, Json]
    uses: dict[Use, list[Result]]
    inputs: list[Result]
    outputs: list[Result]

    def run(
        self, layers: Mapping[str, Layer], inputs: Mapping[Result, Signal], outputs: Sequence[Result], memory: Memory
    ) -> list[Signal]:
        done = {result.use: [signal] for result, signal in inputs.items()}
        earlier: dict[Use, list[Use]] = {}
        waiting = [result.use for result in outputs]
        while waiting:
            if (use := waiting.pop()) not in done and use not in earlier:
                if use not in self.uses:
                    raise ArgumentError(f"input {use.layer!r} is missing")
                earlier[use] = [result.use for result in self.uses[use]]
                waiting += earlier[use]

        def signal(result: Result) -> Signal:
            if type(result.position) is not int or result.position not in range(len(done[result.use])):
                raise ModelError(f"the layer {result.use.layer!r} has no result {result.position!r}")
            return done[result.use][result.position]

        for use in TopologicalSorter(earlier).static_order():
            if use not in done:
                if not self.uses[use]:
                    raise ModelError(f"the layer {use.layer!r} is used without an input")
                done[use] = layers[use.layer](list(map(signal, self.uses[use])), memory)
        return list(map(signal, outputs))


def layers_of(model: Json) -> list[Json]:
    """Keras up to 2.2.2 wrote a Sequential model as a bare list."""
    layers: list[Json] = model["config"] if isinstance(model["config"], list) else model["config"]["layers"]
    return layers


def config_of(spec: Json) -> dict[str, Any]:
    config = spec["config"] if isinstance(spec["config"], dict) else {}
    return {snake_case(key): value for key, value in config.items()}


def wiring_of(model: Json) -> Wiring:
    numbered = enumerate(layers_of(model))
    specs = {spec.get("name") or config_of(spec).get("name") or f"layer_{at}": spec for at, spec in numbered}
    if model["class_name"] == "Sequential":
        names = list(specs)
        has_input = specs[names[0]]["class_name"] == "InputLayer"
        results = [Result(Use(name, 0), 0) for name in ([] if has_input else [f"{names[0]}_input"]) + names]
        return Wiring(specs, {after.use: [before] for before, after in pairwise(results)}, results[:1], results[-1:])
    calls = {name: [_references(node) for node in spec.get("inbound_nodes") or ()] for name, spec in specs.items()}
    ends = [_references(model["config"][key]) for key in ("input_layers", "output_layers")]
    # Most writers number the uses of a nested model from 1.
    from_zero = {x.use.layer for results in chain(ends, *calls.values()) for x in results if x.use.number == 0}
    uses = {
        Use(name, number): inputs
        for name, nodes in calls.items()
        for number, inputs in enumerate(nodes, int(specs[name]["class_name"] in MODELS and name not in from_zero))
    }
    wiring = Wiring(specs, uses, *ends)
    for result in chain(wiring.outputs, *uses.values()):
        if result.use not in uses and result not in wiring.inputs:
            raise ModelError(f"the model refers to a result of the layer {result.use.layer!r}, which it does not have")
    TopologicalSorter({use: [x.use for x in inputs] for use, inputs in uses.items()}).prepare()  # refuses a cycle
    return wiring


def _references(item: Any) -> list[Result]:
    """Each `[layer, use, position, ...]` in nested lists and dicts."""
    if isinstance(item, list) and len(item) > 2 and isinstance(item[0], str):
        return [Result(Use(item[0], item[1]), item[2])]
    nested = item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return [result for inner in nested for result in _references(inner)]
