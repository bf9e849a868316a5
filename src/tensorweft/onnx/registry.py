"""The table of operators.

An operator is a function over Tensors. The node's inputs are its positional arguments, with None for
one that is left out, and the node's attributes are its keyword arguments, so one parameter serves for an
attribute that a later opset made an input. Several results are a tuple. These are filled in if declared:

- `opset`: the model's version of the operator's domain.
- `outputs`: how many results the node takes.
- `random_state`, as the first parameter, and `stream`: two words that differ in each run, and a number for the node.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

MICROSOFT = "com.microsoft"
SUPPLIED = ("opset", "outputs", "stream")  # keywords that are not attributes of the node

Implementation = Callable[..., Any]
_Decorated = TypeVar("_Decorated", bound=Implementation)


class Operator(NamedTuple):
    function: Implementation
    since: int
    keywords: frozenset[str]
    on_host: bool  # host work by nature


OPERATORS: dict[tuple[str, str], list[Operator]] = {}
_keywords: dict[Implementation | None, frozenset[str]] = {}


def operator(
    *names: str, domain: str = "", since: int = 1, attributes_of: Implementation | None = None, on_host: bool = False
) -> Callable[[_Decorated], _Decorated]:
    """Register a function as the meaning of `names`, from opset `since` until a later registration.

    A function with `**keywords` takes the attributes that `attributes_of` declares. A node with any other is refused.
    """

    def register(function: _Decorated) -> _Decorated:
        inherited = _keywords.get(attributes_of) or (
            inspect.signature(attributes_of).parameters if attributes_of else ()
        )
        keywords = _keywords[function] = frozenset([*inspect.signature(function).parameters, *inherited])
        for name in names:
            versions = OPERATORS.setdefault((domain, name), [])
            versions.append(Operator(function, since, keywords, on_host))
            versions.sort(key=lambda version: -version.since)
        return function

    return register


def find(domain: str, name: str, opset: int) -> Operator | None:
    return next((found for found in OPERATORS.get((domain, name), ()) if found.since <= opset), None)
