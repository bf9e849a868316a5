"""Cuts long work into short submissions: desktop systems reset a GPU that is busy with one for two seconds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tensorweft.gpu.device import MAX_WORKGROUPS
from tensorweft.gpu.raw import Dispatch, RawDevice


class Work(NamedTuple):
    dispatch: Dispatch
    flops: int
    workgroups: int


def _parts(work: Work, most_flops: int) -> Iterator[tuple[int, Dispatch]]:
    """Each part's first workgroup and its dispatch, which has no surplus: that would repeat another part's work."""
    step = min(max(work.workgroups * most_flops // work.flops, 1), MAX_WORKGROUPS)
    for first in range(0, work.workgroups, step):
        yield first, work.dispatch._replace(x=min(step, work.workgroups - first), y=1)


def submit_paced(
    raw: RawDevice, launches: Sequence[Work], most_flops: int, set_first_group: Callable[[int, int], None], start: int
) -> int:
    """Returns the number of dispatches. The `launches` are a plan's, from number `start` on.

    `set_first_group(launch, group)` takes effect in the queue's order.
    """
    batch: list[Dispatch] = []
    flops = count = 0
    for at, work in enumerate(launches, start):
        if batch and flops + work.flops > most_flops:
            raw.submit(raw.record(batch))
            batch, flops = [], 0
        if work.flops <= most_flops:
            batch.append(work.dispatch)
            flops, count = flops + work.flops, count + 1
            continue
        for first, part in _parts(work, most_flops):
            set_first_group(at, first)
            raw.submit(raw.record([part]))
            count += 1
        set_first_group(at, 0)
    if batch:
        raw.submit(raw.record(batch))
    return count
