"""A session under load from many threads, and the host memory that loading a large model takes. Linux only."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import tensorweft as tw
from benchmarks.timing import relative_l2

_VOCABULARY, _WIDTH, _HEADS, _LAYERS = 512, 64, 4, 2
_CASES, _ROUNDS = 200, 10
_TOLERANCE = 1e-4
_LARGE_WIDTH = 1024
_MB = 1e6


class Builder:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []
        self._random = np.random.default_rng(0)

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(op, inputs, [f"v{len(self._nodes)}"], **attributes))
        return self._nodes[-1].output[0]

    def constant(self, values: np.ndarray) -> str:
        self._weights.append(numpy_helper.from_array(values, f"w{len(self._weights)}"))
        return self._weights[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(self._random.standard_normal(shape, np.float32) / shape[0] ** 0.5)

    def dense(self, x: str, rows: int, columns: int) -> str:
        return self("Add", self("MatMul", x, self.weight(rows, columns)), self.weight(columns))

    def model(self, element: int, shape: list[int | str], output: str) -> onnx.ModelProto:
        inputs = [helper.make_tensor_value_info("x", element, shape)]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "model", inputs, outputs, self._weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def transformer() -> onnx.ModelProto:
    node = Builder()

    def heads(x: str, order: list[int]) -> str:
        split = node("Reshape", node.dense(x, _WIDTH, _WIDTH), node.constant(np.array([0, 0, _HEADS, -1])))
        return node("Transpose", split, perm=order)

    def normalized(x: str, change: str) -> str:
        gain = node.constant(np.ones(_WIDTH, np.float32))
        return node("LayerNormalization", node("Add", x, change), gain, node.weight(_WIDTH))

    x = node("Gather", node.weight(_VOCABULARY, _WIDTH), "x")
    for _ in range(_LAYERS):
        scores = node("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        scores = node("Mul", scores, node.constant(np.array((_WIDTH / _HEADS) ** -0.5, np.float32)))
        mixed = node("Transpose", node("MatMul", node("Softmax", scores), heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = normalized(x, node.dense(node("Reshape", mixed, node.constant(np.array([0, 0, -1]))), _WIDTH, _WIDTH))
        x = normalized(x, node.dense(node("Gelu", node.dense(x, _WIDTH, 4 * _WIDTH)), 4 * _WIDTH, _WIDTH))
    return node.model(TensorProto.INT64, ["batch", "length"], x)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def soak(runs: int, threads: int) -> dict[str, Any]:
    """Every result is compared with onnxruntime's, and memory is noted after each tenth of the runs."""
    model, random = transformer().SerializeToString(), np.random.default_rng(1)
    sizes = zip(random.integers(1, 5, _CASES), random.integers(2, 65, _CASES), strict=True)
    feeds = [{"x": random.integers(0, _VOCABULARY, size)} for size in sizes]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    oracle = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    expected = [oracle.run(None, feed)[0] for feed in feeds]
    session = tw.InferenceSession(model)

    def error_of(case: int) -> float:
        return relative_l2(session.run(None, feeds[case])[0], expected[case])

    errors: list[float] = []
    rounds = []
    with ThreadPoolExecutor(threads) as pool:
        for cases in np.array_split(random.integers(0, _CASES, runs), _ROUNDS):
            started = time.perf_counter()
            errors += pool.map(error_of, cases)
            memory = tw.memory()
            rounds.append(
                {
                    "runs": len(errors),
                    "seconds": round(time.perf_counter() - started, 2),
                    "plans": tw.stats().plans_compiled,
                    "device_mb_in_use": round(memory.bytes_in_use / _MB, 2),
                    "device_mb_idle": round(memory.bytes_idle / _MB, 2),
                    "host_mb": round(resident_bytes() / _MB, 1),
                }
            )
            print(rounds[-1], flush=True)
    wrong = sum(not error <= _TOLERANCE for error in errors)
    return {"device": tw.default_device().name, "wrong": wrong, "largest_error": max(errors), "rounds": rounds}


def perceptron(layers: int) -> onnx.ModelProto:
    node, x = Builder(), "x"
    for _ in range(layers):
        x = node("Tanh", node.dense(x, _LARGE_WIDTH, _LARGE_WIDTH))
    return node.model(TensorProto.FLOAT, ["batch", _LARGE_WIDTH], x)


def write_large_models(folder: Path, megabytes: int) -> int:
    model = perceptron(max(round(megabytes * _MB / (4 * _LARGE_WIDTH**2)), 1))
    onnx.save(model, folder / "embedded.onnx")
    onnx.save(model, folder / "external.onnx", save_as_external_data=True)
    return (folder / "embedded.onnx").stat().st_size


def loading_cost(path: Path, size: int) -> dict[str, float]:
    """What loading and a first answer add to a process whose device is open, as multiples of the model's size."""
    feed = {"x": np.ones((1, _LARGE_WIDTH), np.float32)}
    tw.InferenceSession(perceptron(1)).run(None, feed)  # drivers set their compiler up on first use
    before, started = resident_bytes(), time.perf_counter()
    session = tw.InferenceSession(path)
    session.run(None, feed)
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    costs = {"peak": (peak - before) / size, "kept": (resident_bytes() - before) / size, "seconds": seconds}
    return {name: round(cost, 2) for name, cost in costs.items()}


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000, help="0 skips the runs")
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--megabytes", type=int, default=400, help="the size of the large model; 0 skips it")
    parser.add_argument("--output", type=Path, default=Path("build/soak.json"))
    options = parser.parse_args()
    results: dict[str, Any] = {}
    # First, since a new process inherits its parent's peak of memory.
    if options.megabytes:
        with tempfile.TemporaryDirectory() as folder:
            size = in_fresh_process(write_large_models, Path(folder), options.megabytes)
            for form in ("embedded", "external"):
                results[form] = in_fresh_process(loading_cost, Path(folder) / f"{form}.onnx", size)
                print(f"{size / _MB:.0f} MB of {form} weights: {results[form]}")
    if options.runs:
        results |= soak(options.runs, options.threads)
        print(f"{results['device']}: {results['wrong']} wrong, largest relative error {results['largest_error']:.1e}")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(json.dumps(results, indent=1))
    if results.get("wrong"):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
