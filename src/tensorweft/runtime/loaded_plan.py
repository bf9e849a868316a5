"""Runs a plan. In the steady state that is: write the inputs, submit commands that were encoded ahead, read."""

from __future__ import annotations

import functools
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tensorweft.compiler.plan import Plan
from tensorweft.errors import OutOfMemoryError
from tensorweft.gpu.device import Gpu
from tensorweft.gpu.pipelines import Pipelines
from tensorweft.gpu.raw import Dispatch
from tensorweft.gpu.sharing import BorrowedStorage
from tensorweft.graph.expressions import Sizes, evaluator
from tensorweft.graph.linalg import is_matrix_fault
from tensorweft.runtime import pacing, profiling, weights
from tensorweft.runtime.arrays import Array, Check, DeviceArray, Reading, checks_of
from tensorweft.runtime.binding import BoundDispatches, PlanBinding
from tensorweft.runtime.devices import counters

Item = TypeVar("Item")
_MOST_UNREAD_CHECKS = 16
# The device starts on the first few launches while the host encodes the rest.
_FIRST_BATCH, _GROWTH, _LARGEST_BATCH = 8, 2, 128
_FEW_DISPATCHES = 3  # cost less to encode than to submit
_BRIEF_SHARE = 1 / 1024  # of the most work in one submission; more is never held back


def _batches(dispatches: list[Item], scale: int = 1) -> list[list[Item]]:
    batches, start, count = [], 0, scale * _FIRST_BATCH
    while len(dispatches) - start > count + count // 2:
        batches.append(dispatches[start : start + count])
        start, count = start + count, min(scale * _GROWTH * count, _LARGEST_BATCH)
    return [*batches, dispatches[start:]] if dispatches else []


class LoadedPlan:
    """A plan on a device, with its shaders compiled and its constants uploaded."""

    def __init__(
        self, gpu: Gpu, plan: Plan, constants: Sequence[DeviceArray] | None = None, cache: Pipelines | None = None
    ) -> None:
        """`constants` are the plan's, if they have been uploaded already."""
        self.plan = plan
        self._gpu = gpu
        compiling = [(cache or gpu.pipelines).start(launch.shader) for launch in plan.launches]
        with profiling.span("compile", "shaders"):
            self._constants = weights.on_device(gpu, plan.constants if constants is None else constants)
            pipelines = [pipeline.result() for pipeline in compiling]
        self._inherited = [array for array in self._constants if array.checks]
        # Programs catch these errors to try something else, so they must come from the call, not from a later read.
        self._raises_at_once = any(map(is_matrix_fault, plan.messages))
        with gpu.raw.lock:
            self.binding = PlanBinding(gpu, plan, pipelines, self._constants)

    def run(self, inputs: Sequence[Array], sizes: Sizes, fetch: bool, deferred: bool = False) -> list[Array]:
        """A `deferred` run waits for the next submission, unless it is too long for one."""
        with self._gpu.raw.lock:
            outputs, reading = self._start(inputs, sizes, fetch, deferred)
        if reading is None:
            return list(outputs)
        with profiling.span("download", "outputs", reading.nbytes):
            fetched = reading.finish()
        for output in outputs:
            output.checks = ()
        return list(fetched if fetch else outputs)

    def _start(
        self, inputs: Sequence[Array], sizes: Sizes, fetch: bool, deferred: bool
    ) -> tuple[list[DeviceArray], Reading | None]:
        """Queue a run. Only what stays on the device outlives this call, so every thread finds the same buffers."""
        gpu = self._gpu
        storages, bound = self._bind(inputs, sizes)
        self._submit(bound, sizes, fetch, deferred)
        # From here on the device is at work.
        checks = checks_of([*inputs, *self._inherited])
        if status := storages[-1]:
            checks += (Check(status, self.plan.messages),)
        outputs = [
            DeviceArray(gpu, storages[output.slot], shape, output.dtype, checks)
            for output, shape in zip(self.plan.outputs, self.binding.output_shapes(), strict=True)
        ]
        reading = None
        if fetch or self._raises_at_once or len(checks) > _MOST_UNREAD_CHECKS:
            reading = Reading(gpu, outputs if fetch else [], checks)
        # Commands serve once, but what has come up twice will come up again.
        if bound.uses > 1 and len(bound.dispatches) > _FEW_DISPATCHES and not (bound.recorded or deferred):
            self._record_ahead(bound, storages)
        return [] if fetch else outputs, reading

    def _bind(self, inputs: Sequence[Array], sizes: Sizes, last_try: bool = False) -> tuple[list[Any], BoundDispatches]:
        try:
            return self.binding.bind(inputs, sizes)
        except BaseException as fault:
            self.binding.forget_sizes()
            if not isinstance(fault, OutOfMemoryError):
                raise
            if last_try:  # the traceback's frames hold the buffers that did fit
                traceback.clear_frames(fault.__traceback__)
                self._gpu.pool.trim()
                raise
        return self._bind(inputs, sizes, last_try=True)  # without the capacities that earlier, larger sizes left

    def _submit_paced(self, dispatches: list[Dispatch], sizes: Sizes) -> int:
        costs = self._costs(sizes)
        launches = list(map(pacing.Work, dispatches, costs[::2], costs[1::2]))
        gpu, start, count = self._gpu, 0, 0
        try:
            for batch in _batches(launches):
                count += pacing.submit_paced(gpu.raw, batch, gpu.most_flops, self.binding.set_first_group, start)
                start += len(batch)
        except BaseException:
            self.binding.forget_sizes()
            raise
        return count

    @functools.cached_property
    def _costs(self) -> Callable[[Sizes], list[int]]:
        return evaluator([cost for launch in self.plan.launches for cost in (launch.flops, launch.workgroups)])

    def _submit(self, bound: BoundDispatches, sizes: Sizes, fetch: bool, deferred: bool) -> None:
        gpu, dispatches = self._gpu, bound.dispatches
        counters.dispatches += len(dispatches)
        if recording := profiling.active():
            self._profile(recording, dispatches, sizes)
        elif self.binding.flops > gpu.most_flops:
            counters.dispatches += self._submit_paced(dispatches, sizes) - len(dispatches)
        elif deferred:
            gpu.raw.enqueue(dispatches, more_follows=True)
        elif len(dispatches) <= _FEW_DISPATCHES and self.binding.flops <= gpu.most_flops * _BRIEF_SHARE:
            gpu.raw.enqueue(dispatches, more_follows=fetch)
        else:
            prerecorded, bound.recorded = bound.recorded, None
            for commands in gpu.prerecorded.take(prerecorded) or map(gpu.raw.record, _batches(dispatches)):
                gpu.raw.submit(commands)

    def _record_ahead(self, bound: BoundDispatches, storages: Sequence[object]) -> None:
        gpu = self._gpu
        if gpu.raw.may_be_destroyed and BorrowedStorage in map(type, storages):
            return  # its owner might destroy it before the commands are submitted
        # Dawn does half of its encoding when commands are submitted, so there they still go in batches.
        batches = _batches(bound.dispatches, 2) if gpu.adapter.driver == "dawn" else [bound.dispatches]
        bound.recorded = gpu.prerecorded.record(batches, self.binding.uniforms)

    def _profile(self, recording: profiling.Profile, dispatches: list[Dispatch], sizes: Sizes) -> None:
        clock, times = time.perf_counter(), self._gpu.time_or_estimate([[one] for one in dispatches])
        for launch, seconds in zip(self.plan.launches, times, strict=True):
            moved, flops = evaluator([launch.bytes_moved, launch.flops])(sizes)
            recording.events.append(profiling.Event("kernel", launch.name, clock, seconds, launch.nodes, moved, flops))
            clock += seconds
