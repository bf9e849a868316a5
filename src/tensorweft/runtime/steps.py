"""Carries out the host steps of a trace: reading sizes, host calls, branches and loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from tensorweft.compiler import module
from tensorweft.compiler.module import Function, HostStep, Trace
from tensorweft.graph import dtypes
from tensorweft.graph.evaluate import evaluate
from tensorweft.graph.expressions import Sizes, evaluator
from tensorweft.graph.limits import IterationCounter
from tensorweft.runtime.arrays import Array, to_host
from tensorweft.runtime.cancellation import raise_if_cancelled
from tensorweft.runtime.host_functions import HOST_FUNCTIONS
from tensorweft.runtime.joining import join_rows

Varying: TypeAlias = tuple[bool, ...]  # for each axis of a value, whether its size can differ between runs
_LONGEST_SIZE_VECTOR = 8


class RunContext(NamedTuple):
    """What a run hands down to the bodies of its branches and loops."""

    tune: bool = False  # whether every plan is tuned before it runs
    iterations: IterationCounter | None = None  # of the outermost loop that is running
    # Decides the outcomes of host steps while a trace is recorded without data, as the web export does.
    decide_outcome: Callable[..., StepResult] | None = None
    # For a caller that runs ahead of the device and will ask for a result next: the run joins that submission.
    deferred: bool = False


PLAIN_RUN, DEFERRED_RUN = RunContext(), RunContext(deferred=True)


class Outcome(NamedTuple):
    arrays: list[Array]
    trace: Trace  # the one that ran
    sizes: dict[str, int]  # of the inputs


class Body(Protocol):
    def run(
        self, inputs: Sequence[Array], context: RunContext, structure: int = 0, varying: Sequence[Varying] = ()
    ) -> Outcome | None:
        """`varying` is a hint for tracing. None if no trace fits and none can be made."""


class StepResult(NamedTuple):
    arrays: Sequence[Array] = ()
    numbers: Sequence[int] = ()
    structure: int = 0
    varying: Sequence[Varying] | None = None  # for each of `arrays`, where the step knows


# It gives None if a body has no trace for the data, and cannot make one because it was read from a file.
StepRunner: TypeAlias = Callable[[list[Array], Sizes, RunContext], StepResult | None]


def make_step_runner(
    step: HostStep, body_for: Callable[[Function], Body], varying: Sequence[Varying] = ()
) -> StepRunner:
    """`varying` describes the step's inputs, if its bodies may have to be traced."""
    match step:
        case module.ReadSizes():
            return lambda inputs, sizes, context: _read_sizes(inputs[0], step.as_bytes)
        case module.ComputeSizes():
            return lambda inputs, sizes, context: StepResult((), evaluate([step.sizes], {}, sizes)[0].ravel().tolist())
        case module.HostCall():
            return lambda inputs, sizes, context: StepResult(call_host_function(step, inputs))
        case module.Branch():
            return _BranchRunner(body_for(step.on_true), body_for(step.on_false), varying)
        case module.Loop():
            return _LoopRunner(step, body_for(step.body), varying)
    raise AssertionError(f"{type(step).__name__} is no kind of step")


def _read_sizes(array: Array, as_bytes: bool) -> StepResult:
    flat = np.ascontiguousarray(to_host([array])[0]).reshape(-1)
    return StepResult(numbers=(flat.view(np.uint8) if as_bytes else flat).tolist())


def call_host_function(call: module.HostCall, inputs: Sequence[Array]) -> list[Array]:
    results = HOST_FUNCTIONS[call.function](*to_host(inputs), **call.settings)
    return [result.astype(dtypes.canonical(result.dtype), copy=False) for result in results]


class _BranchRunner:
    def __init__(self, on_true: Body, on_false: Body, varying: Sequence[Varying]) -> None:
        self._bodies = {True: on_true, False: on_false}
        self._varying = varying[1:]

    def __call__(self, inputs: list[Array], sizes: Sizes, context: RunContext) -> StepResult | None:
        predicate, *operands = _read_controls(inputs, 1)
        outcome = self._bodies[bool(np.asarray(predicate).item())].run(operands, context, 0, self._varying)
        if outcome is None:
            return None
        return StepResult(outcome.arrays, (), outcome.trace.output_structure, outcome.trace.varying_axes)


class _LoopRunner:
    """The result's structure is twice that of the last state, plus one if there was any iteration."""

    def __init__(self, loop: module.Loop, body: Body, varying: Sequence[Varying]) -> None:
        self._loop, self._body = loop, body
        self._controls = loop.trip_count, loop.condition
        self._control_inputs = sum(control is None for control in self._controls)
        self._evaluate_controls = evaluator([0 if control is None else control for control in self._controls])
        self._varying = varying[self._control_inputs :]

    def __call__(self, inputs: list[Array], sizes: Sizes, context: RunContext) -> StepResult | None:
        inputs, split = _read_controls(inputs, self._control_inputs), self._loop.captured_count
        trip_count, continues = (
            int(np.asarray(inputs.pop(0)).item()) if control is None else value
            for control, value in zip(self._controls, self._evaluate_controls(sizes), strict=True)
        )
        captured, state, structure = inputs[:split], inputs[split:], 0
        state_varying, row_varying = self._varying[split:], self._varying[:0]
        iterations = context.iterations or IterationCounter()
        context = context._replace(iterations=iterations, deferred=False)
        emitted: list[list[Array]] = []
        while continues and len(emitted) < trip_count:
            iterations.count()
            raise_if_cancelled()
            arguments = [np.array(len(emitted), np.int64), *captured, *state]
            outcome = self._body.run(arguments, context, structure, [(), *self._varying[:split], *state_varying])
            if outcome is None:
                return None
            outputs, trace, _ = outcome
            state_count, continues = trace.returns
            if continues is None:
                continues = to_host([outputs.pop()])[0].item()
            state, structure = outputs[:state_count], trace.output_structure
            emitted.append(outputs[state_count:])
            state_varying, row_varying = (
                trace.varying_axes[:state_count],
                trace.varying_axes[state_count : len(outputs)],
            )
        joined = [join_rows(rows) for rows in zip(*emitted, strict=True)]
        varying = [*state_varying, *((True, *axes[1:]) for axes in row_varying)]
        return StepResult([*state, *joined], (), 2 * structure + bool(emitted), varying)


def _read_controls(arrays: list[Array], count: int) -> list[Array]:
    """Read the first `count` arrays, and in the same round trip those that a body may need as sizes."""
    wanted = [
        at
        for at, array in enumerate(arrays)
        if at < count or (array.dtype.kind == "i" and 0 < math.prod(array.shape) <= _LONGEST_SIZE_VECTOR)
    ]
    read = dict(zip(wanted, to_host([arrays[at] for at in wanted]), strict=True))
    return [read.get(at, array) for at, array in enumerate(arrays)]
