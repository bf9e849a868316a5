"""An open device through the drivers' C interface, which costs a fraction of their Python one.

Unchecked calls only log their errors, and submitting a faulty command buffer aborts the process,
so whatever can fail goes through `checked`, `finish` above all.
"""

from __future__ import annotations

import itertools
import re
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NewType

import numpy as np

from tensorweft.errors import DeviceError, OutOfMemoryError
from tensorweft.gpu.drivers import DriverName, native_module
from tensorweft.gpu.target import NEEDS_BOUNDS_CHECKS
from tensorweft.graph.dtypes import HostArray

MAP_READ, MAP_WRITE, COPY_SRC, COPY_DST, UNIFORM, STORAGE, QUERY_RESOLVE = 1, 2, 4, 8, 64, 128, 512
_LOST = "the device was lost (reset, unplugged or destroyed), and its tensors with it; start the process again"
_DEVICE_LOST_TEXT = re.compile(r"device\S* (is |was )?lost", re.IGNORECASE)
_OUT_OF_MEMORY_TEXT = re.compile(r"enough memory|out.?of.?\w*.?memory", re.IGNORECASE)
_LONGEST_DEFERRAL = 500e-6  # seconds
_serials = itertools.count()
Commands = NewType("Commands", object)


class Buffer:
    """Freed with its last reference; recorded work keeps the memory alive for as long as it needs it."""

    __slots__ = ("handle", "serial", "size", "start")

    def __init__(self, handle: Any, size: int, start: int = 0) -> None:
        self.handle = handle
        self.start = start  # of this slice of the driver's buffer
        self.size = size
        self.serial = next(_serials)


class Dispatch(NamedTuple):
    pipeline: Any
    bind_group: Any
    x: int
    y: int


class Copy(NamedTuple):
    source: Buffer
    source_offset: int
    target: Buffer
    target_offset: int
    size: int


def handle_of(wrapper: Any) -> Any:
    return wrapper._internal


class RawDevice:
    def __init__(self, driver: DriverName, device: Any, spin_seconds: float) -> None:
        api = native_module(driver, "_api")
        self._ffi, self._lib, self._checked = api.ffi, api.lib, api.libf
        self._api, self.driver, self._wrapper = api, driver, device
        self._device, self._queue = handle_of(device), handle_of(device.queue)
        self._instance = api.get_wgpu_instance()
        self._spin_seconds = spin_seconds
        self._mapped: dict[int, bool] = {}
        self._interrupts: dict[int, BaseException] = {}  # by thread
        signature = "void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)"
        self._on_mapped = self._ffi.callback(signature, self._note_map, onerror=self._note_interrupted_map)
        self._deferred: list[Dispatch] = []
        self._burst_start = self._defer_until = 0.0
        self.is_lost = False
        self.may_be_destroyed = False  # lost, or within reach of a caller who could destroy it
        self.lock = threading.RLock()  # held while work is queued, so that the queue's order is the program's

    def fault(self, what: str, error: Exception) -> DeviceError:
        """The error to raise for one of the driver's. A lost device is never given work again."""
        text = str(error)
        if self.is_lost or _DEVICE_LOST_TEXT.search(text):
            self.is_lost = self.may_be_destroyed = True
            return DeviceError(_LOST)
        return (OutOfMemoryError if _OUT_OF_MEMORY_TEXT.search(text) else DeviceError)(f"{what}: {error}")

    def add_reference(self, buffer: Buffer) -> Any:
        self._lib.wgpuBufferAddRef(buffer.handle)
        return self._ffi.cast("WGPUBuffer", buffer.handle)

    def owning_handle(self, wrapper: Any) -> Any:
        """A handle that keeps `wrapper` alive."""
        return self._ffi.gc(handle_of(wrapper), lambda _: wrapper)

    def buffer(self, size: int, usage: int) -> Buffer:
        descriptor = self._ffi.new("WGPUBufferDescriptor *", {"size": size, "usage": usage})
        try:
            handle = self._checked.wgpuDeviceCreateBuffer(self._device, descriptor)
        except self._api.classes.GPUError as error:
            raise self.fault(f"cannot allocate {size:,} bytes on the device", error) from None
        return Buffer(self._ffi.gc(handle, self._lib.wgpuBufferRelease), size)

    def shader_module(self, source: str) -> Any:
        """Without the driver's bounds checks, unless asked: generated kernels keep every index in range themselves."""
        if self.driver == "dawn" or NEEDS_BOUNDS_CHECKS in source:
            return self._wrapper.create_shader_module(code=source)
        ffi, text = self._ffi, source.encode()
        characters = ffi.new("char[]", text)
        chain = {"sType": self._lib.WGPUSType_ShaderSourceWGSL}
        wgsl = ffi.new("WGPUShaderSourceWGSL *", {"chain": chain, "code": {"data": characters, "length": len(text)}})
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.cast("WGPUChainedStruct *", wgsl)})
        handle = self._checked.wgpuDeviceCreateShaderModuleTrusted(self._device, descriptor, 0)
        return self._api.GPUShaderModule("", handle, self._wrapper)

    def bind_group(self, layout: Any, uniforms: Buffer, offset: int, size: int, buffers: Sequence[Buffer]) -> Any:
        fields = [{"binding": 0, "buffer": uniforms.handle, "offset": offset, "size": size}]
        fields += [
            {"binding": at, "buffer": buffer.handle, "offset": buffer.start, "size": buffer.size}
            for at, buffer in enumerate(buffers, 1)
        ]
        return self._group(layout, fields)

    def _group(self, layout: Any, fields: list[dict[str, Any]]) -> Any:
        entries = self._ffi.new("WGPUBindGroupEntry[]", fields)
        described = {"layout": handle_of(layout), "entryCount": len(fields), "entries": entries}
        descriptor = self._ffi.new("WGPUBindGroupDescriptor *", described)
        try:
            handle = self._checked.wgpuDeviceCreateBindGroup(self._device, descriptor)
        except self._api.classes.GPUError as error:
            raise self.fault("cannot bind a kernel's buffers", error) from None
        return self._ffi.gc(handle, self._lib.wgpuBindGroupRelease)

    def write(self, buffer: Buffer, offset: int, data: HostArray) -> None:
        """Takes effect after what has been submitted. `data` is contiguous, in whole words."""
        self.flush()
        source = self._ffi.from_buffer(data)
        try:
            self._checked.wgpuQueueWriteBuffer(self._queue, buffer.handle, buffer.start + offset, source, data.nbytes)
        except self._api.classes.GPUError as error:
            raise self.fault("cannot write to the device", error) from None

    def record(self, dispatches: Sequence[Dispatch] = (), copies: Iterable[Copy] = ()) -> Commands:
        encoder = self._lib.wgpuDeviceCreateCommandEncoder(self._device, self._ffi.NULL)
        if dispatches:
            self._encode(encoder, dispatches, self._ffi.NULL)
        return self._finish(encoder, copies)

    def submit(self, *commands: Commands) -> None:
        """Submitting the same commands twice aborts the process."""
        if self.is_lost:
            raise DeviceError(_LOST)
        with self.lock:
            # On a lost device recording fails cleanly, where a submission would abort.
            if self._deferred or self.may_be_destroyed:
                commands = (self.record(self._deferred), *commands)
            count = len(commands)
            self._burst_start = self._defer_until = 0.0
            self._deferred = []  # no call comes between this and the submission, so no Ctrl-C does either
            self._lib.wgpuQueueSubmit(self._queue, count, commands)

    def enqueue(self, dispatches: Sequence[Dispatch], more_follows: bool) -> None:
        """Submit a little work. In a burst of such calls, some wait to share the cost with what is queued next."""
        self._deferred += dispatches
        now = time.perf_counter()
        if not more_follows and (self.may_be_destroyed or now > self._defer_until):
            start = self._burst_start or now
            self.submit()
            # The longer a burst has lasted, the more the device has to do in the meantime.
            self._burst_start, self._defer_until = start, now + min(now - start, _LONGEST_DEFERRAL)

    def flush(self) -> None:
        if self._deferred:
            self.submit()

    def submit_timed(self, groups: Sequence[Sequence[Dispatch]], queries: Any) -> None:
        """Each group is a pass, which writes the times of its start and its end to the query set."""
        ffi, lib = self._ffi, self._lib
        encoder = lib.wgpuDeviceCreateCommandEncoder(self._device, ffi.NULL)
        for at, dispatches in enumerate(groups):
            places = {"beginningOfPassWriteIndex": 2 * at, "endOfPassWriteIndex": 2 * at + 1}
            writes = ffi.new("WGPUPassTimestampWrites *", {"querySet": handle_of(queries), **places})
            self._encode(encoder, dispatches, ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}))
        self.submit(self._finish(encoder, ()))

    def resolve_timestamps(self, queries: Any, count: int, ticks: Buffer) -> None:
        encoder = self._lib.wgpuDeviceCreateCommandEncoder(self._device, self._ffi.NULL)
        self._lib.wgpuCommandEncoderResolveQuerySet(encoder, handle_of(queries), 0, count, ticks.handle, 0)
        self.submit(self._finish(encoder, ()))

    def seconds_per_tick(self) -> float:
        return 1e-9 * (1.0 if self.driver == "dawn" else float(self._lib.wgpuQueueGetTimestampPeriod(self._queue)))

    def start_map(self, buffer: Buffer, mode: int, size: int) -> None:
        when = self._lib.WGPUCallbackMode_AllowProcessEvents
        callback = {"mode": when, "callback": self._on_mapped, "userdata1": self._ffi.cast("void *", buffer.serial + 1)}
        info = self._ffi.new("WGPUBufferMapCallbackInfo *", callback)  # passed as a dict, its other fields stay unset
        try:
            self._checked.wgpuBufferMapAsync(buffer.handle, mode, 0, size, info[0])
        except self._api.classes.GPUError as error:
            raise self.fault("cannot map a buffer", error) from None

    def await_map(self, buffer: Buffer, mode: int, size: int) -> HostArray:
        """The mapped bytes, valid until `unmap`. Polls in Python, so that Ctrl-C gets through."""
        if self._deferred or self.may_be_destroyed:
            self.submit()
        started = time.perf_counter()
        while buffer.serial not in self._mapped:
            with self.lock:
                if self.driver == "dawn":
                    self._lib.wgpuInstanceProcessEvents(self._instance)
                else:
                    self._lib.wgpuDevicePoll(self._device, False, self._ffi.NULL)
            waited = time.perf_counter() - started
            if waited > self._spin_seconds and buffer.serial not in self._mapped:
                time.sleep(min(waited / 64, 0.002))
        if not self._mapped.pop(buffer.serial):
            self.is_lost = self.may_be_destroyed = True
            raise DeviceError(_LOST)
        if self._interrupts and (interrupt := self._interrupts.pop(threading.get_ident(), None)):
            raise interrupt
        view = self._lib.wgpuBufferGetConstMappedRange if mode == MAP_READ else self._lib.wgpuBufferGetMappedRange
        with self.lock:
            return np.frombuffer(self._ffi.buffer(view(buffer.handle, 0, size), size), np.uint8)

    def unmap(self, buffer: Buffer) -> None:
        with self.lock:
            self._lib.wgpuBufferUnmap(buffer.handle)

    def _note_map(self, status: int, _message: Any, tag: Any, _unused: Any) -> None:
        self._mapped[int(self._ffi.cast("uintptr_t", tag)) - 1] = status == self._lib.WGPUMapAsyncStatus_Success

    def _note_interrupted_map(self, _kind: Any, interrupt: BaseException, traceback: Any) -> None:
        """Ctrl-C struck inside the callback. Left alone it would be swallowed, and the wait would never end."""
        given = traceback.tb_frame.f_locals
        self._note_map(given["status"], None, given["tag"], None)
        self._interrupts[threading.get_ident()] = interrupt

    def _encode(self, encoder: Any, dispatches: Sequence[Dispatch], descriptor: Any) -> None:
        lib, null = self._lib, self._ffi.NULL
        set_pipeline, set_group = lib.wgpuComputePassEncoderSetPipeline, lib.wgpuComputePassEncoderSetBindGroup
        dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
        compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
        for pipeline, bind_group, x, y in dispatches:
            set_pipeline(compute, pipeline)
            set_group(compute, 0, bind_group, 0, null)
            dispatch(compute, x, y, 1)
        lib.wgpuComputePassEncoderEnd(compute)
        lib.wgpuComputePassEncoderRelease(compute)

    def _finish(self, encoder: Any, copies: Iterable[Copy]) -> Commands:
        lib = self._lib
        for source, source_offset, target, target_offset, size in copies:
            lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder, source.handle, source.start + source_offset, target.handle, target.start + target_offset, size
            )
        try:
            commands = self._checked.wgpuCommandEncoderFinish(encoder, self._ffi.NULL)
        except self._api.classes.GPUError as error:
            raise self.fault("the device refused a batch of work", error) from None
        finally:
            lib.wgpuCommandEncoderRelease(encoder)
        return Commands(self._ffi.gc(commands, lib.wgpuCommandBufferRelease))
