"""The device copies of constants. Each lives as long as a plan that uses it."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from weakref import WeakValueDictionary

import numpy as np

from tensorweft.gpu.device import Gpu
from tensorweft.gpu.forks import check_process
from tensorweft.gpu.pool import Storage
from tensorweft.graph.constant import Constant, ConstantInParts
from tensorweft.graph.dtypes import DType, HostArray
from tensorweft.runtime.arrays import DeviceArray, to_device

_WORKERS = min(os.cpu_count() or 1, 8)
_ARRAYS_AHEAD = 2 * _WORKERS
_LARGEST_WHOLE = 16 << 20  # bytes. Fresh memory is slow to touch, and an allocator reuses only small blocks.
_uploaded: WeakValueDictionary[tuple[Gpu, Constant], DeviceArray] = WeakValueDictionary()
_uploading = threading.Lock()  # or plans that compile together would each bring their own copy


class _ReadAhead:
    """The arrays of the `whole` constants, and then the parts of the `large` ones.

    Laying weights out is host work worth several cores. Only a few arrays are in memory at a time.
    """

    def __init__(self, constants: Sequence[Constant]) -> None:
        self.large = [x for x in constants if isinstance(x, ConstantInParts) and x.nbytes > _LARGEST_WHOLE]
        self.whole = [data for data in constants if data not in self.large]
        self._loaders = iter([*(x.array for x in self.whole), *(part for x in self.large for part in x.parts)])
        self._workers = ThreadPoolExecutor(_WORKERS, "tensorweft-weights")
        self._started: deque[Future[HostArray]] = deque()

    def take(self, count: int) -> Iterator[HostArray]:
        for _ in range(count):
            for loader in itertools.islice(self._loaders, _ARRAYS_AHEAD + 1 - len(self._started)):
                self._started.append(self._workers.submit(lambda load: np.asarray(load(), order="C"), loader))
            yield self._started.popleft().result()

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)


def _upload(
    gpu: Gpu, constants: Sequence[Constant], progress: Callable[[int], object]
) -> dict[Constant, DeviceArray | None]:
    check_process()
    types: deque[tuple[tuple[int, ...], DType]] = deque()

    def noted(array: HostArray) -> HostArray:
        types.append((array.shape, array.dtype))
        progress(array.nbytes)
        return array

    with _uploading:
        found = {data: _uploaded.get((gpu, data)) for data in constants}
        missing = [data for data, array in found.items() if array is None]
        with contextlib.closing(_ReadAhead(missing)) as arrays:
            storages = gpu.store_constants(map(noted, arrays.take(len(arrays.whole))))
            for data, storage in zip(arrays.whole, storages, strict=True):
                found[data] = _uploaded[gpu, data] = DeviceArray(gpu, storage, *types.popleft())
            for data in arrays.large:
                storage = gpu.store_parts(data.nbytes, map(noted, arrays.take(len(data.parts))))
                found[data] = _uploaded[gpu, data] = DeviceArray(gpu, storage, data.shape, data.dtype)
    return found


def adopt(gpu: Gpu, data: ConstantInParts, storage: Storage) -> DeviceArray:
    """Makes `storage`, which the caller has filled, the copy of `data` for as long as the result lives."""
    array = _uploaded[gpu, data] = DeviceArray(gpu, storage, data.shape, data.dtype)
    return array


def on_device(
    gpu: Gpu, constants: Sequence[Constant | DeviceArray], progress: Callable[[int], object] = id
) -> list[DeviceArray]:
    """`progress` is told the bytes of each constant that has to be uploaded."""
    found = {data: _uploaded.get((gpu, data)) for data in constants if isinstance(data, Constant)}
    if missing := [data for data, array in found.items() if array is None]:
        found |= _upload(gpu, missing, progress)
    return [to_device(gpu, found[data] if isinstance(data, Constant) else data) for data in constants]  # type: ignore[arg-type]
