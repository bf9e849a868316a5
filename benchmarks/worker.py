"""Runs one contender in a process of its own, so that a crash or a hang costs one result."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.catalog import Case
from benchmarks.engines import ENGINES, Contender
from benchmarks.timing import relative_l2, sample, seconds_of

Result = dict[str, Any]
# Beyond these an answer counts as wrong, and its time is left out of every ratio.
TOLERANCE = {"float32": 1e-4, "float16": 5e-2}


class _Trial:
    def __init__(self, contender: Contender) -> None:
        self._contender = contender
        self._engine = ENGINES[contender.engine](contender)

    def load(self, case: Case, folder: Path) -> Result:
        self._feeds = case.feeds(self._contender.file_precision)
        self._expected = np.load(case.reference_file(folder))
        started = time.perf_counter()
        self._engine.load(case, folder)
        loaded = time.perf_counter()
        self._engine.run(self._feeds[0])
        return {"load_s": loaded - started, "first_answer_s": time.perf_counter() - started}

    def measure(self, seconds: float, tune: bool) -> Result:
        engine = self._engine
        tuning = {"tune_s": seconds_of(engine.tune, self._feeds[0])} if tune else {}
        durations = sample(engine.run, self._feeds, seconds)
        pairs = zip(self._feeds, self._expected, strict=True)
        error = float(np.max([relative_l2(engine.run(feeds), expected) for feeds, expected in pairs]))
        low, median, high = np.percentile(durations, [10, 50, 90]) * 1e3
        result = {"median_ms": median, "p10_ms": low, "p90_ms": high, "runs": len(durations), "error": error}
        if not error <= TOLERANCE[self._contender.precision]:
            result["failure"] = f"wrong answer: relative error {error:.1e}, in {median:.2f} ms"
        return result | tuning | engine.facts()


def _serve(contender: Contender, connection: Connection) -> None:
    faulthandler.enable()
    try:
        trial = _Trial(contender)
        while True:
            method, arguments = connection.recv()
            connection.send(getattr(trial, method)(*arguments))
    except Exception as error:
        traceback.print_exc(limit=-6)
        connection.send({"failure": f"{type(error).__name__}: {error}"[:300]})
        os._exit(1)


class Worker:
    def __init__(self, contender: Contender) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(contender, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def ask(self, method: str, *arguments: Any) -> None:
        """Start a method of `_Trial`."""
        self._method, self._asked = method, time.monotonic()
        try:
            self._connection.send((method, arguments))
        except OSError:
            return  # the process has ended; `answer` says why

    def answer(self, timeout: float) -> Result:
        try:
            if self._connection.poll(max(self._asked + timeout - time.monotonic(), 0)):
                return self._connection.recv()
        except (EOFError, OSError):
            self._process.join()
            return {"failure": f"crashed with exit code {self._process.exitcode}"}
        self.stop()
        return {"failure": f"did not {self._method} in {timeout:g} s"}

    def stop(self) -> None:
        self._process.kill()
