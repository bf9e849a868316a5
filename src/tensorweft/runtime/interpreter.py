"""Runs a compiled module on one device: picks the trace that fits the inputs, and takes its steps in order."""

from __future__ import annotations

import functools
import itertools
import operator
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tensorweft.compiler.module import Function, HostStep, ReadSizes, RunKernels, Step, Trace, Value, axis_variable
from tensorweft.graph.expressions import Sizes, checker
from tensorweft.runtime import profiling
from tensorweft.runtime.arrays import Array, to_host
from tensorweft.runtime.devices import counters
from tensorweft.runtime.plan_cache import Compilation, PlanCache
from tensorweft.runtime.steps import Outcome, RunContext, StepRunner, Varying, make_step_runner

_KEPT_TRACES = 64  # for each signature
_SHAPE, _DTYPE = operator.attrgetter("shape"), operator.attrgetter("dtype")


class Call(NamedTuple):
    """A call that no trace in memory fits."""

    inputs: Sequence[Array]
    sizes: Sizes
    structure: int
    varying: Sequence[Varying]
    context: RunContext


# Gives further traces to try: those that the disk cache has, and last of all a newly recorded one.
TraceSource: TypeAlias = Callable[[Call], Iterator["TraceRunner"]]


@functools.lru_cache(maxsize=1024)
def _axis_variables(first: int, ranks: tuple[int, ...]) -> list[str]:
    return [axis_variable(number, axis) for number, rank in enumerate(ranks, first) for axis in range(rank)]


def name_sizes(first: int, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The size variables of consecutive values, of which the first has the number `first`."""
    names = _axis_variables(first, tuple(map(len, shapes)))
    return dict(zip(names, itertools.chain.from_iterable(shapes), strict=True))


def _have_types(arrays: Sequence[Array], values: Sequence[Value]) -> bool:
    return [(len(array.shape), array.dtype) for array in arrays] == [value[1:] for value in values]


def _find_joint_reads(trace: Trace) -> dict[Step, list[int]]:
    """For the first of several reads in a row, the values of them all. One round trip fetches those."""
    groups = itertools.groupby(trace.steps, lambda step: isinstance(step, ReadSizes))
    rows = [list(steps) for is_read, steps in groups if is_read]
    return {steps[0]: [step.inputs[0] for step in steps] for steps in rows if len(steps) > 1}


class TraceRunner:
    """`runners` are those that the tracer made for the host steps. Only they can trace the steps' bodies further.

    `plans` are those that the tracer has loaded already.
    """

    def __init__(
        self,
        trace: Trace,
        compilation: Compilation,
        runners: Mapping[HostStep, StepRunner] | None = None,
        plans: Mapping[RunKernels, PlanCache] | None = None,
    ) -> None:
        self.trace = trace
        self.accepts = checker(trace.guards)
        self._plans: dict[RunKernels, PlanCache] = {}
        self._host_steps: dict[HostStep, tuple[StepRunner, Callable[[Sizes], bool]]] = {}
        for step in trace.steps:
            if isinstance(step, RunKernels):
                self._plans[step] = (plans or {}).get(step) or PlanCache(step, compilation)
                continue
            runner = (
                runners[step] if runners else make_step_runner(step, lambda body: FunctionRunner(body, compilation))
            )
            self._host_steps[step] = runner, checker(step.guards)
        self._joint_reads = _find_joint_reads(trace)
        # Most traces end in kernels that make all their outputs, which can then be read back in the same submission.
        last = trace.steps[-1] if trace.steps else None
        self._final = last if isinstance(last, RunKernels) and last.outputs == trace.outputs else None

    def start_shaders(self) -> None:
        """For a trace that was read from disk. A step with several plans may need any of them, so it waits."""
        for step, plans in self._plans.items():
            if len(step.plans) == 1:
                plans.start_shaders()

    def run(self, inputs: Sequence[Array], input_sizes: Sizes, context: RunContext, fetch: bool) -> list[Array] | None:
        """None if the data took a turn that this trace did not. The caller has tested `accepts`."""
        final = self._final
        if final and len(self.trace.steps) == 1:
            arguments = list(map(inputs.__getitem__, final.inputs))
            return self._plans[final].run(arguments, input_sizes, fetch, context.tune, context.deferred)
        values, sizes = dict(enumerate(inputs)), dict(input_sizes)
        for step in self.trace.steps:
            if together := self._joint_reads.get(step):
                values.update(zip(together, to_host([values[number] for number in together]), strict=True))
            arguments = list(map(values.__getitem__, step.inputs))
            if step is final:
                return self._plans[final].run(arguments, sizes, fetch, context.tune, context.deferred)
            if isinstance(step, RunKernels):
                values.update(
                    zip(step.outputs, self._plans[step].run(arguments, sizes, False, context.tune), strict=True)
                )
                continue
            runner, guards_hold = self._host_steps[step]
            with profiling.span("host", step.label):
                result = runner(arguments, sizes, context)
            if result is None or result.structure != step.structure or len(result.numbers) != len(step.variables):
                return None
            if not _have_types(result.arrays, step.results):
                return None
            if step.results:
                values.update(enumerate(result.arrays, step.results[0].number))
                sizes.update(name_sizes(step.results[0].number, list(map(_SHAPE, result.arrays))))
            sizes.update(zip(step.variables, result.numbers, strict=True))
            if not guards_hold(sizes):
                return None
        outputs = list(map(values.__getitem__, self.trace.outputs))
        return [array.copy() for array in to_host(outputs)] if fetch else outputs


class FunctionRunner:
    """Threads may share one. Without a `source`, it runs only what the function's traces cover."""

    def __init__(self, function: Function, compilation: Compilation, source: TraceSource | None = None) -> None:
        self.function = function
        self.source = source
        self._lock = threading.RLock()
        self._runners: dict[Hashable, list[TraceRunner]] = {}  # by the types of the parameters, the newest first
        for trace in reversed(function.traces):
            self._add(TraceRunner(trace, compilation))

    def run(
        self,
        inputs: Sequence[Array],
        context: RunContext,
        structure: int = 0,
        varying: Sequence[Varying] = (),
        fetch: bool = False,
    ) -> Outcome | None:
        """With `fetch` the results are host arrays of the caller's own; otherwise they stay on the device."""
        shapes = list(map(_SHAPE, inputs))
        sizes, signature = name_sizes(0, shapes), (structure, *map(len, shapes), *map(_DTYPE, inputs))
        known = self._runners.get(signature, ())
        for runner in known:
            if runner.accepts(sizes) and (arrays := runner.run(inputs, sizes, context, fetch)) is not None:
                return Outcome(arrays, runner.trace, sizes)
        for runner in self._further_runners(Call(inputs, sizes, structure, varying, context), signature, set(known)):
            if (arrays := runner.run(inputs, sizes, context, fetch)) is not None:
                return Outcome(arrays, runner.trace, sizes)
        return None

    def _further_runners(self, call: Call, signature: Hashable, tried: set[TraceRunner]) -> Iterator[TraceRunner]:
        """Those that other threads have added meanwhile come before those of the source."""
        fresh = self.source(call) if self.source else iter(())
        while True:
            with self._lock:
                untried = (runner for runner in self._runners.get(signature, ()) if runner not in tried)
                runner = next((runner for runner in untried if runner.accepts(call.sizes)), None)
                if runner is None and (runner := next(fresh, None)):
                    self._add(runner)
            if runner is None:
                return
            tried.add(runner)
            yield runner

    def _add(self, new: TraceRunner) -> None:
        trace = new.trace
        signature = (trace.structure, *(x.rank for x in trace.parameters), *(x.dtype for x in trace.parameters))
        # A trace that was read from a file gives way to one of the same course, which can trace its bodies further.
        others = [old for old in self._runners.get(signature, ()) if not _takes_same_course(old.trace, trace)]
        self._runners[signature] = [new, *others[: _KEPT_TRACES - 1]]
        self.function.traces = tuple(runner.trace for runners in self._runners.values() for runner in runners)
        counters.module_changes += 1


def _takes_same_course(old: Trace, new: Trace) -> bool:
    return len(old.steps) == len(new.steps) and len(old.guards) == len(new.guards) and course_of(old) == course_of(new)


def course_of(trace: Trace) -> str:
    """A text that is equal for two traces of a function if they are right for the same inputs."""
    parts: list[object] = [trace.structure, trace.parameters, [(x.key, relation) for x, relation in trace.guards]]
    for step in trace.steps:
        if isinstance(step, HostStep):
            parts += [step.results, step.structure, step.variables, [(x.key, relation) for x, relation in step.guards]]
    return repr(parts)
