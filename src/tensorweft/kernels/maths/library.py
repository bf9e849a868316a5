"""The WGSL functions in this folder. A shader gets just those that it calls."""

from __future__ import annotations

import functools
import re
from importlib import resources

_DEFINITION = re.compile(r"^fn (\w+)\((?:[^\n]*\}$|.*?^\})", re.MULTILINE | re.DOTALL)
_CALL = re.compile(r"(\w+)\(")


@functools.cache
def definitions() -> dict[str, str]:
    files = (file for file in resources.files(__package__).iterdir() if file.name.endswith(".wgsl"))
    return {match[1]: match[0] for file in files for match in _DEFINITION.finditer(file.read_text("utf-8"))}


def functions_used_by(source: str) -> str:
    library = definitions()
    used: set[str] = set()
    pending = [source]
    while pending:
        called = set(_CALL.findall(pending.pop())).intersection(library) - used
        used |= called
        pending += [library[name] for name in called]
    return "\n".join(library[name] for name in sorted(used))
