"""Fills in the WGSL templates of the folder `templates`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jinja2

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("tensorweft.kernels"),
    undefined=jinja2.StrictUndefined,
    line_statement_prefix="#",
    auto_reload=False,
)
_templates.globals["gcd"] = math.gcd


def load_templates(keep_going: Callable[[], bool]) -> None:
    """Do now what the first kernel of each common family would have to wait for."""
    for name in ("entry", "map", "gemm_frame", "gemm", "reduce", "rows", "attention"):
        if keep_going():
            _templates.get_template(f"{name}.wgsl")


@functools.lru_cache(maxsize=512)
def render(template: str, **parameters: Any) -> str:
    lines = _templates.get_template(f"{template}.wgsl").render(parameters).splitlines()
    return "\n".join(line for line in lines if line.strip() and not line.lstrip().startswith("//"))
