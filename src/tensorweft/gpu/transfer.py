"""Moves bytes between host and device through staging buffers that are kept."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tensorweft.gpu.pool import Storage
from tensorweft.gpu.raw import COPY_DST, COPY_SRC, MAP_READ, MAP_WRITE, Buffer, Copy, Dispatch, RawDevice
from tensorweft.graph.dtypes import HostArray

_PIECE = 4 << 20  # divides every binding size
_PIECES_IN_FLIGHT = 8
_DIRECT_WRITE = 1 << 20
_THREAD_SHARE = 1 << 20


def _whole_words(size: int) -> int:
    return (size + 3) & ~3


def _pieces(storage: Storage, data: HostArray) -> Iterator[tuple[Buffer, int, HostArray]]:
    """Each piece of the bytes `data`, with the buffer and the offset that it belongs at."""
    span = storage.buffers[0].size
    for start in range(0, data.size, _PIECE):
        yield storage.buffers[start // span], start % span, data[start : start + _PIECE]


class _Readback(NamedTuple):
    staging: Buffer
    size: int
    parts: list[tuple[int, HostArray]]


class Transfers:
    def __init__(self, raw: RawDevice) -> None:
        self._raw = raw
        # One core copies a few GB/s, far less than the bus carries.
        self._copiers = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "tensorweft-copy")
        self._writable: deque[Buffer] = deque()  # each has a map under way
        self._readable: dict[int, list[Buffer]] = {}

    def upload(self, storage: Storage, array: HostArray) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        with self._raw.lock:
            if data.size > _DIRECT_WRITE:
                self._upload_staged(storage, data)
            elif data.size:
                padded = np.pad(data, (0, -data.size % 4)) if data.size % 4 else data
                self._raw.write(storage.buffers[0], 0, padded)

    def start_download(self, requests: Sequence[tuple[Storage, HostArray]], after: Sequence[Dispatch] = ()) -> Download:
        """Queue `after`, then copies that `Download.finish` will deliver into the contiguous arrays."""
        pieces = (piece for storage, array in requests for piece in _pieces(storage, array.reshape(-1).view(np.uint8)))
        download = Download(self, deque(pieces))
        download.request(after)
        return download

    def _upload_staged(self, storage: Storage, data: HostArray) -> None:
        filling: deque[tuple[Copy, list[Future[None]]]] = deque()

        def send() -> None:
            copy, work = filling.popleft()
            for part in work:
                part.result()
            self._raw.unmap(copy.source)
            self._raw.submit(copies=[copy])
            self._raw.start_map(copy.source, MAP_WRITE, _PIECE)
            self._writable.append(copy.source)

        for buffer, offset, piece in _pieces(storage, data):
            if len(filling) == _PIECES_IN_FLIGHT - 2:
                send()
            if len(filling) + len(self._writable) < _PIECES_IN_FLIGHT:
                staging = self._raw.buffer(_PIECE, MAP_WRITE | COPY_SRC)
                self._raw.start_map(staging, MAP_WRITE, _PIECE)
            else:
                staging = self._writable.popleft()
            work = self._start_copy(self._raw.await_map(staging, MAP_WRITE, _PIECE)[: piece.size], piece)
            filling.append((Copy(staging, 0, buffer, offset, _whole_words(piece.size)), work))
        while filling:
            send()

    def _start_copy(self, target: HostArray, source: HostArray) -> list[Future[None]]:
        if source.size < 2 * _THREAD_SHARE:
            np.copyto(target, source)
            return []
        shares = (slice(start, start + _THREAD_SHARE) for start in range(0, source.size, _THREAD_SHARE))
        return [self._copiers.submit(np.copyto, target[share], source[share]) for share in shares]


class Download:
    """Copies on their way to the host. If it is abandoned, its staging buffers are dropped with it."""

    def __init__(self, transfers: Transfers, pieces: deque[tuple[Buffer, int, HostArray]]) -> None:
        self._transfers = transfers
        self._pieces = pieces
        self._under_way: deque[_Readback] = deque()

    def request(self, after: Sequence[Dispatch] = ()) -> None:
        raw, pieces = self._transfers._raw, self._pieces
        copies: list[Copy] = []
        fresh: list[_Readback] = []
        with raw.lock:
            while pieces and len(self._under_way) + len(fresh) < _PIECES_IN_FLIGHT:
                placed, size = [], 0
                while pieces and size + pieces[0][2].size <= _PIECE:
                    placed.append((size, *pieces.popleft()))
                    size += _whole_words(placed[-1][3].size)
                capacity = 1 << max(size - 1, 0xFFFF).bit_length()
                kept = self._transfers._readable.setdefault(capacity, [])
                staging = kept.pop() if kept else raw.buffer(capacity, MAP_READ | COPY_DST)
                copies += [
                    Copy(source, start, staging, at, _whole_words(part.size)) for at, source, start, part in placed
                ]
                fresh.append(_Readback(staging, size, [(at, part) for at, _, _, part in placed]))
            if after or copies:
                raw.submit(after, copies)
            for readback in fresh:
                raw.start_map(readback.staging, MAP_READ, readback.size)
        self._under_way += fresh

    def finish(self) -> None:
        raw = self._transfers._raw
        while self._under_way:
            arrived, work = list(self._under_way), []
            self._under_way.clear()
            for staging, size, parts in arrived:
                mapped = raw.await_map(staging, MAP_READ, size)
                for at, part in parts:
                    work += self._transfers._start_copy(part, mapped[at : at + part.size])
            if self._pieces:
                self.request()
            for share in work:
                share.result()
            for staging, _, _ in arrived:
                raw.unmap(staging)
                self._transfers._readable[staging.size].append(staging)
