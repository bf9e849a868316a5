"""Brings a long series of arrays to the device, while several threads read the next ones."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tensorweft.gpu.raw import COPY_SRC, MAP_WRITE, Buffer, Copy, RawDevice
from tensorweft.gpu.transfer import whole_words
from tensorweft.graph.dtypes import HostArray

_READERS = min(os.cpu_count() or 1, 8)
_COPIES_IN_FLIGHT = 3  # so that a staging buffer is mapped again by the time it is needed


def stream(raw: RawDevice, target: Buffer, readers: Iterable[Callable[[], HostArray]]) -> Generator[Copy]:
    """For each reader, a copy of its array to the start of `target`. Submit it before you ask for the next."""
    filling: deque[tuple[Buffer, Future[int]]] = deque()
    mapping: deque[Buffer] = deque()

    def start_map(staging: Buffer) -> None:
        with raw.lock:
            raw.start_map(staging, MAP_WRITE, target.size)
        mapping.append(staging)

    def finish_oldest() -> Copy:
        size = filling[0][1].result()
        staging, _ = filling.popleft()
        raw.unmap(staging)
        return Copy(staging, 0, target, 0, size)

    # Leaving this block waits for the threads, so the staging buffers outlive their writes even after a fault.
    with ThreadPoolExecutor(_READERS, "tensorweft-stream") as threads:
        for read in readers:
            if len(filling) == _READERS:
                yield (copy := finish_oldest())
                start_map(copy.source)
            if len(mapping) < _COPIES_IN_FLIGHT:
                start_map(raw.buffer(target.size, MAP_WRITE | COPY_SRC))
                mapping.rotate()  # the new one is ready first
            mapped = raw.await_map(mapping[0], MAP_WRITE, target.size)
            filling.append((mapping[0], threads.submit(_fill, mapped, read)))
            mapping.popleft()
        while filling:
            yield finish_oldest()
    for staging in mapping:  # or the driver's answers would be kept for ever
        raw.await_map(staging, MAP_WRITE, target.size)


def _fill(mapped: HostArray, read: Callable[[], HostArray]) -> int:
    """Returns the bytes that were written, rounded up to whole words."""
    data = read().reshape(-1).view(np.uint8)
    mapped[: data.size] = data
    return whole_words(data.size)
