"""One open WebGPU device."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

from tensorweft.errors import DeviceError, UnsupportedError
from tensorweft.gpu.adapters import FLOAT64_FEATURES, SUBGROUP_FEATURES, Adapter
from tensorweft.gpu.clock import Clock
from tensorweft.gpu.pipelines import Pipelines
from tensorweft.gpu.pool import BufferSlice, Pool, Storage, aligned
from tensorweft.gpu.prerecorded import CommandCache
from tensorweft.gpu.raw import Buffer, Dispatch, RawDevice
from tensorweft.gpu.target import Target
from tensorweft.gpu.transfer import Transfers
from tensorweft.gpu.vendors import expected_hardware
from tensorweft.graph.dtypes import HostArray

Item = TypeVar("Item")
MAX_WORKGROUPS = 65535
_SHARED_BUFFER_BYTES = 16 << 20  # the host holds as much while it fills one
_DEVICE_FILLED_BUFFER_BYTES = 256 << 20
_WEBGPU_LIMITS = {
    "max-storage-buffer-binding-size": 128 << 20,
    "max-buffer-size": 256 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-uniform-buffer-binding-size": 64 << 10,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroups-per-dimension": MAX_WORKGROUPS,
    "min-uniform-buffer-offset-alignment": 256,
    "min-storage-buffer-offset-alignment": 256,
}
_HOST_FEATURES = {"timestamp-query", "implicit-device-synchronization"}
_MATRIX_FEATURES = {"chromium-experimental-subgroup-matrix", "subgroup-size-control"}
_SHADER_FEATURES = {"shader-f16", *FLOAT64_FEATURES, *SUBGROUP_FEATURES, *_MATRIX_FEATURES}
# Of one submission: under a second's work for a slow device of each kind.
_MOST_FLOPS = {"discrete": 1 << 40, "integrated": 1 << 35, "software": 1 << 30}


def _group_neighbours(items: Iterable[Item], size_of: Callable[[Item], int], most_bytes: int) -> Iterator[list[Item]]:
    """An item that is larger than `most_bytes` is a group of its own."""
    group: list[Item] = []
    room = most_bytes
    for item in items:
        if group and aligned(size_of(item)) > room:
            yield group
            group, room = [], most_bytes
        group.append(item)
        room -= aligned(size_of(item))
    yield group


class BufferHolder(Protocol):
    def forget_buffers(self) -> None: ...


class Holders:
    """Cached bind groups keep buffers alive, so their holders must let go when the pool does."""

    def __init__(self) -> None:
        # A WeakSet cannot be listed while another thread adds to it.
        self._holders: WeakKeyDictionary[BufferHolder, None] = WeakKeyDictionary()

    def add(self, holder: BufferHolder) -> None:
        self._holders[holder] = None

    def __iter__(self) -> Iterator[BufferHolder]:
        return (holder for reference in self._holders.keyrefs() if (holder := reference()))


class Gpu:
    """A new one trusts its driver. `opening.py` turns off the features that fail the self-check."""

    failed_checks: Mapping[str, str] = {}  # each with its reason
    dawn_fault = ""  # why this device is wgpu's, though Dawn should have served
    under_other_driver: Gpu | None = None  # the same GPU, once both drivers have been needed

    def __init__(self, adapter: Adapter, webgpu_limits: bool, opened: Any = None) -> None:
        """`opened` is a device of the caller's own on `adapter`."""
        self.adapter = adapter
        self.has_webgpu_limits = webgpu_limits
        wanted = _HOST_FEATURES if webgpu_limits else _HOST_FEATURES | _SHADER_FEATURES
        features = wanted & set((opened or adapter.handle).features)
        try:
            self._device = opened or adapter.unused_handle().request_device_sync(
                required_features=sorted(features), required_limits=_WEBGPU_LIMITS if webgpu_limits else {}
            )
        except Exception as error:
            raise DeviceError(f"cannot open {adapter}: {error}") from error
        limits = self._device.limits
        binding = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 1 << 31)
        hardware = expected_hardware(adapter.vendor, adapter.kind, adapter.name)
        subgroup_sizes = adapter.subgroup_sizes or hardware.subgroup_sizes
        self.target = Target(
            compiler="tint" if adapter.driver == "dawn" else "naga",
            binding_bytes=1 << (binding.bit_length() - 1),
            storage_bindings=min(limits["max-storage-buffers-per-shader-stage"], 24),
            workgroup_bytes=limits["max-compute-workgroup-storage-size"],
            f16="shader-f16" in features,
            f64=features >= FLOAT64_FEATURES,
            subgroups=bool(features & SUBGROUP_FEATURES),
            min_subgroup_size=subgroup_sizes[0],
            max_subgroup_size=subgroup_sizes[1],
            matrix_unit=None if webgpu_limits else adapter.matrix_unit,
            # Both drivers accept it everywhere, but Metal and FXC can only spell it out.
            packed_dot=not (webgpu_limits or adapter.vendor == "apple" or adapter.uses_fxc),
            unrolls=adapter.kind != "software",
            slow_shader_compiler=adapter.uses_fxc,
            vendor=adapter.vendor,
            unified_memory=adapter.kind in ("integrated", "software"),
            cores=hardware.cores,
            core_workgroup_bytes=max(hardware.core_workgroup_bytes, limits["max-compute-workgroup-storage-size"]),
            parallelism=hardware.parallelism,
        )
        self.has_timestamps = "timestamp-query" in features
        self.raw = RawDevice(adapter.driver, self._device, spin_seconds=0 if adapter.kind == "software" else 0.02)
        self.pool = Pool(self.raw, self.target.binding_bytes, self._release_bind_groups)
        self.prerecorded = CommandCache(self.raw)
        self.transfers = Transfers(self.raw)
        self.clock = Clock(self.raw, self._device, self.transfers)
        self.pipelines = Pipelines(self.raw, self._device)
        self.holders = Holders()
        self.most_flops = _MOST_FLOPS.get(adapter.kind, _MOST_FLOPS["integrated"])
        self.raw.may_be_destroyed = opened is not None

    @property
    def wrapper(self) -> Any:
        """The driver's Python object for the device."""
        return self._device

    @property
    def name(self) -> str:
        return str(self.adapter)

    def features_in_use(self) -> list[str]:
        """By their names in the self-check."""
        target = self.target
        optional = {
            "float16": target.f16,
            "subgroups": target.subgroups,
            "matrix units": target.matrix_unit,
            "timestamps": self.has_timestamps,
        }
        return ["basics", "NaN and infinity", *(name for name, is_on in optional.items() if is_on)]

    def store(self, array: HostArray, reusable: bool = True) -> Storage:
        storage = self.pool.allocate(array.nbytes, reusable)
        self.transfers.upload(storage, array)
        return storage

    def store_constants(self, arrays: Iterable[HostArray]) -> Iterator[Storage]:
        """Neighbours share a buffer: each submission costs the driver time for every distinct buffer in it."""
        most = min(_SHARED_BUFFER_BYTES, self.target.binding_bytes)
        for group in _group_neighbours(arrays, lambda array: array.nbytes, most):
            for storage, array in zip(self._allocate_together([x.nbytes for x in group]), group, strict=True):
                self.transfers.upload(storage, array)
                yield storage

    def allocate_constants(self, sizes: Iterable[int]) -> list[Storage]:
        """For constants that the device fills. They share buffers too, and larger ones."""
        groups = _group_neighbours(sizes, int, min(_DEVICE_FILLED_BUFFER_BYTES, self.target.binding_bytes))
        return [storage for group in groups for storage in self._allocate_together(group)]

    def store_parts(self, size: int, parts: Iterable[HostArray]) -> Storage:
        """A constant of `size` bytes, from contiguous arrays of whole words that follow one another."""
        storage, done = self.pool.allocate(size, reusable=False), 0
        for part in parts:
            data = part.reshape(-1).view("u1")
            while data.size:
                number, start = divmod(done, self.target.binding_bytes)
                count = min(data.size, self.target.binding_bytes - start)
                self.transfers.upload(Storage([Buffer(storage.buffers[number].handle, count, start)]), data[:count])
                data, done = data[count:], done + count
        return storage

    def _allocate_together(self, sizes: Sequence[int]) -> list[Storage]:
        if len(sizes) < 2:
            return self.pool.allocate_each(sizes, reusable=False)
        starts = [0, *itertools.accumulate(map(aligned, sizes))]
        whole = self.pool.allocate(starts[-1], reusable=False)
        return [BufferSlice(whole, start, end - start) for start, end in itertools.pairwise(starts)]

    def time(self, groups: Sequence[Sequence[Dispatch]]) -> list[float]:
        """Run each group of dispatches and return the seconds that the device spent on it.

        They are NaN where the driver's timestamps are impossible.
        """
        if not self.has_timestamps:
            raise UnsupportedError(f"{self.adapter} has no timestamp queries")
        return self.clock.time_on_device(groups)

    def time_or_estimate(self, groups: Sequence[Sequence[Dispatch]]) -> list[float]:
        """Like `time`, but the host's clock stands in where the device has none or gives nonsense."""
        if not self.has_timestamps:
            return self.clock.time_on_host(groups)
        times, estimated = self.clock.time_or_estimate(groups)
        if estimated:
            warnings.warn(f"{self.adapter} gave impossible timestamps, so some times are estimates", stacklevel=1)
        return times

    def _release_bind_groups(self) -> None:
        for holder in self.holders:
            holder.forget_buffers()
        # The pool's lock may be held, so waiting for this one could deadlock; the next run clears them otherwise.
        if self.raw.lock.acquire(blocking=False):
            try:
                self.raw.flush()
                self.prerecorded.clear_abandoned()
            finally:
                self.raw.lock.release()
