"""Compiles a function over Tensors, so that a step pays for little more than its launches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft.graph.constant import Constant
from tensorweft.graph.node import Node
from tensorweft.kernels.options import Options
from tensorweft.runtime.arrays import Array
from tensorweft.runtime.devices import Device
from tensorweft.runtime.function import JitFunction
from tensorweft.runtime.module_cache import open_module_cache
from tensorweft.runtime.steps import PLAIN_RUN, RunContext
from tensorweft.runtime.tracing import Axes
from tensorweft.tensor.core import Tensor, node_of


class CompiledFunction:
    """`axes` names those of each argument that vary. `digest` and `name` find its plans in the disk cache."""

    def __init__(
        self,
        function: Callable[..., Sequence[Tensor]],
        axes: Sequence[Axes],
        device: Device,
        digest: str,
        name: str,
        weights: Sequence[Constant] = (),
    ) -> None:
        def build(nodes: list[Node]) -> tuple[list[Node], Any]:
            return list(map(node_of, function(*map(Tensor, nodes)))), None

        open_cache = functools.partial(open_module_cache, digest, name, weights, device, Options())
        self._compiled = JitFunction(build, device, Options(), lambda examples: axes, open_cache)

    def preload(self) -> None:
        self._compiled.preload()

    def __call__(self, *arrays: Array, context: RunContext = PLAIN_RUN) -> list[Array]:
        return self._compiled(arrays, context=context).arrays
