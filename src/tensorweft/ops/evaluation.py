"""Control over when lazy work is done."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from tensorweft.graph.node import Node
from tensorweft.runtime.tracing import current_tracer
from tensorweft.tensor import pending
from tensorweft.tensor.core import Tensor, node_of


def nodes_in(value: Any) -> Iterator[Node]:
    if isinstance(value, Tensor):
        yield node_of(value)
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from nodes_in(item)
    elif dataclasses.is_dataclass(type(value)):
        yield from nodes_in([getattr(value, field.name, None) for field in dataclasses.fields(value)])


def eval(*tensors: Any) -> None:
    """Computes tensors, also inside lists, tuples, dicts and dataclasses, in one program and without reading them."""
    if current_tracer() is None:
        pending.values(list(nodes_in(tensors)))
