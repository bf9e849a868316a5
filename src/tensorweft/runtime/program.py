"""A graph without host steps on one device, and the plans compiled for it."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tensorweft.compiler.options import Options
from tensorweft.graph.evaluate import evaluate
from tensorweft.graph.expressions import Sizes
from tensorweft.graph.node import Graph
from tensorweft.runtime import profiling, tuning
from tensorweft.runtime.arrays import Array, to_host
from tensorweft.runtime.devices import Device, counters, gpu_of

if TYPE_CHECKING:
    from tensorweft.runtime.replay import Executable


class Program:
    def __init__(self, graph: Graph, device: Device, options: Options) -> None:
        self.graph = graph
        self._gpu = gpu_of(device)
        self._options = options
        self._tuner = tuning.tuner_for(self._gpu) if self._gpu and options.autotune else None
        self._lock = threading.Lock()
        self._executables: list[Executable] = []

    def run(self, inputs: Sequence[Array], sizes: Sizes, fetch: bool = False) -> list[Array]:
        """With `fetch` the results are host arrays of the caller's own; otherwise they stay on the device."""
        if self._gpu is None:
            given = dict(zip(self.graph.inputs, to_host(inputs), strict=True))
            return [np.array(result, order="C") for result in evaluate(self.graph.outputs, given, sizes)]
        executable = self.executable(sizes)
        if self._tuner is None or not executable.plan.problems:
            return executable.run(inputs, sizes, fetch)
        if tuning.is_requested():
            executable = self._tune(executable, sizes)
        started = time.perf_counter()
        results = executable.run(inputs, sizes, fetch)
        before = executable.busy_seconds
        executable.busy_seconds += time.perf_counter() - started
        if before < self._tuner.hot_seconds <= executable.busy_seconds:
            tuning.in_background(self._tune, executable, dict(sizes))
        return results

    def executable(self, sizes: Sizes) -> Executable:
        with self._lock:
            for executable in self._executables:
                if executable.suits(sizes):
                    return executable
            self._executables.append(self._compile(sizes))
            return self._executables[-1]

    def _tune(self, old: Executable, sizes: Sizes) -> Executable:
        """Measure the plan's problems, and put a plan with the winners in its place."""
        assert self._tuner is not None
        if not self._tuner.tune(old.plan.problems):
            return old
        new = self._compile(sizes)
        with self._lock:
            self._executables = [new, *(other for other in self._executables if other is not old)]
        return new

    def _compile(self, sizes: Sizes) -> Executable:
        # The compiler and its templates are loaded on first use, to keep `import tensorweft` quick.
        from tensorweft.compiler.pipeline import compile_graph
        from tensorweft.runtime.replay import Executable

        assert self._gpu is not None
        counters.plans += 1
        options = replace(self._options, variants=self._tuner.winners) if self._tuner else self._options
        with profiling.span("compile", "plan"):
            plan, constants = compile_graph(self.graph, self._gpu.target, options, sizes)
        return Executable(self._gpu, plan, constants)
