"""Fills the models folder with whatever the chosen cases lack: ONNX files and reference outputs."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.catalog import DEFAULT_FOLDER, Architecture, Case, select

PRECISIONS = ["float32", "float16"]
_THREADS = 4


def _write_files(architecture: Architecture, precision: str, cases: list[Case], folder: Path, threads: int) -> None:
    if not architecture.onnx_file(folder, precision).exists():
        from benchmarks import networks

        networks.write(architecture, precision, folder, threads)
    if cases:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        file = architecture.onnx_file(folder, precision)
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        for case in cases:
            np.save(case.reference_file(folder), [session.run(None, feeds)[0] for feeds in case.feeds()])


def export(cases: list[Case], precisions: list[str], folder: Path) -> None:
    """A model that fails to export is reported and does not stop the others."""
    folder.mkdir(parents=True, exist_ok=True)
    tasks = []
    for precision in dict.fromkeys(["float32", *precisions]):
        unchecked = [case for case in cases if precision == "float32" and not case.reference_file(folder).exists()]
        for architecture in {case.architecture.name: case.architecture for case in cases}.values():
            own = [case for case in unchecked if case.architecture == architecture]
            if own or not architecture.onnx_file(folder, precision).exists():
                tasks.append((architecture, precision, own))
    cores = os.cpu_count() or 1
    threads = min(_THREADS, max(cores // 2, 1))
    with ProcessPoolExecutor(max(cores - 1, 1), multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(_write_files, *task, folder, threads) for task in tasks]
        for (architecture, precision, _), future in zip(tasks, futures, strict=True):
            if error := future.exception():
                print(f"cannot export {architecture.name} in {precision}: {error!r}", file=sys.stderr)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--models", nargs="+", default=["main"], help="suites, architectures or cases of catalog.py")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--models-dir", type=Path, default=DEFAULT_FOLDER, help="where exported models are kept")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    arguments = parser.parse_args()
    export(select(arguments.models), arguments.precisions, arguments.models_dir)
