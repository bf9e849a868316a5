"""A fragment writes nothing but its own texel, so the status word is a result like any other."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorweft.graph import build, dtypes
from tensorweft.graph.indexing import CHECKED_MODES, out_of_range_message
from tensorweft.graph.node import Node, apply, labelled, topological
from tensorweft.graph.sym import Dim


def index_status(outputs: Sequence[Node]) -> tuple[Node | None, tuple[str, ...]]:
    """A scalar that is zero, or the position of the earliest failed check's message counted from 1; and those."""
    checked = [node for node in topological(outputs) if node.attrs.get("mode") in CHECKED_MODES]
    messages = tuple(dict.fromkeys(map(out_of_range_message, checked)))[::-1]
    words = []
    for node in checked:
        number = messages.index(out_of_range_message(node)) + 1
        for index, size in zip(node.inputs[1 + (node.op == "scatter") :], node.inputs[0].shape, strict=False):
            with labelled(node.label):
                bad = build.cast(_outside(index, size, wraps=node.attrs["mode"] == "raise"), dtypes.uint32)
                words.append(build.binary("mul", build.reshape(build.reduce(bad, "max", range(bad.ndim)), ()), number))
    return functools.reduce(functools.partial(apply, "max"), words) if words else None, messages


def _outside(index: Node, size: Dim, wraps: bool) -> Node:
    wide = build.cast(index, dtypes.canonical(f"{index.dtype.kind}{max(index.dtype.itemsize, 4)}"))
    beyond = apply("le", build.number(size, wide.dtype), wide)
    return beyond if wide.dtype.kind == "u" else apply("or", beyond, build.binary("lt", wide, -size if wraps else 0))
