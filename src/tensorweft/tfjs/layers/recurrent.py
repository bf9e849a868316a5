"""Recurrent layers. The input's share of every gate is one product over all steps; only the rest is a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tensorweft import ops
from tensorweft.errors import ArgumentError, ShapeError, UnsupportedError
from tensorweft.graph.sym import Dim
from tensorweft.ops import nn
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.calls import named
from tensorweft.tfjs.kernels.geometry import channels_last, in_format
from tensorweft.tfjs.layers import spatial
from tensorweft.tfjs.layers.core import activated, biased
from tensorweft.tfjs.layers.registry import Layer, Signal, Weights, layer
from tensorweft.tfjs.ports import Memory
from tensorweft.transforms.recurrence import recur

States = Sequence[Tensor]


class Cell(NamedTuple):
    project: Callable[[Tensor], Tensor]  # inputs to their share of the gates
    step: Callable[[Tensor, States], States]  # the first state is the output
    units: list[Dim]  # of each state


def _gates(x: Tensor, count: int) -> tuple[Tensor, ...]:
    return ops.unstack(x.reshape(*x.shape[:-1], count, x.shape[-1] // count), axis=-2)


def _projection(weights: Weights, use_bias: bool) -> Callable[[Tensor], Tensor]:
    return lambda x: biased(x @ weights["kernel"], weights, use_bias)


def _simple_cell(*, weights: Weights, units: int, use_bias: bool = True, activation: str = "tanh") -> Cell:
    def step(gates: Tensor, states: States) -> States:
        return [activated(gates + states[0] @ weights["recurrent_kernel"], activation)]

    return Cell(_projection(weights, use_bias), step, [units])


def _gru_cell(
    *,
    weights: Weights,
    units: int,
    use_bias: bool = True,
    activation: str = "tanh",
    recurrent_activation: str = "hard_sigmoid",
    reset_after: bool = False,
) -> Cell:
    """With `reset_after` the reset gate scales the recurrent product, which has a bias of its own."""

    def bias(row: int) -> Tensor | int:
        return 0 if not use_bias else weights["bias"][row] if reset_after else weights["bias"]

    def step(gates: Tensor, states: States) -> States:
        [before], kernel = states, weights["recurrent_kernel"]
        shares = before @ kernel + bias(1) if reset_after else before @ kernel[:, : 2 * units]
        update, reset = _gates(activated(gates[:, : 2 * units] + shares[:, : 2 * units], recurrent_activation), 2)
        recalled = reset * shares[:, 2 * units :] if reset_after else (reset * before) @ kernel[:, 2 * units :]
        return [update * before + (1 - update) * activated(gates[:, 2 * units :] + recalled, activation)]

    return Cell(lambda x: x @ weights["kernel"] + bias(0), step, [units])


def _lstm_states(gates: Tensor, carry: Tensor, activation: str, recurrent_activation: str) -> States:
    admit, keep, new, show = _gates(gates, 4)
    admit, keep, show = (activated(gate, recurrent_activation) for gate in (admit, keep, show))
    carry = keep * carry + admit * activated(new, activation)
    return [show * activated(carry, activation), carry]


def _lstm_cell(
    *,
    weights: Weights,
    units: int,
    use_bias: bool = True,
    activation: str = "tanh",
    recurrent_activation: str = "hard_sigmoid",
) -> Cell:
    def step(gates: Tensor, states: States) -> States:
        return _lstm_states(
            gates + states[0] @ weights["recurrent_kernel"], states[1], activation, recurrent_activation
        )

    return Cell(_projection(weights, use_bias), step, [units] * 2)


def _conv_lstm_cell(
    *,
    weights: Weights,
    config: dict[str, Any],
    filters: int,
    activation: str = "tanh",
    recurrent_activation: str = "hard_sigmoid",
) -> Cell:
    def step(gates: Tensor, states: States) -> States:
        recalled = nn.conv(states[0], weights["recurrent_kernel"], padding="same")
        return _lstm_states(gates + recalled, states[1], activation, recurrent_activation)

    return Cell(partial(spatial.conv, weights=weights, **named(spatial.conv, config)), step, [filters] * 2)


def _stacked(cells: Sequence[Cell]) -> Cell:
    """The states are listed from the last cell to the first."""

    def step(gates: Tensor, states: States) -> States:
        remaining = list(states)
        after: list[Tensor] = []
        for cell in cells:
            remaining, own = remaining[: -len(cell.units)], remaining[-len(cell.units) :]
            after[:0] = cell.step(cell.project(after[0]) if after else gates, own)
        return after

    return Cell(cells[0].project, step, [units for cell in reversed(cells) for units in cell.units])


_CELLS: dict[str, Callable[..., Cell]] = {
    "SimpleRNN": _simple_cell,
    "GRU": _gru_cell,
    "LSTM": _lstm_cell,
    "ConvLSTM2D": _conv_lstm_cell,
}


def _cell(source: Layer) -> Cell:
    if source.kind in ("RNN", "ConvRNN2D"):
        return _cell(source.parts["cell"][0])
    if source.kind == "StackedRNNCells":
        return _stacked([_cell(part) for part in source.parts["cells"]])
    make = _CELLS.get(source.kind.removesuffix("Cell"))
    if make is None:
        raise UnsupportedError(f"{source.kind} is not a supported recurrent cell")
    return make(**named(make, source.config | {"weights": source.weights, "config": source.config}))


@layer("RNN", "ConvRNN2D", *_CELLS)
def recurrent(
    x: Tensor,
    *initial: Tensor,
    this: Layer,
    mask: Tensor | None,
    memory: Memory,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    data_format: str | None = None,
) -> list[Signal]:
    """A masked step repeats the one before it."""
    if x.ndim < 3 or x.shape[1] == 0:
        raise ShapeError(f"the input must be [batch, time, ...] with at least one step, not {x.shape}")
    cell, (batch, length), data_format = _cell(this), x.shape[:2], data_format or "channels_last"
    steps = ops.moveaxis(x, 1, 0).reshape(length * batch, *x.shape[2:])
    gates = cell.project(channels_last(steps, data_format))
    gates = gates.reshape(length, batch, *gates.shape[1:])
    active = None if mask is None else mask.T.reshape(length, batch, *[1] * (gates.ndim - 2))
    if go_backwards:
        gates, active = gates[::-1], None if active is None else active[::-1]

    keys = [(this.name, at) for at in range(len(cell.units))]
    zeros = [ops.zeros((*gates.shape[1:-1], units)) for units in cell.units]
    states = [channels_last(state, data_format) for state in initial] or list(map(memory.get, keys, zeros))
    if [state.shape for state in states] != [zero.shape for zero in zeros]:
        raise ShapeError(f"the states must be {[zero.shape for zero in zeros]}, not {[x.shape for x in states]}")
    outputs, final = recur(lambda gates, states, _: cell.step(gates, states), gates, active, states)
    if stateful:
        memory.update(zip(keys, final, strict=True))

    results = [Signal(in_format(state, data_format)) for state in (final[0], *(final if return_state else ()))]
    if return_sequences:
        shown = in_format(outputs.reshape(length * batch, *outputs.shape[2:]), data_format)
        results[0] = Signal(ops.moveaxis(shown.reshape(length, batch, *shown.shape[1:]), 0, 1), mask)
    return results


@layer("StackedRNNCells", *(f"{kind}Cell" for kind in _CELLS))
def bare_cell(*_: Tensor) -> Tensor:
    raise UnsupportedError("a cell must be inside an RNN layer")


_MERGES: dict[str | None, Callable[[Tensor, Tensor], list[Tensor]]] = {
    "concat": lambda a, b: [ops.concat([a, b], axis=-1)],
    "sum": lambda a, b: [a + b],
    "ave": lambda a, b: [(a + b) / 2],
    "mul": lambda a, b: [a * b],
    None: lambda a, b: [a, b],
}


@layer("Bidirectional")
def bidirectional(
    x: Tensor, *initial: Tensor, this: Layer, mask: Tensor | None, memory: Memory, merge_mode: str | None = "concat"
) -> list[Tensor | Signal]:
    if merge_mode not in _MERGES:
        raise ArgumentError(f"unknown merge mode {merge_mode!r}")
    [forward] = this.parts["layer"]
    reverse = replace(forward, config=forward.config | {"go_backwards": not forward.config.get("go_backwards")})
    [backward] = this.parts.get("backward_layer", [reverse])
    half = len(initial) // 2
    (ahead, *ahead_states), (behind, *behind_states) = (
        _with_weights(inner, this.weights, direction)([Signal(x, mask), *map(Signal, states)], memory)
        for inner, direction, states in ((forward, "forward", initial[:half]), (backward, "backward", initial[half:]))
    )
    aligned = behind.tensor[:, ::-1] if forward.config.get("return_sequences") else behind.tensor
    return [*_MERGES[merge_mode](ahead.tensor, aligned), *ahead_states, *behind_states]


def _with_weights(inner: Layer, weights: Weights, direction: str) -> Layer:
    """One direction's copy of a layer, whose weights are named "forward_…" or "backward_…"."""
    own = (inner.weights if inner.weights.containing(direction) else weights).containing(direction)
    parts = {key: [_with_weights(part, weights, direction) for part in listed] for key, listed in inner.parts.items()}
    return replace(inner, name=f"{inner.name} {direction}", weights=own, parts=parts)
