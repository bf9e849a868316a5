"""Memory for a tensor that extends another, such as a cache that grows by a row in each step.

The two share one storage, which records how far it is filled. Only a tensor that reaches that mark is extended in
place, so no tensor ever changes, and extending one twice gives two right results.
"""

from __future__ import annotations

import math
from collections.abc import Container

from tensorweft.gpu.device import Gpu
from tensorweft.gpu.pool import Storage
from tensorweft.gpu.raw import Copy
from tensorweft.gpu.transfer import whole_words
from tensorweft.runtime.arrays import Array, DeviceArray, to_device

_SPARE_ROWS, _SPARE_SHARE = 256, 16
_MOST_SPARE_BYTES = 16 << 20  # unless the share is more


def extended_in_place(gpu: Gpu, past: Array, size: int, being_read: Container[Storage]) -> Storage | None:
    """The storage of `past`, claimed for `size` bytes in all, if it has the room."""
    if not isinstance(past, DeviceArray) or past.gpu is not gpu:
        return None
    storage = past.storage
    if (
        storage.filled != math.prod(past.shape) * past.dtype.itemsize
        or size > storage.capacity
        or storage in being_read
    ):
        return None
    storage.filled = size
    return storage


def is_outgrown(gpu: Gpu, past: Array, size: int) -> bool:
    return isinstance(past, DeviceArray) and past.gpu is gpu and 0 < past.storage.capacity < size


def extended_copy(gpu: Gpu, past: Array, size: int) -> Storage:
    """New storage that starts with `past`, and has room to spare."""
    row = math.prod(past.shape[1:]) * past.dtype.itemsize
    capacity = size + max(size // _SPARE_SHARE, min(_SPARE_ROWS * row, _MOST_SPARE_BYTES))
    outgrown = is_outgrown(gpu, past, size)
    # The pool would keep every size that a cache passes through as it grows.
    storage = gpu.pool.allocate(capacity, reusable=not outgrown)
    storage.filled, storage.capacity = size, sum(buffer.size for buffer in storage.buffers)
    if not isinstance(past, DeviceArray):
        gpu.transfers.upload(storage, past)
        return storage
    copies, left = [], whole_words(row * past.shape[0])
    for source, target in zip(to_device(gpu, past).storage.buffers, storage.buffers, strict=False):
        copies.append(Copy(source, 0, target, 0, min(left, gpu.target.binding_bytes)))
        left -= copies[-1].size
    gpu.raw.submit(gpu.raw.record(copies=copies))
    if outgrown:
        past.storage = storage  # the old one goes now, or a model's whole cache would be there twice
    return storage
