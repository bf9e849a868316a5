"""Measures square matrix products of Tensors that are already on the device. TENSORWEFT_DRIVER picks the driver."""

from __future__ import annotations

import argparse
import json
import statistics
from pathlib import Path

import numpy as np

import tensorweft as tw
from benchmarks.export import PRECISIONS
from benchmarks.timing import relative_l2, sample

_CHAIN = 16  # products between two waits, so that the wait itself hardly counts
_CHECKED_ROWS = 32


def measure(size: int, precision: str, seconds: float) -> dict[str, float | str]:
    random = np.random.default_rng(0)
    left, right = (random.standard_normal((size, size), np.float32) for _ in range(2))
    left, right = left.astype(precision), (right / size**0.5).astype(precision)
    start, factor = tw.asarray(left), tw.asarray(right)
    tw.eval(start, factor)

    def chain(product: tw.Tensor) -> None:
        for _ in range(_CHAIN):
            product = product @ factor
            tw.eval(product)
        float(product[0, 0])

    rows = random.integers(0, size, _CHECKED_ROWS)
    error = relative_l2(np.asarray(start @ factor)[rows], left[rows].astype(np.float64) @ right.astype(np.float64))
    each = statistics.median(sample(chain, [start], seconds)) / _CHAIN
    return {"precision": precision, "ms": each * 1e3, "tflops": 2 * size**3 / each / 1e12, "error": error}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--size", type=int, default=4096, help="of every side")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="of the operands")
    parser.add_argument("--seconds", type=float, default=0.5, help="spent on each measurement")
    parser.add_argument("--output", type=Path, default=Path("build/matmul.json"), help="the results")
    arguments = parser.parse_args()

    adapter = tw.default_device().name
    print(adapter)
    results = []
    for precision in arguments.precisions:
        results.append(measure(arguments.size, precision, arguments.seconds))
        print("{precision}: {ms:.3f} ms, {tflops:.3g} TFLOP/s, error {error:.1e}".format(**results[-1]), flush=True)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    report = {"adapter": adapter, "size": arguments.size, "results": results}
    arguments.output.write_text(json.dumps(report, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
