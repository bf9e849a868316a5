"""Moves bytes between host and device through staging buffers that are kept."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np

from tensorweft.gpu.pool import Storage
from tensorweft.gpu.raw import COPY_DST, COPY_SRC, MAP_READ, MAP_WRITE, Buffer, Copy, RawDevice
from tensorweft.graph.dtypes import HostArray

_PIECE = 4 << 20  # divides every binding size
_PIECES_IN_FLIGHT = 8
_PAGE, _MANY_PAGES = 4096, 1 << 17
# Up to these sizes the driver's own staging is as fast as ours.
_DIRECT_WRITE = {"wgpu": 1 << 20, "dawn": 1 << 17}
_THREAD_SHARE = 3 << 19
_COPIERS = min(os.cpu_count() or 1, 6)


def whole_words(size: int) -> int:
    return (size + 3) & ~3


def _pieces(storage: Storage, data: HostArray) -> list[tuple[Buffer, int, HostArray]]:
    """Each piece of the bytes `data`, with the buffer and the offset that it belongs at."""
    buffers = storage.buffers
    if 0 < data.size <= _PIECE:
        return [(buffers[0], 0, data)]
    span = buffers[0].size
    return [(buffers[at // span], at % span, data[at : at + _PIECE]) for at in range(0, data.size, _PIECE)]


class _Readback(NamedTuple):
    staging: Buffer
    size: int
    parts: list[tuple[int, HostArray]]


class Transfers:
    def __init__(self, raw: RawDevice) -> None:
        self._raw = raw
        self._copiers = ThreadPoolExecutor(_COPIERS, "tensorweft-copy")
        self._writable: deque[Buffer] = deque()  # each has a map under way
        self._readable: dict[int, list[Buffer]] = {}

    def upload(self, storage: Storage, array: HostArray) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        with self._raw.lock:
            if data.size > _DIRECT_WRITE[self._raw.driver]:
                self._upload_staged(storage, data)
            elif data.size:
                padded = np.pad(data, (0, -data.size % 4)) if data.size % 4 else data
                self._raw.write(storage.buffers[0], 0, padded)

    def start_download(self, requests: Sequence[tuple[Storage, HostArray]]) -> Download:
        """Queue copies that `Download.finish` will deliver into the contiguous arrays."""
        download = Download(self, requests)
        download.request()
        return download

    def _upload_staged(self, storage: Storage, data: HostArray) -> None:
        raw, pieces = self._raw, _pieces(storage, data)
        for first in range(0, len(pieces), _PIECES_IN_FLIGHT):
            batch = pieces[first : first + _PIECES_IN_FLIGHT]
            while len(self._writable) < len(batch):
                staging = raw.buffer(_PIECE, MAP_WRITE | COPY_SRC)
                raw.start_map(staging, MAP_WRITE, _PIECE)
                self._writable.append(staging)
            copies = [Copy(self._writable.popleft(), 0, to, at, whole_words(piece.size)) for to, at, piece in batch]
            mapped = [raw.await_map(copy.source, MAP_WRITE, _PIECE) for copy in copies]
            self._copy([(target[: piece.size], piece) for target, (_, _, piece) in zip(mapped, batch, strict=True)])
            for copy in copies:
                raw.unmap(copy.source)
            raw.submit(raw.record(copies=copies))
            for copy in copies:
                raw.start_map(copy.source, MAP_WRITE, _PIECE)
                self._writable.append(copy.source)

    def _copy(self, pairs: list[tuple[HostArray, HostArray]]) -> None:
        """Copy each source into its target. One core moves a few GB/s, far less than the bus carries."""
        workers = min(sum([source.size for _, source in pairs]) // _THREAD_SHARE, _COPIERS)
        if workers < 2:
            for target, source in pairs:
                target[:] = source
            return
        others = [self._copiers.submit(_copy_share, pairs, share, workers) for share in range(1, workers)]
        try:
            _copy_share(pairs, 0, workers)
        finally:
            wait(others)  # the memory may be unmapped once this returns


def _copy_share(pairs: list[tuple[HostArray, HostArray]], share: int, shares: int) -> None:
    total = sum([source.size for _, source in pairs])
    start, end = total * share // shares, total * (share + 1) // shares
    for target, source in pairs:
        if start < source.size and end > 0:
            target[max(start, 0) : end] = source[max(start, 0) : end]
        start, end = start - source.size, end - source.size


class Download:
    """Copies on their way to the host. If it is abandoned, its staging buffers are dropped with it."""

    def __init__(self, transfers: Transfers, requests: Sequence[tuple[Storage, HostArray]]) -> None:
        self._transfers = transfers
        self._unqueued = requests  # keeps their memory from the pool until the last copy is queued
        self._pieces: deque[tuple[Buffer, int, HostArray]] = deque()
        for storage, array in requests:
            self._pieces += _pieces(storage, array.reshape(-1).view(np.uint8))
        self._under_way: deque[_Readback] = deque()

    def request(self) -> None:
        raw, pieces = self._transfers._raw, self._pieces
        copies: list[Copy] = []
        fresh: list[_Readback] = []
        with raw.lock:
            while pieces and len(self._under_way) + len(fresh) < _PIECES_IN_FLIGHT:
                size, parts = 0, []
                for _, _, part in pieces:
                    if size + part.size > _PIECE:
                        break
                    parts.append((size, part))
                    size += whole_words(part.size)
                capacity = 1 << max(size - 1, 0xFFFF).bit_length()
                kept = self._transfers._readable.setdefault(capacity, [])
                staging = kept.pop() if kept else raw.buffer(capacity, MAP_READ | COPY_DST)
                for at, part in parts:
                    source, start, _ = pieces.popleft()
                    copies.append(Copy(source, start, staging, at, whole_words(part.size)))
                fresh.append(_Readback(staging, size, parts))
            if copies:
                raw.submit(raw.record(copies=copies))
            for readback in fresh:
                raw.start_map(readback.staging, MAP_READ, readback.size)
        self._under_way += fresh
        if not pieces:
            self._unqueued = ()

    def finish(self) -> None:
        raw = self._transfers._raw
        for _, size, parts in self._under_way:
            for _, part in parts if size > _MANY_PAGES else ():
                part[::_PAGE] = 0  # take the page faults while the device is still working
        while self._under_way:
            arrived, pairs = list(self._under_way), []
            self._under_way.clear()
            for staging, size, parts in arrived:
                mapped = raw.await_map(staging, MAP_READ, size)
                pairs += [(part, mapped[at : at + part.size]) for at, part in parts]
            if self._pieces:
                self.request()
            self._transfers._copy(pairs)
            for staging, _, _ in arrived:
                raw.unmap(staging)
                self._transfers._readable[staging.size].append(staging)
