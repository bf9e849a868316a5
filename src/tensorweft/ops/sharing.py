"""Tensors to and from wgpu buffers, without a copy."""

from __future__ import annotations

import math
from typing import Any

from tensorweft.errors import UnsupportedError
from tensorweft.gpu.device import Gpu
from tensorweft.gpu.sharing import BorrowedStorage, lend
from tensorweft.ops.arguments import Operand, ShapeLike, as_dtype, as_node, as_shape
from tensorweft.runtime.arrays import DeviceArray, Reading, checks_of, leaf, to_device
from tensorweft.runtime.devices import default_device, shared_gpu_of
from tensorweft.runtime.tracing import current_tracer
from tensorweft.tensor import pending
from tensorweft.tensor.core import Tensor


def _gpu() -> Gpu:
    if current_tracer() is not None:
        raise UnsupportedError("buffers cannot be exchanged inside a compiled function; pass tensors in and out")
    return shared_gpu_of(default_device())


def from_wgpu(buffer: Any, shape: ShapeLike, dtype: Any) -> Tensor:
    """The row-major tensor at the start of a `wgpu.GPUBuffer` of the default device.

    tensorweft never writes to it. Lazy work reads it when it runs, so `tw.eval` results before you change it.
    """
    gpu, sizes, dtype = _gpu(), tuple(map(int, as_shape(shape))), as_dtype(dtype)
    storage = BorrowedStorage(gpu, buffer, math.prod(sizes) * dtype.itemsize)
    return Tensor(leaf(DeviceArray(gpu, storage, sizes, dtype)))


def to_wgpu(x: Operand, /) -> Any:
    """The `wgpu.GPUBuffer` on the default device that starts with the row-major elements of `x`.

    It may be longer than they are. Work that you submit afterwards sees them; it must not change them.
    """
    gpu = _gpu()
    array = to_device(gpu, pending.resident_values([as_node(x)])[0])
    if checks := checks_of([array]):
        Reading(gpu, [], checks).finish()  # an index out of range has no later chance to raise
    return lend(gpu, array.storage)
