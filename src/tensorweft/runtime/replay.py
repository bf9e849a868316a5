"""Runs a plan. In the steady state that is: write the inputs, encode prebuilt dispatches, submit, read."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from tensorweft.compiler.plan import Plan
from tensorweft.gpu.device import MAX_WORKGROUPS, Gpu
from tensorweft.gpu.pipelines import Pipeline, Shader
from tensorweft.gpu.pool import Storage
from tensorweft.gpu.raw import COPY_DST, UNIFORM, Dispatch
from tensorweft.graph.expressions import Sizes, checker, evaluator
from tensorweft.graph.sym import Dim, key_of
from tensorweft.runtime import profiling, weights
from tensorweft.runtime.arrays import Array, Check, DeviceArray, Reading, checks_of, to_device
from tensorweft.runtime.devices import counters

_UNIFORM_WORDS = 64  # the alignment of a uniform binding
_KEPT_BINDINGS = 32
_MOST_UNREAD_CHECKS = 16
# The device starts on the first few launches while the host encodes the rest.
_FIRST_BATCH, _GROWTH, _LARGEST_BATCH = 6, 2, 96
_ZERO_WORD = np.zeros(1, np.uint32)


class _Sized(NamedTuple):
    """Everything about a run that follows from its sizes."""

    values: list[int]
    grids: list[tuple[int, int]]
    slot_bytes: list[int]
    shapes: list[tuple[int, ...]]


def _grid(workgroups: int) -> tuple[int, int]:
    rows = max(-(-workgroups // MAX_WORKGROUPS), 1)
    return -(-workgroups // rows), rows


class Executable:
    def __init__(self, gpu: Gpu, plan: Plan, constants: Sequence[Any]) -> None:
        self.plan = plan
        self.suits = checker(plan.guards + plan.preferences)
        self.busy_seconds = 0.0
        self._gpu = gpu
        self._pipelines, self._constants = _load(gpu, plan, constants)
        self._inherited = [array for array in self._constants if array.checks]
        self._fixed: list[Storage | None] = [
            self._constants[slot.position].storage if slot.kind == "constant" else None for slot in plan.slots
        ]
        self._inputs = [(at, slot.position) for at, slot in enumerate(plan.slots) if slot.kind == "input"]
        self._made = [at for at, slot in enumerate(plan.slots) if slot.sizes]
        self._varying = [at for at, _ in self._inputs] + self._made + [-1] * bool(plan.messages)
        self._capacity = [0] * len(plan.slots)

        numbers: dict[int | str, tuple[int, Dim]] = {}

        def number(value: Dim) -> int:
            return numbers.setdefault(key_of(value), (len(numbers), value))[0]

        self._group_counts = [number(launch.workgroups) for launch in plan.launches]
        self._slot_sizes = [[number(size) for size in plan.slots[at].sizes] for at in self._made]
        self._shapes = [[number(size) for size in output.shape] for output in plan.outputs]
        blocks = [-(-max(len(launch.uniforms), 1) // _UNIFORM_WORDS) * _UNIFORM_WORDS for launch in plan.launches]
        self._block_starts = [0, *itertools.accumulate(blocks)]
        self._uniform_sources = np.zeros(self._block_starts[-1], np.intp)
        for start, launch in zip(self._block_starts, plan.launches, strict=False):
            self._uniform_sources[start : start + len(launch.uniforms)] = [number(value) for value in launch.uniforms]
        self._evaluate = evaluator([value for _, value in numbers.values()])
        with gpu.raw.lock:
            self._uniforms = gpu.raw.buffer(4 * max(self._block_starts[-1], 4), UNIFORM | COPY_DST)

        self._sizes: Sizes | None = None
        self._sized = _Sized([], [], [], [])
        self._dispatches: dict[tuple[int, ...], list[Dispatch]] = {}  # for the current sizes, by buffers
        self._bind_groups: list[dict[tuple[int, ...], Any]] = [{} for _ in plan.launches]
        self._bound: dict[tuple[int, ...], list[Any]] = {}
        gpu.holders.add(self)

    def forget_buffers(self) -> None:
        self._dispatches, self._bound = {}, {}
        self._bind_groups = [{} for _ in self.plan.launches]

    def run(self, inputs: Sequence[Array], sizes: Sizes, fetch: bool) -> list[Array]:
        gpu = self._gpu
        gpu.check_process()
        with gpu.raw.lock:
            storages, dispatches = self.bind(inputs, sizes)
            checks = checks_of([*inputs, *self._inherited])
            if status := storages[-1]:
                checks += (Check(status, self.plan.messages),)
            outputs = [
                DeviceArray(gpu, storages[output.slot], shape, output.dtype, checks)  # type: ignore[arg-type]
                for output, shape in zip(self.plan.outputs, self._sized.shapes, strict=True)
            ]
            last = self._submit_all_but_last(dispatches, sizes)
            reading = None
            if fetch or len(checks) > _MOST_UNREAD_CHECKS:
                reading = Reading(gpu, outputs if fetch else [], checks, last)
            elif last:
                gpu.raw.submit(last)
            # Work is queued in order, so the next run may already have these. A list frees from its end.
            del storages
        if reading is None:
            return list(outputs)
        with profiling.span("download", "outputs", reading.nbytes):
            fetched = reading.finish()
        for output in outputs:
            output.checks = ()
        return list(fetched if fetch else outputs)

    def bind(self, inputs: Sequence[Array], sizes: Sizes) -> tuple[list[Storage | None], list[Dispatch]]:
        """Storage for each slot and then for the status word, and the dispatches. Call with the device's lock."""
        gpu = self._gpu
        if sizes != self._sizes:
            self._resize(sizes)
        storages = [*self._fixed, None]
        for at, position in self._inputs:
            value = inputs[position]
            if isinstance(value, DeviceArray):
                storages[at] = to_device(gpu, value).storage
                continue
            # Room never shrinks, so that a new size finds its buffers, and so its bind groups, waiting.
            self._capacity[at] = max(self._capacity[at], value.nbytes)
            storages[at] = storage = gpu.pool.allocate(self._capacity[at])
            with profiling.span("upload", f"input {position}", value.nbytes):
                gpu.transfers.upload(storage, value)
        for at, size in zip(self._made, self._sized.slot_bytes, strict=True):
            storages[at] = gpu.pool.allocate(size)
        if self.plan.messages:
            storages[-1] = status = gpu.pool.allocate(4)
            gpu.raw.write(status.buffers[0], 0, _ZERO_WORD)
        key = tuple([buffer.serial for at in self._varying for buffer in storages[at].buffers])  # type: ignore[union-attr]
        dispatches = self._dispatches.get(key)
        if dispatches is None:
            groups = self._bound.get(key) or _remember(self._bound, key, self._bind_all(storages))
            steps = zip(self._pipelines, groups, self._sized.grids, strict=True)
            dispatches = _remember(
                self._dispatches, key, [Dispatch(p.handle, group, *grid) for p, group, grid in steps]
            )
        return storages, dispatches

    def _resize(self, sizes: Sizes) -> None:
        values = self._evaluate(sizes)
        if values != self._sized.values:
            slot_bytes = []
            for at, choices in zip(self._made, self._slot_sizes, strict=True):
                size = max([values[choice] for choice in choices])
                if self.plan.slots[at].kind == "temporary":
                    size = self._capacity[at] = max(self._capacity[at], size)
                slot_bytes.append(size)
            grids = [_grid(values[count]) for count in self._group_counts]
            if self._uniform_sources.size:
                words = np.array([value & 0xFFFFFFFF for value in values], np.uint32)
                self._gpu.raw.write(self._uniforms, 0, words[self._uniform_sources])
            if grids != self._sized.grids:
                self._dispatches = {}
            self._sized = _Sized(
                values, grids, slot_bytes, [tuple(values[at] for at in shape) for shape in self._shapes]
            )
        elif not values:
            self._sized = _Sized([], [], [], [()] * len(self._shapes))
        self._sizes = dict(sizes)

    def _bind_all(self, storages: Sequence[Any]) -> list[Any]:
        groups = []
        spans = itertools.pairwise(self._block_starts)
        for launch, pipeline, kept, (start, end) in zip(
            self.plan.launches, self._pipelines, self._bind_groups, spans, strict=True
        ):
            buffers = [storages[slot].buffers[part] for slot, part, _ in launch.bindings]
            key = tuple([buffer.serial for buffer in buffers])
            if key not in kept:
                made = self._gpu.raw.bind_group(pipeline.layout, self._uniforms, 4 * start, 4 * (end - start), buffers)
                _remember(kept, key, made)
            groups.append(kept[key])
        return groups

    def _submit_all_but_last(self, dispatches: list[Dispatch], sizes: Sizes) -> list[Dispatch]:
        """Returns the last batch, so that the copies of results can join it."""
        counters.dispatches += len(dispatches)
        if recording := profiling.active():
            self._profile(recording, dispatches, sizes)
            return []
        start, count = 0, _FIRST_BATCH
        while len(dispatches) - start > count + count // 2:
            self._gpu.raw.submit(dispatches[start : start + count])
            start, count = start + count, min(count * _GROWTH, _LARGEST_BATCH)
        return dispatches[start:]

    def _profile(self, recording: profiling.Profile, dispatches: list[Dispatch], sizes: Sizes) -> None:
        clock = time.perf_counter()
        for launch, seconds in zip(self.plan.launches, self._gpu.time([[one] for one in dispatches]), strict=True):
            moved, flops = evaluator([launch.bytes_moved, launch.flops])(sizes)
            recording.events.append(profiling.Event("kernel", launch.name, clock, seconds, launch.nodes, moved, flops))
            clock += seconds


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(cache) >= _KEPT_BINDINGS:
        del cache[next(iter(cache))]
    cache[key] = value
    return value


def shaders_of(plan: Plan) -> list[Shader]:
    return [Shader(x.source, tuple(binding.writable for binding in x.bindings)) for x in plan.launches]


def _load(gpu: Gpu, plan: Plan, constants: Sequence[Any]) -> tuple[list[Pipeline], list[DeviceArray]]:
    """Shaders compile while weights upload."""
    shaders = shaders_of(plan)
    with profiling.span("compile", "shaders and weights"):
        if not constants:
            return gpu.pipelines.get(shaders), []
        with ThreadPoolExecutor(1, "tensorweft-compile") as worker:
            compiling = worker.submit(gpu.pipelines.get, shaders)
            uploaded = weights.on_device(gpu, constants)
            return compiling.result(), uploaded
