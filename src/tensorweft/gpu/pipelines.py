"""Compiles shaders. The text of a shader is the key of its pipeline."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from tensorweft.errors import DeviceError
from tensorweft.gpu.raw import RawDevice, handle_of

_COMPUTE_STAGE = 4


class Shader(NamedTuple):
    """Binding 0 is the uniform block; storage bindings follow, each writable or not."""

    source: str
    writable: tuple[bool, ...]


class Pipeline(NamedTuple):
    handle: Any
    layout: Any
    owner: Any  # keeps `handle` alive


class Pipelines:
    def __init__(self, raw: RawDevice, device: Any) -> None:
        self._raw = raw
        self._device = device
        self._lock = threading.Lock()
        self._layouts: dict[tuple[bool, ...], tuple[Any, Any]] = {}
        self._compiled: dict[str, Pipeline] = {}
        self.count = 0

    def get(self, shaders: Sequence[Shader]) -> list[Pipeline]:
        """Compiles those that are new side by side."""
        missing = [shader for shader in dict.fromkeys(shaders) if shader.source not in self._compiled]
        if missing:
            try:
                built = self._compile(missing)
            except Exception as error:
                raise DeviceError(f"the driver could not compile a shader: {error}") from error
            with self._lock:
                for shader, pipeline in zip(missing, built, strict=True):
                    layout = self._layouts[shader.writable][0]
                    self._compiled.setdefault(shader.source, Pipeline(handle_of(pipeline), layout, pipeline))
                self.count = len(self._compiled)
        return [self._compiled[shader.source] for shader in shaders]

    def _compile(self, shaders: list[Shader]) -> list[Any]:
        def compile_one(shader: Shader) -> Any:
            return self._device.create_compute_pipeline(**self._describe(shader))

        if len(shaders) == 1:
            return [compile_one(shaders[0])]
        with ThreadPoolExecutor(os.cpu_count(), "tensorweft-compile") as workers:
            return list(workers.map(compile_one, shaders))

    def _describe(self, shader: Shader) -> dict[str, Any]:
        with self._lock:
            if shader.writable not in self._layouts:
                kinds = ["uniform", *("storage" if writable else "read-only-storage" for writable in shader.writable)]
                entries = [
                    {"binding": at, "visibility": _COMPUTE_STAGE, "buffer": {"type": kind}}
                    for at, kind in enumerate(kinds)
                ]
                group = self._device.create_bind_group_layout(entries=entries)
                self._layouts[shader.writable] = group, self._device.create_pipeline_layout(bind_group_layouts=[group])
        stage = {"module": self._raw.shader_module(shader.source), "entry_point": "main"}
        return {"layout": self._layouts[shader.writable][1], "compute": stage}
