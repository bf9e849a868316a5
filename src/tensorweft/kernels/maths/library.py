"""The WGSL functions in this folder. A shader gets just those that it calls."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from importlib import resources
from string import Template

from tensorweft.kernels.maths.precisions import PRECISIONS

_DEFINITION = re.compile(r"^fn (\w+)\((?:[^\n]*\}$|.*?^\})", re.MULTILINE | re.DOTALL)
_CALL = re.compile(r"(\w+)\(")
_OPERATION = re.compile(r"\w\(| [-+*/%&|^<>=!]+ ")
_LOOP_SIZE = 400


def _sources() -> Iterator[str]:
    for file in resources.files(__package__).iterdir():
        if file.name.endswith(".generic.wgsl"):
            yield from map(Template(file.read_text("utf-8")).substitute, PRECISIONS)
        elif file.name.endswith(".wgsl"):
            yield file.read_text("utf-8")


@functools.cache
def definitions() -> dict[str, str]:
    return {match[1]: match[0] for source in _sources() for match in _DEFINITION.finditer(source)}


def functions_used_by(source: str) -> str:
    library = definitions()
    used: set[str] = set()
    pending = [source]
    while pending:
        called = set(_CALL.findall(pending.pop())).intersection(library) - used
        used |= called
        pending += [library[name] for name in called]
    return "\n".join(library[name] for name in sorted(used))


@functools.cache
def inlined_size(source: str) -> int:
    """Roughly the operations in `source` once a driver has inlined its calls. Compile time grows faster than this."""
    called = (definitions()[name].partition("{")[2] for name in _CALL.findall(source) if name in definitions())
    return len(_OPERATION.findall(source)) + _LOOP_SIZE * source.count("for (") + sum(map(inlined_size, called))
