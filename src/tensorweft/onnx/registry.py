"""The table of operators.

An operator is a function over Tensors. The node's inputs are its positional arguments, with None for
one that is left out, and the node's attributes are its keyword arguments, so a parameter serves for an
attribute that a later opset made an input. The keywords `opset` (the model's version of the domain) and
`outputs` (how many results the node takes) are filled in for functions that declare them.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

MICROSOFT = "com.microsoft"

Implementation = Callable[..., Any]
_Decorated = TypeVar("_Decorated", bound=Implementation)


class Operator(NamedTuple):
    function: Implementation
    since: int
    on_host: bool  # host work by nature


OPERATORS: dict[tuple[str, str], list[Operator]] = {}
signature = functools.cache(inspect.signature)


def operator(
    *names: str, domain: str = "", since: int = 1, on_host: bool = False
) -> Callable[[_Decorated], _Decorated]:
    """Register a function as the meaning of `names`, from opset `since` until a later registration."""

    def register(function: _Decorated) -> _Decorated:
        for name in names:
            versions = OPERATORS.setdefault((domain, name), [])
            versions.append(Operator(function, since, on_host))
            versions.sort(key=lambda version: -version.since)
        return function

    return register


def find(domain: str, name: str, opset: int) -> Implementation | None:
    return next((found.function for found in OPERATORS.get((domain, name), ()) if found.since <= opset), None)
