"""Branches and loops whose course depends on data.

In a trace each is one step of the plan: its bodies are traced and compiled once, their data stays on the
device, and only conditions are read back. A body must get every tensor that is not a constant as an
argument. Outside a trace they are plain Python.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorweft.graph import build, dtypes
from tensorweft.graph.constant import constant
from tensorweft.graph.dtypes import HostArray
from tensorweft.graph.limits import Iterations, counting_iterations
from tensorweft.graph.sym import Dim, Sym
from tensorweft.runtime.arrays import Array, to_host
from tensorweft.runtime.function import Function
from tensorweft.runtime.tracing import current_tracer
from tensorweft.tensor.core import Tensor, node_of
from tensorweft.tensor.host import known_value
from tensorweft.transforms.routine import Bundle, Captures, Computed, Routine, steer

_JOINED_AT_ONCE = 6
_SIZE_VECTOR_LENGTH = 8
_concatenate = Function(lambda nodes: ([build.concat(nodes, 0)], None))


def branch(
    predicate: Tensor,
    on_true: Callable[[list[Tensor]], Bundle],
    on_false: Callable[[list[Tensor]], Bundle],
    operands: Sequence[Tensor],
) -> Bundle:
    """`on_true(operands)` or `on_false(operands)`. A predicate that follows from sizes is only a guard."""
    tracer = current_tracer()
    if tracer is None or known_value(predicate) is not None:
        return (on_true if predicate else on_false)(list(operands))
    captures = Captures(operands)
    inside = captures.inside
    routines = {
        True: Routine(lambda given: on_true(inside(given.tensors)), tracer),
        False: Routine(lambda given: on_false(inside(given.tensors)), tracer),
    }

    def choose(given: Computed) -> Computed:
        chosen, *arrays = _with_controls_read(given.arrays, 1)
        return routines[bool(np.asarray(chosen).item())](Computed(arrays, given.varying[1:]))

    return steer(tracer, "branch", choose, [predicate, *captures.passed])


class Turn(NamedTuple):
    """The outcome of one iteration."""

    state: Bundle
    emitted: Sequence[Tensor] = ()  # each is joined with those of the other iterations, along its first axis
    proceed: Tensor | None = None  # None goes on


class _Bound:
    """A number that a loop needs on the host, got without waiting for the device if it follows from sizes."""

    def __init__(self, value: Tensor | Dim) -> None:
        if isinstance(value, Tensor) and (known := known_value(value)) is not None:
            value = known.item()
        self._fixed = value if isinstance(value, int) else 0
        if isinstance(value, Sym):
            # It holds nothing, and its shape tells the number.
            value = Tensor(build.full((value if value > 0 else 0, 0), False, dtypes.bool_))
        self.tensors = [value] if isinstance(value, Tensor) else []

    def take(self, arrays: list[Array]) -> int:
        """The number in one run. The values of `self.tensors` are removed from the front of `arrays`."""
        if not self.tensors:
            return self._fixed
        array = arrays.pop(0)
        return array.shape[0] if 0 in array.shape else int(np.asarray(array).item())


def loop(
    turn: Callable[[Tensor, Bundle, list[Tensor]], Turn],
    state: Bundle,
    captured: Sequence[Tensor] = (),
    *,
    limit: Tensor | Dim | None = None,
    proceed: Tensor | None = None,
    unemitted: Sequence[HostArray] = (),
) -> tuple[Bundle, list[Tensor]]:
    """Repeat `turn(iteration, state, captured)` at most `limit` times, and only if `proceed` is true.

    Returns the last state and what was emitted, or `unemitted` after no iteration. A loop whose turns have
    no `proceed`, or one that follows from sizes, never waits for the device.
    """
    tracer = current_tracer()
    if tracer is None:
        return _eager_loop(turn, state, list(captured), math.inf if limit is None else int(limit), proceed, unemitted)
    captures = Captures(captured)
    outer_count = len(captures.passed)

    def traced_turn(given: Bundle) -> Bundle:
        iteration, *rest = given.tensors
        after, emitted, more = turn(
            iteration, Bundle(rest[outer_count:], given.layout), captures.inside(rest[:outer_count])
        )
        decided = True if more is None else None if known_value(more) is None else bool(more)
        undecided = [more] if more is not None and decided is None else []
        return Bundle([*after.tensors, *emitted, *undecided], (after.layout, len(after.tensors), decided))

    routine, first_layout = Routine(traced_turn, tracer), state.layout

    most, going = _Bound(2**63 if limit is None else limit), _Bound(1 if proceed is None else proceed)

    def repeat(given: Computed) -> Computed:
        with counting_iterations() as iterations:
            return run_turns(given, iterations)

    def run_turns(given: Computed, iterations: Iterations) -> Computed:
        arrays = _with_controls_read(given.arrays, len(bounds))
        count, more = most.take(arrays), going.take(arrays)
        varying = given.varying[len(bounds) :]
        outer, outer_varying = arrays[:outer_count], varying[:outer_count]
        current = Computed(arrays[outer_count:], varying[outer_count:], first_layout)
        emissions: list[list[Array]] = []
        emitted_varying = [(False,) * array.ndim for array in unemitted]
        for iteration in range(count):
            if not more:
                break
            iterations.count()
            inputs = [np.array(iteration, np.int64), *outer, *current.arrays]
            result = routine(Computed(inputs, [(), *outer_varying, *current.varying], current.layout))
            layout, carried, more = result.layout
            if more is None:
                more = to_host([result.arrays.pop()])[0].item()
            current = Computed(result.arrays[:carried], result.varying[:carried], layout)
            emissions.append(result.arrays[carried:])
            emitted_varying = result.varying[carried : len(result.arrays)]
        joined = [_joined(column) for column in zip(*emissions, strict=True)] if emissions else list(unemitted)
        varying = [*current.varying, *((True, *row[1:]) for row in emitted_varying)]
        return Computed([*current.arrays, *joined], varying, (current.layout, len(current.arrays)))

    bounds = [*most.tensors, *going.tensors]
    tensors, note = steer(tracer, "loop", repeat, [*bounds, *captures.passed, *state.tensors])
    layout, carried = note
    return Bundle(tensors[:carried], layout), list(tensors[carried:])


def _eager_loop(
    turn: Callable[[Tensor, Bundle, list[Tensor]], Turn],
    state: Bundle,
    captured: list[Tensor],
    limit: float,
    proceed: Tensor | None,
    unemitted: Sequence[HostArray],
) -> tuple[Bundle, list[Tensor]]:
    emissions: list[Sequence[Tensor]] = []
    with counting_iterations() as iterations:
        while len(emissions) < limit and (proceed is None or proceed):
            iterations.count()
            state, emitted, proceed = turn(Tensor(constant(np.array(len(emissions), np.int64))), state, captured)
            emissions.append(emitted)
    if not emissions:
        return state, [Tensor(constant(array)) for array in unemitted]
    return state, [Tensor(build.concat(list(map(node_of, column)), 0)) for column in zip(*emissions, strict=True)]


def _with_controls_read(arrays: list[Array], count: int) -> list[Array]:
    """Read the first `count` arrays, and in the same round trip those that a body may need as sizes."""
    wanted = [
        at
        for at, array in enumerate(arrays)
        if (at < count or array.dtype.kind == "i") and 0 < math.prod(array.shape) <= _SIZE_VECTOR_LENGTH
    ]
    read = dict(zip(wanted, to_host([arrays[at] for at in wanted]), strict=True))
    return [read.get(at, array) for at, array in enumerate(arrays)]


def _joined(parts: Sequence[Array]) -> Array:
    """Concatenated in rounds of a few, so that any number of iterations needs the same few shaders."""
    while len(parts) > 1:
        groups = [parts[at : at + _JOINED_AT_ONCE] for at in range(0, len(parts), _JOINED_AT_ONCE)]
        parts = [_concatenate(group).arrays[0] for group in groups]
    return parts[0]
