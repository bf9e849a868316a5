"""A graph without host steps on one device, and the plans compiled for it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensorweft.compiler.options import Options
from tensorweft.graph.evaluate import evaluate
from tensorweft.graph.expressions import Sizes
from tensorweft.graph.node import Graph
from tensorweft.runtime.arrays import Array, to_host
from tensorweft.runtime.devices import Device, counters, gpu_of

if TYPE_CHECKING:
    from tensorweft.runtime.replay import Executable


class Program:
    def __init__(self, graph: Graph, device: Device, options: Options) -> None:
        self.graph = graph
        self._gpu = gpu_of(device)
        self._options = options
        self._lock = threading.Lock()
        self._executables: list[Executable] = []

    def run(self, inputs: Sequence[Array], sizes: Sizes, fetch: bool = False) -> list[Array]:
        """With `fetch` the results are host arrays of the caller's own; otherwise they stay on the device."""
        if self._gpu is None:
            given = dict(zip(self.graph.inputs, to_host(inputs), strict=True))
            return [np.array(result, order="C") for result in evaluate(self.graph.outputs, given, sizes)]
        return self.executable(sizes).run(inputs, sizes, fetch)

    def executable(self, sizes: Sizes) -> Executable:
        with self._lock:
            for executable in self._executables:
                if executable.suits(sizes):
                    return executable
            self._executables.append(self._compile(sizes))
            return self._executables[-1]

    def _compile(self, sizes: Sizes) -> Executable:
        # The compiler and its templates are loaded on first use, to keep `import tensorweft` quick.
        from tensorweft.compiler.pipeline import compile_graph
        from tensorweft.runtime.replay import Executable

        assert self._gpu is not None
        counters.plans += 1
        return Executable(self._gpu, *compile_graph(self.graph, self._gpu.target, self._options, sizes))
