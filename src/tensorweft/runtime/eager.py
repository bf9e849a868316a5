"""Evaluates graphs whose sizes are plain integers. Graphs of equal structure share one program."""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence

import numpy as np

from tensorweft.compiler.options import Options
from tensorweft.errors import UnsupportedError
from tensorweft.graph.node import Graph, Node, apply, parameter, topological
from tensorweft.graph.sym import variable
from tensorweft.runtime.arrays import Array, DeviceArray, leaf, to_device
from tensorweft.runtime.devices import default_device, gpu_of
from tensorweft.runtime.offsets import OFFSET_ATTRIBUTE, Offsets, without_offsets
from tensorweft.runtime.program import Program

MAX_UNIFORM_ELEMENTS = 4
_KEPT_PROGRAMS = 1024
_OPTIONS = Options(bake_sizes=False)
_programs: OrderedDict[Hashable, tuple[Program, Offsets]] = OrderedDict()
# Held while pending nodes are read or turned into leaves, since threads may share them.
graph_lock = threading.RLock()


def value_of(node: Node) -> Array:
    """The data of a leaf."""
    return node.data if node.op == "device" else node.data.array()  # type: ignore[no-any-return]


def _travels_as_uniform(node: Node) -> bool:
    return node.op == "const" and (not node.shape or 0 < node.size <= MAX_UNIFORM_ELEMENTS)


@functools.lru_cache(maxsize=256)
def _word_names(count: int) -> list[str]:
    return [f"w{at}" for at in range(count)]


def _become(node: Node, value: Array) -> None:
    """Turn `node` into a leaf, which releases everything that only it referred to."""
    settled = leaf(value)
    node.op, node.inputs, node.attrs, node.data, node.depth = settled.op, (), {}, settled.data, 0


def _program_graph(order: Sequence[Node], outputs: Sequence[Node], offsets: Offsets) -> Graph:
    parameters: list[Node] = []
    replaced: dict[Node, Node] = {}
    attributes = offsets.attributes(order)
    words = 0
    for node in order:
        if node.op == "input":
            raise UnsupportedError("a tensor from inside a compiled function was used outside it; return it instead")
        if node.data is None:
            # Every node is copied: the originals are about to become leaves.
            inputs = tuple(replaced[source] for source in node.inputs)
            replaced[node] = Node(node.op, inputs, attributes.get(node, node.attrs), node.shape, node.dtype)
            replaced[node].label = node.label
        elif _travels_as_uniform(node):
            count = -(-node.data.array().nbytes // 4)
            names = tuple(variable(f"w{at}", 0, 2**32 - 1) for at in range(words, words + count))
            replaced[node] = apply("words", words=names, shape=node.shape, dtype=node.dtype)
            words += count
        else:
            replaced[node] = parameter(node.shape, node.dtype)
            parameters.append(replaced[node])
    return Graph(parameters, [replaced[node] for node in outputs])


def compute(outputs: Sequence[Node], fetch: bool = False) -> list[Array]:
    """The values of `outputs`, leaving the graph as it is but for uploading its large constants."""
    device = default_device()
    with graph_lock:
        order = topological(outputs)
        upload_constants(order)
        position = {node: at for at, node in enumerate(order)}
        structure: list[Hashable] = [device, *(position[node] for node in outputs)]
        inputs: list[Array] = []
        tiny: list[bytes] = []
        current: list[int] = []
        place = position.__getitem__
        for node in order:
            if node.op in OFFSET_ATTRIBUTE:
                current += node.attrs[OFFSET_ATTRIBUTE[node.op]]
                structure.append((without_offsets(node), *map(place, node.inputs)))
            elif node.data is None:
                structure.append((node.op, node.label, *node.attrs.values(), *map(place, node.inputs)))
            elif _travels_as_uniform(node):
                data = node.data.array().tobytes()
                tiny.append(data + bytes(-len(data) % 4))
                structure.append((True, node.shape, node.dtype))
            else:
                inputs.append(value_of(node))
                structure.append((False, node.shape, node.dtype))
        key = tuple(structure)
        program, offsets = _programs.pop(key, None) or (None, Offsets(current))
        if program is None or not offsets.admit(current):
            program = Program(_program_graph(order, outputs, offsets), device, _OPTIONS)
        _programs[key] = program, offsets
        sizes = offsets.sizes(current)
        if len(_programs) > _KEPT_PROGRAMS:
            _programs.popitem(last=False)
    words = np.frombuffer(b"".join(tiny), np.uint32).tolist()
    sizes.update(zip(_word_names(len(words)), words, strict=True))
    return program.run(inputs, sizes, fetch)


def upload_constants(nodes: Sequence[Node]) -> None:
    """Move those of `nodes` that are large constants to the device."""
    large = [node for node in nodes if node.op == "const" and node.shape and node.size > MAX_UNIFORM_ELEMENTS]
    if large and (gpu := gpu_of(default_device())):
        with graph_lock:
            for node in large:
                _become(node, to_device(gpu, value_of(node)))


def settle(nodes: Sequence[Node]) -> None:
    """Compute `nodes` and turn them into leaves."""
    default_device()  # after a fork this raises, where the lock might never come free
    with graph_lock:
        pending = [node for node in dict.fromkeys(nodes) if node.data is None]
        if pending:
            for node, value in zip(pending, compute(pending), strict=True):
                _become(node, value)


def is_on_device(node: Node) -> bool:
    return isinstance(node.data, DeviceArray)
