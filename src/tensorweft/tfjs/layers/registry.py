"""The table of layers, and a layer bound to its configuration and weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorweft.errors import ArgumentError, ModelError
from tensorweft.graph.node import Node
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.calls import Implementation, Table, blaming, call
from tensorweft.tfjs.files import tensor_of
from tensorweft.tfjs.ports import Memory

LAYERS = Table()
layer = LAYERS.define


def register_layer(class_name: str) -> Callable[[Implementation], Implementation]:
    """A decorator that makes a function the meaning of a custom layer, in models that are loaded afterwards.

    The function's positional arguments are the layer's input Tensors, and it returns a Tensor or a list of
    them. Its other parameters are filled by name: any key of the layer's configuration, in snake case;
    `config`, the whole of it; `weights`, a mapping from names such as "kernel" to Tensors; and `mask`.
    """
    if not isinstance(class_name, str):
        raise ArgumentError('register_layer needs the name of the class, as in @register_layer("Scale")')
    return layer(class_name)


class _MissingWeight(ModelError, KeyError):
    __str__ = ModelError.__str__


class Weights(Mapping[str, Tensor]):
    """The weights under some path. A key may leave out the front of a weight's name, such as a cell's."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __getitem__(self, key: str) -> Tensor:
        matches = [name for name in self._nodes if f"/{name}".endswith(f"/{key}")]
        if not matches:
            raise _MissingWeight(f"the model's weights lack this layer's {key!r}")
        return tensor_of(self._nodes[min(matches, key=len)])

    def within(self, scope: str) -> Weights:
        """Those whose names start with `scope`, or failing that have it further in."""
        found = {name.removeprefix(f"{scope}/"): x for name, x in self._nodes.items() if name.startswith(f"{scope}/")}
        inner = ((name.partition(f"/{scope}/")[2], x) for name, x in self._nodes.items())
        return Weights(found or {name: x for name, x in inner if name})

    def containing(self, text: str) -> Weights:
        return Weights({name: node for name, node in self._nodes.items() if text in name})


@dataclass
class Signal:
    """A layer's result. The mask, `[batch, time]`, is false at the steps that recurrent layers pass over."""

    tensor: Tensor
    mask: Tensor | None = None


@dataclass
class Layer:
    kind: str
    name: str
    function: Implementation
    config: dict[str, Any]
    weights: Weights
    # A wrapper's layers or a recurrent layer's cells, by their key in the configuration.
    parts: dict[str, list[Layer]] = field(default_factory=dict)

    def __call__(self, inputs: Sequence[Signal], memory: Memory) -> list[Signal]:
        mask = inputs[0].mask
        extras = {"config": self.config, "weights": self.weights, "mask": mask, "memory": memory, "this": self}
        settings = {"input_masks": [signal.mask for signal in inputs]} | self.config | extras
        with blaming(f"{self.kind} {self.name!r}", ModelError):
            results = call(self.function, [signal.tensor for signal in inputs], settings)
            return [x if isinstance(x, Signal) else Signal(x, passed_on(mask, x)) for x in results]


def passed_on(mask: Tensor | None, result: Tensor) -> Tensor | None:
    """A mask lasts for as long as the steps that it describes."""
    return mask if mask is not None and result.ndim > mask.ndim and result.shape[: mask.ndim] == mask.shape else None
