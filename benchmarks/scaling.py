"""Time and host memory from a file to the first answer, for graphs of several sizes and shapes. Linux only."""

from __future__ import annotations

import argparse
import json
import resource
import time
from pathlib import Path

import numpy as np
from onnx import TensorProto

import tensorweft as tw
from benchmarks.soak import Builder, in_fresh_process, resident_bytes

_WIDTH = 16


def residual(node: Builder, nodes: int) -> str:
    x = "x"
    for _ in range(nodes // 5):
        x = node("Softmax", node("Add", x, node("Tanh", node.dense(x, _WIDTH, _WIDTH))))
    return x


def chain(node: Builder, nodes: int) -> str:
    x = "x"
    for _ in range(nodes // 2):
        x = node("Abs", node("Sub", x, node.weight(_WIDTH)))
    return x


def fan(node: Builder, nodes: int) -> str:
    branches = [node("Softmax", node("Mul", "x", node.weight(_WIDTH))) for _ in range(nodes // 2)]
    return node("Concat", *branches, axis=1)


def lookups(node: Builder, nodes: int) -> str:
    """Shape arithmetic, and indices that are checked."""
    x = "x"
    for _ in range(nodes // 5):
        rows = node("Gather", node.weight(_WIDTH, _WIDTH), node("ArgMax", x, axis=1))
        x = node("Add", x, node("Reshape", rows, node("Shape", x)))
    return x


GRAPHS = {graph.__name__: graph for graph in (residual, chain, fan, lookups)}


def model_of(graph: str, nodes: int) -> bytes:
    node = Builder()
    return node.model(TensorProto.FLOAT, ["batch", _WIDTH], GRAPHS[graph](node, nodes)).SerializeToString()


def measure(warm_up: bytes, model: bytes) -> dict[str, float]:
    """Seconds are the processor's, so that other work on the machine does not count."""
    feed = {"x": np.ones((2, _WIDTH), np.float32)}
    tw.InferenceSession(warm_up).run(None, feed)
    before, started = resident_bytes(), time.process_time()
    session = tw.InferenceSession(model)
    loaded = time.process_time()
    session.run(None, feed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    costs = {"load_s": loaded - started, "first_answer_s": time.process_time() - started, "mb": (peak - before) / 1e6}
    return {name: round(cost, 2) for name, cost in costs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--nodes", nargs="+", type=int, default=[2_000, 20_000])
    parser.add_argument("--output", type=Path, default=Path("build/scaling.json"))
    options = parser.parse_args()
    results = []
    for graph in options.graphs:
        for nodes in options.nodes:
            costs = in_fresh_process(measure, model_of(graph, 100), model_of(graph, nodes))
            results.append({"graph": graph, "nodes": nodes, **costs})
            print(results[-1], flush=True)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
