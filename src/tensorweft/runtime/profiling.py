"""Records where time goes: kernels by the device's clock, everything else by the host's."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Category = Literal["kernel", "upload", "download", "host", "compile"]


@dataclass(frozen=True)
class Event:
    category: Category
    name: str
    start: float  # seconds on the clock of `time.perf_counter`
    seconds: float
    nodes: tuple[str, ...] = ()  # the model's names for what a kernel computes
    bytes_moved: int = 0
    flops: int = 0


@dataclass
class Profile:
    events: list[Event] = field(default_factory=list)
    wall_seconds: float = 0.0

    def seconds(self, category: Category) -> float:
        return sum(event.seconds for event in self.events if event.category == category)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the Chrome trace format, which Perfetto opens."""
        origin = min((event.start for event in self.events), default=0.0)
        tracks = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
            for track, name in ((1, "host"), (2, "device"))
        ]
        spans = [
            {
                "ph": "X",
                "name": event.name,
                "cat": event.category,
                "pid": 1,
                "tid": 2 if event.category == "kernel" else 1,
                "ts": (event.start - origin) * 1e6,
                "dur": event.seconds * 1e6,
                "args": {"nodes": event.nodes, "bytes": event.bytes_moved, "flops": event.flops},
            }
            for event in self.events
        ]
        Path(path).write_text(json.dumps({"traceEvents": tracks + spans}), encoding="utf-8")


_active: ContextVar[Profile | None] = ContextVar("profile", default=None)
active = _active.get
_NOTHING = nullcontext()


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every kernel, transfer and host step inside the block. Kernels run one by one meanwhile."""
    result = Profile()
    token, started = _active.set(result), time.perf_counter()
    try:
        yield result
    finally:
        result.wall_seconds = time.perf_counter() - started
        _active.reset(token)


def span(category: Category, name: str, bytes_moved: int = 0) -> AbstractContextManager[None]:
    recording = _active.get()
    return _NOTHING if recording is None else _span(recording, category, name, bytes_moved)


@contextmanager
def _span(recording: Profile, category: Category, name: str, bytes_moved: int) -> Iterator[None]:
    started = time.perf_counter()
    yield
    recording.events.append(Event(category, name, started, time.perf_counter() - started, (), bytes_moved))
