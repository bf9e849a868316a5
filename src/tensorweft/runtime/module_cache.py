"""Keeps a model's compiled modules on disk, so that the next process neither traces nor plans.

Each trace is one file, with the plans and the bodies that were compiled for it. Its first line is a checksum of the
rest. Its second is a small module that holds only the trace's parameters and guards, and its third the whole one. A
file is replaced atomically, and one that cannot be read, written or understood counts as absent.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tensorweft.compiler.module import Function, Trace, compiled_parts
from tensorweft.errors import ArgumentError, UnsupportedError
from tensorweft.gpu.cache_folder import cache_folder, write_atomically
from tensorweft.gpu.device import Gpu
from tensorweft.graph import debug
from tensorweft.graph.constant import Constant
from tensorweft.graph.expressions import Sizes, checker
from tensorweft.kernels.options import Options
from tensorweft.runtime.arrays import Array
from tensorweft.runtime.boundary import MALFORMED
from tensorweft.runtime.devices import Device, gpu_of, may_need_wgpu
from tensorweft.runtime.interpreter import course_of
from tensorweft.version import VERSION

_DEFAULT_MEGABYTES = 256
_COMPILER_TOPICS: tuple[debug.Topic, ...] = ("passes", "rules", "shaders")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@functools.cache
def _release() -> str:
    """Changes with any file of the package, so that an edited checkout never meets its older self's modules."""
    files = []
    for folder, subfolders, names in os.walk(Path(__file__).parents[1]):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        files += [(name, (found := os.stat(os.path.join(folder, name))).st_size, found.st_mtime_ns) for name in names]
    return _digest(VERSION, sorted(files))


def _modules_folder() -> Path | None:
    """None if the cache is turned off. So it is while the compiler is being watched, which it would skip."""
    folder = cache_folder()
    if folder is None or not _limit_bytes() or any(map(debug.is_enabled, _COMPILER_TOPICS)):
        return None
    return folder / "modules"


def _limit_bytes() -> int:
    setting = os.environ.get("TENSORWEFT_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise ArgumentError(f"TENSORWEFT_CACHE_MB must be a whole number, not {setting!r}")
    return int(setting) << 20


def has_modules_for(content: str) -> bool:
    """Whether anything is kept for the model with this digest, for any device."""
    folder = _modules_folder()
    return folder is not None and bool(_list_files(folder, _digest(content, _release())))


def _list_files(folder: Path, prefix: str = "") -> list[Path]:
    try:
        return [folder / name for name in os.listdir(folder) if name.startswith(prefix)]
    except OSError:
        return []


def open_module_cache(
    content: str | None, form: object, weights: Sequence[Constant], device: Device, options: Options
) -> ModuleCache | None:
    """For one `form` of calling the model whose files have the digest `content`. None where nothing is kept."""
    folder, gpu = _modules_folder(), gpu_of(device)
    if folder is None or content is None or type(gpu) is not Gpu:
        return None
    key = f"{_digest(content, _release())}-{_digest(form, gpu.adapter, gpu.target, may_need_wgpu(device), options)}"
    return ModuleCache(folder, key, weights)


class ModuleCache:
    def __init__(self, folder: Path, key: str, weights: Sequence[Constant]) -> None:
        self._folder, self._key, self._weights = folder, key, weights
        self._lock = threading.Lock()
        self._files: weakref.WeakKeyDictionary[Trace, Path] = weakref.WeakKeyDictionary()
        self._preloaded: dict[Path, Trace] = {}
        self._saved_parts: weakref.WeakKeyDictionary[Trace, list[weakref.ref[object]]] = weakref.WeakKeyDictionary()

    def load_traces(self, inputs: Sequence[Array], sizes: Sizes) -> Iterator[Trace]:
        """The stored traces that are not in memory, and that accept these inputs."""
        types = [(len(array.shape), array.dtype) for array in inputs]

        def accepts(trace: Trace) -> bool:
            return [value[1:] for value in trace.parameters] == types and checker(trace.guards)(sizes)

        for file in _list_files(self._folder, self._key):
            with self._lock:
                is_in_memory = file in self._files.values()
            if not is_in_memory and (trace := self._load(file, accepts)):
                with self._lock:
                    self._note_saved(trace, file, list(compiled_parts(trace)))
                yield trace

    def preload_traces(self) -> list[Trace]:
        """Read all stored traces now, so that `load_traces` need not."""
        for file in _list_files(self._folder, self._key):
            if trace := self._load(file, lambda _: True):
                self._preloaded[file] = trace
        return list(self._preloaded.values())

    def save(self, module: Function) -> None:
        """Write those traces of `module` for which something has been compiled since they were last written."""
        with self._lock:
            for trace in module.traces:
                parts = list(compiled_parts(trace))
                if [part() for part in self._saved_parts.get(trace, ())] != parts:
                    file = self._folder / f"{self._key}-{_digest(course_of(trace))}.json"
                    self._note_saved(trace, file, parts)
                    self._write(trace, file)

    def _note_saved(self, trace: Trace, file: Path, parts: Sequence[object]) -> None:
        self._files[trace], self._saved_parts[trace] = file, list(map(weakref.ref, parts))

    def _load(self, file: Path, accepts: Callable[[Trace], bool]) -> Trace | None:
        from tensorweft.compiler.serialization import decode_module

        if preloaded := self._preloaded.get(file):
            return self._preloaded.pop(file, None) if accepts(preloaded) else None
        try:
            checksum, _, content = file.read_bytes().partition(b"\n")
            if checksum != _checksum(file, content):
                raise ValueError("its checksum is wrong")
            entry, _, whole = content.partition(b"\n")
            [outline] = decode_module(json.loads(entry), ()).traces
            if not accepts(outline):
                return None
            [trace] = decode_module(json.loads(whole), self._weights).traces
        except (OSError, *MALFORMED) as error:
            debug.log("cache", f"ignored {file}: {error}")
            return None
        with contextlib.suppress(OSError):
            file.touch()  # the least recently used files are the first to go
        debug.log("cache", f"read {file}")
        return trace

    def _write(self, trace: Trace, file: Path) -> None:
        from tensorweft.compiler.serialization import encode_module

        outline = dataclasses.replace(trace, steps=(), returns=None)
        try:
            documents = [encode_module(Function((one,))) for one in (outline, trace)]
        except UnsupportedError as error:
            debug.log("cache", f"not kept: {error}")
            return
        content = b"\n".join(json.dumps(document, separators=(",", ":")).encode() for document in documents)
        if len(content) < _limit_bytes():
            write_atomically(file, _checksum(file, content) + b"\n" + content)
            debug.log("cache", f"wrote {file}")
            _evict(self._folder, _limit_bytes())


def _checksum(file: Path, content: bytes) -> bytes:
    """It covers the name too, so that a file is of no use under another."""
    return hashlib.sha256(file.name.encode() + content).hexdigest().encode()


def _evict(folder: Path, limit: int) -> None:
    found = []
    for file in _list_files(folder):
        with contextlib.suppress(OSError):  # another process may be at the same work
            status = file.stat()
            found.append((status.st_mtime_ns, status.st_size, file))
    total = sum(size for _, size, _ in found)
    for _, size, file in sorted(found):
        if total <= limit:
            return
        with contextlib.suppress(OSError):
            file.unlink()
        total -= size
