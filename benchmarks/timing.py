"""Time-boxed measurement and the error measure."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

Input = TypeVar("Input")
_FEWEST_RUNS = 3
_WARM_UP_SECONDS = 0.8  # an idle GPU takes about this long to reach its full clock


def seconds_of(run: Callable[[Input], object], argument: Input) -> float:
    started = time.perf_counter()
    run(argument)
    return time.perf_counter() - started


def sample(run: Callable[[Input], object], inputs: Sequence[Input], seconds: float) -> list[float]:
    """Call `run` on each input in turn to warm up and then for about `seconds`; return the later durations."""
    arguments = itertools.cycle(inputs)
    durations: list[float] = []
    for span in (_WARM_UP_SECONDS, seconds):
        durations, deadline = [], time.perf_counter() + span
        while len(durations) < _FEWEST_RUNS or time.perf_counter() < deadline:
            durations.append(seconds_of(run, next(arguments)))
    return durations


def relative_l2(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        raise ValueError(f"the output has shape {actual.shape}, not {expected.shape}")
    difference = np.subtract(actual, expected, dtype=np.float64)
    return float(np.sqrt(np.square(difference).sum() / np.square(expected, dtype=np.float64).sum()))
