"""Runs a text model at every length in a range: how often is it traced, and what does a new length cost?"""

from __future__ import annotations

import argparse
import dataclasses
import json
import statistics
from pathlib import Path

import numpy as np
import onnxruntime

import tensorweft as tw
from benchmarks.catalog import DEFAULT_FOLDER, select
from benchmarks.export import export
from benchmarks.timing import relative_l2, seconds_of

_REPEATS = 5
_WARM_UP_STEP = 13  # every thirteenth length warms up; the others are unseen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="minilm", help="a text model of catalog.py")
    parser.add_argument("--shortest", type=int, default=5, help="in tokens")
    parser.add_argument("--longest", type=int, default=200, help="in tokens")
    parser.add_argument("--models-dir", type=Path, default=DEFAULT_FOLDER, help="where exported models are kept")
    parser.add_argument("--output", type=Path, default=Path("build/lengths.json"), help="the results")
    arguments = parser.parse_args()

    case = select([arguments.model])[0]
    export([case], ["float32"], arguments.models_dir)
    file = case.architecture.onnx_file(arguments.models_dir, "float32")
    session = tw.InferenceSession(file)
    random = np.random.default_rng(0)
    lengths = list(range(arguments.shortest, arguments.longest + 1))
    feeds = {length: case.architecture.inputs.draw(random, batch=1, length=length) for length in lengths}

    def run(length: int) -> np.ndarray:
        return session.run(None, feeds[length])[0]

    warm_up = sorted({*lengths[::_WARM_UP_STEP], lengths[-1]})
    for length in warm_up:
        run(length)
    after_warm_up = tw.stats()
    rows = []
    for length in random.permutation([length for length in lengths if length not in warm_up]).tolist():
        first, *repeats = (seconds_of(run, length) * 1e3 for _ in range(1 + _REPEATS))
        rows.append({"length": length, "unseen_ms": first, "repeated_ms": statistics.median(repeats)})
    at_end = tw.stats()

    reference = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    checked = [row["length"] for row in rows[:8]]
    ratios = [row["unseen_ms"] / row["repeated_ms"] for row in rows]
    summary = {
        "adapter": tw.default_device().name,
        "after_warm_up": dataclasses.asdict(after_warm_up),
        "at_end": dataclasses.asdict(at_end),
        "unseen_ms": statistics.median(row["unseen_ms"] for row in rows),
        "repeated_ms": statistics.median(row["repeated_ms"] for row in rows),
        "ratio_median": statistics.median(ratios),
        "ratio_p90": np.percentile(ratios, 90),
        "ratio_max": max(ratios),
        "error": max(relative_l2(run(length), reference.run(None, feeds[length])[0]) for length in checked),
    }
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text(json.dumps({**summary, "lengths": rows}, indent=1), encoding="utf-8")
    for name, value in summary.items():
        print(f"{name}: {value:.3g}" if isinstance(value, float) else f"{name}: {value}")


if __name__ == "__main__":
    main()
