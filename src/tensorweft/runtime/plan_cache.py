"""Runs one step of kernels: picks among its plans, and compiles another when none suits the sizes.

Each plan is specialised for a range of sizes, such as lengths 65 to 128. Length 130 first runs on that plan as a
fallback, which is right but may be slower. If such runs keep coming, a plan for 129 to 256 is compiled in the
background. A caller waits for the compiler only if no plan is right for its sizes, or all are for far smaller ones.

A plan may count on more than a range: that a length is a multiple of 4, or that a row fits the registers. Once a size
has broken such an assumption, more are likely to. So the plan that the caller then waits for assumes as little as it
can, and serves as the fallback of later sizes.
"""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from tensorweft.compiler.module import RunKernels
from tensorweft.compiler.plan import Plan
from tensorweft.compiler.specialization import SteadySizes
from tensorweft.errors import Error, UnsupportedError
from tensorweft.gpu.device import Gpu
from tensorweft.graph.evaluate import evaluate
from tensorweft.graph.expressions import Sizes, checker
from tensorweft.graph.node import Graph
from tensorweft.kernels.options import Options, Progress
from tensorweft.runtime import background, profiling, tuning, weights
from tensorweft.runtime.arrays import Array, DeviceArray, to_host
from tensorweft.runtime.boundary import reports_bugs
from tensorweft.runtime.devices import Device, counters, gpu_of
from tensorweft.runtime.loaded_plan import LoadedPlan
from tensorweft.runtime.routing import gpu_for

if TYPE_CHECKING:
    from tensorweft.gpu.textures.device import TextureGpu

_FALLBACK_RUNS = 3  # of one size, after which it gets a plan of its own
_FALLBACK_SECONDS = 1.0  # of all sizes, likewise
_NEAR_RATIO = 4  # sizes that differ from a plan's by more get their own at once
# A fallback serves sizes up to this many times its own. Software drivers silently end loops that grow too long.
_MOST_GROWTH, _MOST_GROWTH_IN_SOFTWARE = 16, 4
_PAUSE_SECONDS = 2e-4


class Compilation(NamedTuple):
    """How the plans of a module, and of the bodies inside it, are compiled."""

    device: Device
    options: Options
    on_background_plan: Callable[[], None] | None = None  # told of a plan that arrives outside any run


class _Entry:
    """A plan, which is loaded onto the device when it is first run."""

    def __init__(self, plan: Plan, loaded: LoadedPlan | None = None) -> None:
        self.plan, self.loaded = plan, loaded
        self.is_valid_for = checker(plan.guards)
        self.is_specialised_for = checker(plan.preferences)
        self.busy_seconds = 0.0

    def size_ratio(self, sizes: Sizes) -> float:
        """By what factor `sizes` differ, in either direction, from those that its kernels were chosen for."""
        return math.prod(max(ratio, 1 / ratio) for ratio in self._ratios(sizes))

    def growth(self, sizes: Sizes) -> float:
        return math.prod(max(ratio, 1) for ratio in self._ratios(sizes))

    def _ratios(self, sizes: Sizes) -> list[float]:
        return [max(sizes[name], 1) / max(size, 1) for name, size in self.plan.example_sizes.items()]


class PlanCache:
    def __init__(self, step: RunKernels, compilation: Compilation) -> None:
        self._step, self._compilation = step, compilation
        self._gpu = gpu_for(compilation.device, step.graph) if step.graph else gpu_of(compilation.device)
        self._tuner = tuning.tuner_for(self._gpu) if self._gpu and compilation.options.autotune else None
        self._lock = threading.RLock()  # held while a caller waits for a plan to compile or to load
        self._entries = tuple(map(_Entry, step.plans))
        self._fallback_runs: Counter[tuple[int, ...]] = Counter()
        self._fallback_seconds = self._last_end = 0.0
        self._compiling_in_background = threading.Lock()
        self._background_failed = False
        self._steady_sizes = SteadySizes()
        self._textures = None
        if self._gpu and type(self._gpu) is not Gpu:
            from tensorweft.runtime.texture_replay import TextureProgram

            self._textures = TextureProgram(self.graph, cast("TextureGpu", self._gpu), compilation.options)

    @property
    def graph(self) -> Graph:
        if self._step.graph is None:
            raise UnsupportedError("this module has no plan for these sizes, and no graph to compile one from")
        return self._step.graph

    def run(
        self, inputs: Sequence[Array], sizes: Sizes, fetch: bool = False, tune: bool = False, deferred: bool = False
    ) -> list[Array]:
        """With `fetch` the results are host arrays of the caller's own; otherwise they stay on the device."""
        if self._gpu is None:
            given = dict(zip(self.graph.inputs, to_host(inputs), strict=True))
            return [np.array(result, order="C") for result in evaluate(self.graph.outputs, given, sizes)]
        if self._textures:
            return self._textures.run(inputs, sizes, fetch)
        fallback = None
        if not (entry := self._find_specialised(sizes)):
            fallback = None if tune else self._find_fallback(sizes)
            entry = fallback or self._wait_for_plan(sizes, tune)
        if tune and self._tuner:
            entry = self._tune(entry, sizes, in_background=False)
        loaded = entry.loaded or self._load(entry)
        started = time.perf_counter()
        results = loaded.run(inputs, sizes, fetch, deferred)
        ended = time.perf_counter()
        # Threads that wait together count the time once.
        seconds, self._last_end = ended - max(started, self._last_end), ended
        if fallback:
            self._note_fallback(fallback, sizes, seconds)
        elif self._tuner and entry.plan.choices:
            entry.busy_seconds += seconds
            if entry.busy_seconds - seconds < self._tuner.hot_seconds <= entry.busy_seconds:
                background.start(functools.partial(self._tune, entry, dict(sizes), in_background=True))
        return results

    def start_shaders(self) -> None:
        """Have the driver compile the plans' shaders on other cores, ahead of the run that needs them."""
        if self._gpu:
            for launch in (launch for entry in self._entries for launch in entry.plan.launches):
                self._gpu.pipelines.start(launch.shader)

    def _find_specialised(self, sizes: Sizes) -> _Entry | None:
        for entry in self._entries:
            if entry.is_specialised_for(sizes) and entry.is_valid_for(sizes):
                return entry
        return None

    def _find_fallback(self, sizes: Sizes) -> _Entry | None:
        """The nearest plan that is right for these sizes, though its kernels were chosen for others."""
        if self._background_failed or self._gpu is None:  # a caller that waits gets to see the error
            return None
        most_growth = _MOST_GROWTH_IN_SOFTWARE if self._gpu.adapter.kind == "software" else _MOST_GROWTH
        usable = [entry for entry in self._entries if entry.is_valid_for(sizes) and entry.growth(sizes) <= most_growth]
        return min(usable, key=lambda entry: entry.size_ratio(sizes), default=None)

    def _wait_for_plan(self, sizes: Sizes, must_be_specialised: bool) -> _Entry:
        with self._lock:
            # Another thread may have compiled one meanwhile.
            found = self._find_specialised(sizes) or (None if must_be_specialised else self._find_fallback(sizes))
            is_refused = bool(self._entries) and not any(entry.is_valid_for(sizes) for entry in self._entries)
            return found or self._add(self._compile_and_load(sizes, is_refused and not must_be_specialised))

    def _note_fallback(self, fallback: _Entry, sizes: Sizes, seconds: float) -> None:
        key = tuple(sizes.values())
        self._fallback_runs[key] += 1
        self._fallback_seconds += seconds
        is_hot = self._fallback_runs[key] >= _FALLBACK_RUNS or self._fallback_seconds > _FALLBACK_SECONDS
        if (is_hot or fallback.size_ratio(sizes) > _NEAR_RATIO) and self._compiling_in_background.acquire(False):
            background.start(functools.partial(self._compile_in_background, dict(sizes)))

    def _add(self, entry: _Entry, replaces: _Entry | None = None) -> _Entry:
        with self._lock:
            self._entries = (*(other for other in self._entries if other is not replaces), entry)
            self._step.plans = tuple(other.plan for other in self._entries)
            counters.module_changes += 1
            self._fallback_runs.clear()
            self._fallback_seconds, self._background_failed = 0.0, False
        return entry

    def _load(self, entry: _Entry) -> LoadedPlan:
        assert self._gpu is not None
        with self._lock:
            entry.loaded = entry.loaded or LoadedPlan(self._gpu, entry.plan)
            return entry.loaded

    def _tune(self, old: _Entry, sizes: Sizes, in_background: bool) -> _Entry:
        """Measure the plan's choices, and put a plan with the winners in its place."""
        assert self._tuner is not None
        if not self._tuner.tune(old.plan.choices, in_background):
            return old
        new = self._add(self._compile_and_load(sizes), replaces=old)
        if in_background and self._compilation.on_background_plan:
            self._compilation.on_background_plan()
        return new

    def _compile_and_load(self, sizes: Sizes, serves_other_sizes: bool = False) -> _Entry:
        """Weights upload and shaders compile while the rest of the plan is written."""
        assert self._gpu is not None
        gpu = self._gpu
        uploads: list[Future[list[DeviceArray]]] = []
        with profiling.span("compile", "plan and weights"), ThreadPoolExecutor(1, "tensorweft-upload") as uploader:

            def upload(constants: list[Any]) -> None:
                if constants:
                    uploads.append(uploader.submit(weights.on_device, gpu, constants))

            plan = self._compile(
                sizes, Progress(on_constants=upload, on_shader=gpu.pipelines.start), serves_other_sizes
            )
        return _Entry(plan, LoadedPlan(gpu, plan, uploads[0].result() if uploads else None))

    def _compile_in_background(self, sizes: Sizes) -> None:
        """The compiler takes turns with the runs, at the device's lock.

        Left to share the interpreter with it, a run would wait out Python's switch interval after each driver call.
        """
        assert self._gpu is not None
        device_lock = self._gpu.raw.lock

        def let_runs_in(_: object) -> None:
            device_lock.release()
            time.sleep(_PAUSE_SECONDS)
            device_lock.acquire()

        try:
            if self._find_specialised(sizes):
                return
            with device_lock:
                entry = _Entry(self._compile(sizes, Progress(on_pass=let_runs_in, on_shader=let_runs_in)))
            # If Python is exiting, nothing loads any more; but the disk cache keeps the plan for the next process.
            with contextlib.suppress(RuntimeError):
                entry.loaded = LoadedPlan(self._gpu, entry.plan)
            self._add(entry)
            if self._compilation.on_background_plan:
                self._compilation.on_background_plan()
        except Error:
            self._background_failed = True
        finally:
            self._compiling_in_background.release()

    @reports_bugs("compiling")
    def _compile(self, sizes: Sizes, progress: Progress, serves_other_sizes: bool = False) -> Plan:
        # The compiler and its templates are loaded on first use, which a process with a warm disk cache never reaches.
        from tensorweft.compiler.pipeline import compile_graph

        assert self._gpu is not None
        counters.plans += 1
        options = replace(self._compilation.options, serves_other_sizes=serves_other_sizes)
        options = replace(options, variants=self._tuner.winners) if self._tuner else options
        fixed = self._steady_sizes.choose_fixed(self.graph, sizes) if options.fix_steady_sizes else None
        return compile_graph(self.graph, self._gpu.target, options, sizes, progress, fixed)
