"""The ways in which array code reaches the host, alike in eager code and in a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import HostArray
from tensorweft.graph.shape_values import shape_value
from tensorweft.graph.sym import Dim
from tensorweft.runtime import profiling
from tensorweft.runtime.arrays import Array, leaf, to_host
from tensorweft.runtime.tracing import Axes, HostResult, current_tracer
from tensorweft.tensor import pending
from tensorweft.tensor.core import Tensor, node_of


def read_sizes(tensor: Tensor) -> list[Dim]:
    """The integers in `tensor`, flattened, for use as sizes.

    In a trace they stay symbolic: shape arithmetic costs nothing, and values that depend on data cost
    one small read-back a run.
    """
    return pending.read_sizes(node_of(tensor))


def known_value(tensor: Tensor) -> HostArray | None:
    """The value of `tensor` if it follows from constants and sizes; symbolic elements make it an array of objects."""
    tracer, node = current_tracer(), node_of(tensor)
    if tracer is None:
        return node.data.array() if node.op == "const" else None
    return shape_value(node, tracer.known)


def call_with_values(
    name: str,
    function: Callable[[list[Array]], Sequence[Array]],
    inputs: Sequence[Tensor],
    axes: Sequence[Axes] | None = None,
) -> list[Tensor]:
    """Call `function` in every run, on computed values wherever they are, to steer work on the device.

    `axes` says which axes of its results vary between runs; without it, all do.
    """
    tracer, nodes = current_tracer(), [node_of(tensor) for tensor in inputs]
    if tracer is not None:
        results, _ = tracer.host_step(name, lambda arrays: HostResult(function(arrays)), nodes, axes)
    else:
        arrays = pending.values(nodes)
        with profiling.span("host", name):
            results = [leaf(array) for array in function(arrays)]
    pending.keep_call(name, nodes, results)
    return [Tensor(node) for node in results]


def call_on_host(
    name: str,
    function: Callable[..., Sequence[HostArray]],
    inputs: Sequence[Tensor],
    axes: Sequence[Axes] | None = None,
) -> list[Tensor]:
    """Host work by nature: `function` gets NumPy arrays, which it must not change. Profiles show it as `name`."""

    def on_host(arrays: list[Array]) -> list[HostArray]:
        return [result.astype(dtypes.canonical(result.dtype), copy=False) for result in function(*to_host(arrays))]

    return call_with_values(name, on_host, inputs, axes)
