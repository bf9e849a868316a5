"""The table of operators.

An operator is a function over Tensors. The node's inputs are its positional arguments, with None for
one that is left out, and the node's attributes are its keyword arguments, so one parameter serves for an
attribute that a later opset made an input. Several results are a tuple. These are filled in if declared:

- `opset`: the model's version of the operator's domain.
- `outputs`: how many results the node takes.
- `random_state`, as the first parameter, and `stream`: two words that differ in each run, and a number for the node.

An operator whose attributes are large tables is a class, like a PyTorch module. It is constructed from the attributes
once, when the model loads, and the instance is called with the inputs. It gets lists of numbers as NumPy arrays.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
SUPPLIED = ("opset", "outputs", "stream")  # keywords that are not attributes of the node

Implementation = Callable[..., Any]
_Decorated = TypeVar("_Decorated", bound=Implementation)


@functools.cache
def _parameter_names(*functions: Implementation) -> frozenset[str]:
    return frozenset(name for function in functions for name in inspect.signature(function).parameters)


class Operator(NamedTuple):
    function: Implementation
    since: int
    on_host: bool  # host work by nature
    only_default: Mapping[str, Any]  # attributes that are supported only at these values
    delegates: tuple[Implementation, ...]  # these declare the attributes that the function takes as `**keywords`

    @property
    def keywords(self) -> frozenset[str]:
        return _parameter_names(self.function, *self.delegates)

    def without_defaults(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """`attributes`, but for those that only spell out the one supported value."""
        defaults = self.only_default
        return {name: value for name, value in attributes.items() if name not in defaults or value != defaults[name]}


OPERATORS: dict[tuple[str, str], list[Operator]] = {}
_delegates: dict[Implementation, tuple[Implementation, ...]] = {}


def operator(
    *names: str,
    domain: str = "",
    since: int = 1,
    attributes_of: Implementation | None = None,
    on_host: bool = False,
    only_default: Mapping[str, Any] | None = None,
) -> Callable[[_Decorated], _Decorated]:
    """Register a function as the meaning of `names`, from opset `since` until a later registration.

    A function with `**keywords` takes the attributes that `attributes_of` declares. A node with any other is refused,
    unless `only_default` lists the attribute and the node gives it that value.
    """

    def register(function: _Decorated) -> _Decorated:
        delegates = (attributes_of, *_delegates.get(attributes_of, ())) if attributes_of else ()
        _delegates[function] = delegates
        for name in names:
            versions = OPERATORS.setdefault((domain, name), [])
            versions.append(Operator(function, since, on_host, only_default or {}, delegates))
            versions.sort(key=lambda version: -version.since)
        return function

    return register


def find(domain: str, name: str, opset: int) -> Operator | None:
    return next((found for found in OPERATORS.get((domain, name), ()) if found.since <= opset), None)
