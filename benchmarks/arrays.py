"""Measures memory-bound array operations against a plain copy, and the host time of a small operator.

PyTorch runs the same code beside tensorweft if it is installed and has a CUDA device.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tensorweft as tw
from benchmarks.timing import relative_l2, sample

_COLUMNS = 4096
_CALLS = 64  # between two waits, so that the wait itself hardly counts
_SMALL_STEPS = 2048
_CHECKED_ROWS = 8


class Library(NamedTuple):
    name: str
    namespace: Any
    upload: Callable[[np.ndarray], Any]
    launch: Callable[[Any], object]
    download: Callable[[Any], np.ndarray]
    copy: Callable[[Any], Any]
    softmax: Callable[[Any], Any]
    transpose: Callable[[Any], Any]

    def wait_for(self, result: Any) -> None:
        self.download(result[(0,) * result.ndim])


def _tensorweft() -> Library:
    return Library("tensorweft", tw, tw.asarray, tw.eval, np.asarray, tw.negative, tw.nn.softmax, lambda x: x.T)


def _pytorch() -> list[Library]:
    if importlib.util.find_spec("torch") is None:
        return []
    import torch

    library = Library(
        "PyTorch CUDA",
        torch,
        upload=lambda array: torch.from_numpy(array).cuda(),
        launch=lambda _: None,
        download=lambda x: x.cpu().numpy(),
        copy=torch.neg,
        softmax=lambda x: x.softmax(-1),
        transpose=lambda x: x.T.contiguous(),
    )
    return [library] if torch.cuda.is_available() else []


def chain(xp: Any, x: Any) -> Any:
    """Ten element-wise operators."""
    return xp.sqrt(xp.abs(xp.tanh(x * 0.5 + 1.0) * x - 0.25) + 2.0) * 3.0 - x


def _operations(library: Library, data: np.ndarray) -> dict[str, Callable[[], Any]]:
    xp, x = library.namespace, library.upload(data)
    halves = [library.upload(np.ascontiguousarray(half)) for half in np.split(data, 2, axis=1)]
    return {
        "copy": lambda: library.copy(x),
        "chain": lambda: chain(xp, x),
        "sum": lambda: xp.sum(x),
        "softmax": lambda: library.softmax(x),
        "transpose": lambda: library.transpose(x),
        "concat": lambda: xp.concat(halves, axis=1),
    }


def _expected(data: np.ndarray) -> dict[str, np.ndarray]:
    """The first rows of each result."""
    rows = data[:_CHECKED_ROWS].astype(np.float64)
    return {
        "copy": -rows,
        "chain": chain(np, rows),
        "sum": np.asarray(data.sum(dtype=np.float64)),
        "softmax": np.exp(rows) / np.exp(rows).sum(-1, keepdims=True),
        "transpose": data.T[:_CHECKED_ROWS],
        "concat": rows,
    }


def _kernel_seconds(operation: Callable[[], Any]) -> list[float]:
    with tw.profile() as profile:
        tw.eval(operation())
    return [event.seconds for event in profile.events if event.category == "kernel"]


def bandwidths(library: Library, data: np.ndarray, seconds: float) -> dict[str, dict[str, float]]:
    """GB/s count each input as read once and each result as written once."""
    expected, results = _expected(data), {}

    def repeat(operation: Callable[[], Any]) -> None:
        for _ in range(_CALLS):
            library.launch(result := operation())
        library.wait_for(result)

    for name, operation in _operations(library, data).items():
        library.launch(result := operation())
        error = relative_l2(library.download(result[:_CHECKED_ROWS] if result.ndim else result), expected[name])
        gigabytes = data.nbytes * (2 if result.ndim else 1) / 1e9
        each = statistics.median(sample(repeat, [operation], seconds)) / _CALLS
        results[name] = {"ms": each * 1e3, "gb_per_s": gigabytes / each, "error": error}
        if library.namespace is tw:
            kernels = min((_kernel_seconds(operation) for _ in range(3)), key=sum)
            results[name] |= {"dispatches": len(kernels), "kernel_gb_per_s": gigabytes / sum(kernels)}
    return results


def small_operator_microseconds(library: Library) -> float:
    """The calling thread's time for one operator in a long loop, launches and the final read included."""
    start, offset = (library.upload(np.ones(1024, np.float32)) for _ in range(2))

    def loop() -> float:
        x, started = start, time.thread_time()
        for _ in range(_SMALL_STEPS):
            x = x * 0.5 + offset
        library.wait_for(x)
        return (time.thread_time() - started) / (2 * _SMALL_STEPS) * 1e6

    loop()
    return statistics.median(loop() for _ in range(5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--mebibytes", type=int, default=256, help="of the float32 input")
    parser.add_argument("--seconds", type=float, default=0.25, help="spent on each measurement")
    parser.add_argument("--output", type=Path, default=Path("build/arrays.json"), help="the results")
    arguments = parser.parse_args()

    data = np.random.default_rng(0).random(((arguments.mebibytes << 18) // _COLUMNS, _COLUMNS), np.float32)
    libraries = [_tensorweft(), *_pytorch()]
    results = {library.name: bandwidths(library, data, arguments.seconds) for library in libraries}
    small = {library.name: small_operator_microseconds(library) for library in libraries}
    copy = max(operations["copy"]["gb_per_s"] for operations in results.values())
    print(f"{tw.default_device().name}, {arguments.mebibytes} MiB; the fastest copy reaches {copy:.4g} GB/s")
    for library, operations in results.items():
        print(f"{library}: {small[library]:.1f} µs of host time for a small operator")
        for name, result in operations.items():
            line = "{ms:8.3f} ms {gb_per_s:8.4g} GB/s {share:4.0%} of the copy, error {error:.0e}"
            line += "; {dispatches} dispatches, alone {kernel_gb_per_s:.4g} GB/s" * ("dispatches" in result)
            print(f"  {name:10}" + line.format(share=result["gb_per_s"] / copy, **result))
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    report = {"adapter": tw.default_device().name, "bytes": data.nbytes, "results": results, "small_operator_us": small}
    arguments.output.write_text(json.dumps(report, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
