"""Lets a loop over `x[i]` or `x[i : i + n]` share one program: offsets of slices and pads that move become sizes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from tensorweft.graph.node import Node
from tensorweft.graph.sym import variable

OFFSET_ATTRIBUTE = {"slice": "starts", "pad": "low"}


def without_offsets(node: Node) -> Hashable:
    """What a slice or a pad has in common with those that differ from it only in their offsets."""
    return node.op, node.label, node.shape, node.attrs["steps" if node.op == "slice" else "dilations"]


def _unit(offset: int) -> int:
    """Counting in fours keeps four-wide memory access possible."""
    return 1 if offset % 4 else 4


class Offsets:
    """The offsets in graphs of one structure, in topological order, and which of them have been seen to move."""

    def __init__(self, first: list[int]) -> None:
        self._first = first
        self._units = [0] * len(first)  # zero while an offset has kept its first value

    def admit(self, current: list[int]) -> bool:
        """Take note of `current`. False if a graph made from earlier answers of `attributes` cannot express it."""
        before = self._units
        self._units = [
            min(unit or _unit(old), _unit(new)) if unit or old != new else 0
            for old, new, unit in zip(self._first, current, before, strict=True)
        ]
        return self._units == before

    def sizes(self, current: list[int]) -> dict[str, int]:
        return {f"o{at}": current[at] // unit for at, unit in enumerate(self._units) if unit}

    def attributes(self, order: Sequence[Node]) -> dict[Node, dict[str, Any]]:
        """The attributes of each slice and pad in `order`, with variables for what moves."""
        remaining = (unit * variable(f"o{at}", 0) if unit else self._first[at] for at, unit in enumerate(self._units))
        found = {}
        for node in order:
            if name := OFFSET_ATTRIBUTE.get(node.op):
                offsets = tuple(next(remaining) for _ in node.shape)
                found[node] = node.attrs | {name: offsets}
                if node.op == "pad":
                    widths = zip(node.attrs["low"], node.attrs["high"], offsets, strict=True)
                    found[node]["high"] = tuple(low + high - offset for low, high, offset in widths)
        return found
