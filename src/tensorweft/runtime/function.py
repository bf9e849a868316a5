"""A Python function over graph nodes that is traced once for each set of guards, and then run as a compiled module."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from tensorweft.compiler.module import Function, RunKernels
from tensorweft.errors import UnsupportedError
from tensorweft.gpu import forks
from tensorweft.graph.node import Node
from tensorweft.kernels.options import Options
from tensorweft.runtime import profiling
from tensorweft.runtime.arrays import Array
from tensorweft.runtime.devices import Device, counters, gpu_of, using
from tensorweft.runtime.interpreter import Call, FunctionRunner, TraceRunner
from tensorweft.runtime.module_cache import ModuleCache
from tensorweft.runtime.partition import build_trace
from tensorweft.runtime.plan_cache import Compilation
from tensorweft.runtime.steps import PLAIN_RUN, Outcome, RunContext
from tensorweft.runtime.tracing import Axes, tracing

# Maps input nodes to output nodes, and to anything else that the caller wants back as `Trace.returns`.
Build: TypeAlias = Callable[[list[Node]], tuple[Sequence[Node], Any]]


def record_trace(build: Build, call: Call, axes: Sequence[Axes] | None, compilation: Compilation) -> TraceRunner:
    """`axes` says which axes of each input vary; without it, all do."""
    with using(compilation.device), profiling.span("compile", "trace"), tracing(compilation, call.context) as tracer:
        counters.traces += 1
        parameters = tracer.add_values(call.inputs, axes)
        trace = build_trace(tracer, parameters, *build(parameters))
    trace.structure = call.structure
    runners = {recorded.step: recorded.runner for recorded in tracer.steps}
    plans = {recorded.early.step: recorded.early.plans for recorded in tracer.steps if recorded.early}
    return TraceRunner(trace, compilation, runners, plans)


class JitFunction:
    """`choose_axes` gets example inputs, and says which of their axes vary. Threads may share the function."""

    def __init__(
        self,
        build: Build,
        device: Device,
        options: Options | None = None,
        choose_axes: Callable[[Sequence[Array]], Sequence[Axes] | None] = lambda examples: None,
        open_cache: Callable[[], ModuleCache | None] = lambda: None,
    ) -> None:
        self._build, self._device, self._options = build, device, options or Options()
        self._choose_axes, self._open_cache = choose_axes, open_cache
        self._start_module()

    def _start_module(self) -> None:
        # The closures hold no reference to `self`, so that dropping the function frees its device memory at once.
        build, choose_axes, cache, module = self._build, self._choose_axes, self._open_cache(), Function()
        compilation = Compilation(self._device, self._options, functools.partial(cache.save, module) if cache else None)

        def find_traces(call: Call) -> Iterator[TraceRunner]:
            for trace in cache.load_traces(call.inputs, call.sizes) if cache else ():
                stored = TraceRunner(trace, compilation)
                stored.start_shaders()
                yield stored
            yield record_trace(build, call, choose_axes(call.inputs), compilation)

        self.module, self._cache, self._changes_saved = module, cache, counters.module_changes
        self._runner, self._gpu = FunctionRunner(module, compilation, find_traces), gpu_of(self._device)

    def preload(self) -> None:
        """Read what the disk cache has, and have the driver compile its shaders on other cores."""
        if not (self._cache and self._gpu):
            return
        steps = [step for trace in self._cache.preload_traces() for step in trace.steps]
        for plan in (plan for step in steps if isinstance(step, RunKernels) for plan in step.plans):
            for launch in plan.launches:
                self._gpu.pipelines.start(launch.shader)

    def __call__(self, inputs: Sequence[Array], fetch: bool = False, context: RunContext = PLAIN_RUN) -> Outcome:
        """With `fetch` the results are host arrays of the caller's own; otherwise they stay on the device."""
        if forks.driver_is_inherited and self._gpu:
            forks.check_process()
        if gpu_of(self._device) is not self._gpu:  # it has changed its driver, to be shared with the caller's wgpu code
            self._start_module()
        outcome = self._runner.run(inputs, context, 0, (), fetch)
        if outcome is None:
            raise UnsupportedError("a size or a branch differed between two runs on the same inputs")
        if self._cache and self._changes_saved != (changes := counters.module_changes):
            self._changes_saved = changes
            self._cache.save(self.module)
        return outcome
