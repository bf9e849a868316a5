"""Runs a plan. In the steady state that is: write the inputs, submit commands that were encoded ahead, read."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tensorweft.compiler.plan import Plan
from tensorweft.gpu.device import Gpu
from tensorweft.gpu.pipelines import Pipeline, Shader
from tensorweft.gpu.raw import Commands, Dispatch
from tensorweft.graph.expressions import Sizes, checker, evaluator
from tensorweft.runtime import profiling, weights
from tensorweft.runtime.arrays import Array, Check, DeviceArray, Reading, checks_of
from tensorweft.runtime.binding import Binder, Bound
from tensorweft.runtime.devices import counters

_MOST_UNREAD_CHECKS = 16
# The device starts on the first few launches while the host encodes the rest.
_FIRST_BATCH, _LARGEST_BATCH = 8, 128
_WORTH_RECORDING_AHEAD = 4


class Executable:
    def __init__(self, gpu: Gpu, plan: Plan, constants: Sequence[Any]) -> None:
        self.plan = plan
        self.suits = checker(plan.guards + plan.preferences)
        self.busy_seconds = 0.0
        self._gpu = gpu
        pipelines, self._constants = _load(gpu, plan, constants)
        self._inherited = [array for array in self._constants if array.checks]
        with gpu.raw.lock:
            self.binder = Binder(gpu, plan, pipelines, self._constants)

    def run(self, inputs: Sequence[Array], sizes: Sizes, fetch: bool) -> list[Array]:
        gpu = self._gpu
        gpu.check_process()
        with gpu.raw.lock:
            storages, bound = self.binder.bind(inputs, sizes)
            checks = checks_of([*inputs, *self._inherited])
            if status := storages[-1]:
                checks += (Check(status, self.plan.messages),)
            outputs = [
                DeviceArray(gpu, storages[output.slot], shape, output.dtype, checks)
                for output, shape in zip(self.plan.outputs, self.binder.shapes, strict=True)
            ]
            last = self._submit_all_but_last(bound, sizes)
            reading = None
            if fetch or len(checks) > _MOST_UNREAD_CHECKS:
                reading = Reading(gpu, outputs if fetch else [], checks, last)
            elif last:
                gpu.raw.submit(*last)
            # Commands serve once, but what has come up twice will come up again: encode it while the device works.
            if bound.uses > 1 and len(bound.dispatches) >= _WORTH_RECORDING_AHEAD:
                bound.recorded = bound.recorded or gpu.raw.record(bound.dispatches)
            del storages  # work is queued in order, so the next run may already have them
        if reading is None:
            return list(outputs)
        with profiling.span("download", "outputs", reading.nbytes):
            fetched = reading.finish()
        for output in outputs:
            output.checks = ()
        return list(fetched if fetch else outputs)

    def _submit_all_but_last(self, bound: Bound, sizes: Sizes) -> list[Commands]:
        """Returns the last commands, so that the copies of results can go with them."""
        raw, dispatches = self._gpu.raw, bound.dispatches
        counters.dispatches += len(dispatches)
        if recording := profiling.active():
            self._profile(recording, dispatches, sizes)
            return []
        recorded, bound.recorded = bound.recorded, None
        if recorded:
            return [recorded]
        start, count = 0, _FIRST_BATCH
        while len(dispatches) - start > count + count // 2:
            raw.submit(raw.record(dispatches[start : start + count]))
            start, count = start + count, min(2 * count, _LARGEST_BATCH)
        return [raw.record(dispatches[start:])] if dispatches else []

    def _profile(self, recording: profiling.Profile, dispatches: list[Dispatch], sizes: Sizes) -> None:
        clock = time.perf_counter()
        for launch, seconds in zip(self.plan.launches, self._gpu.time([[one] for one in dispatches]), strict=True):
            moved, flops = evaluator([launch.bytes_moved, launch.flops])(sizes)
            recording.events.append(profiling.Event("kernel", launch.name, clock, seconds, launch.nodes, moved, flops))
            clock += seconds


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
