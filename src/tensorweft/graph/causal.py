"""Recognises causal attention, in which both passes can skip the keys that a block of queries cannot see."""

from __future__ import annotations

import math

from tensorweft.graph.constant import scalar_value
from tensorweft.graph.node import Node
from tensorweft.graph.sym import Dim, Sym, same_shape

_LARGEST_OFFSET = 1 << 30  # kernels add it to a position in 32 bits


def find_causal_offset(attention: Node) -> Dim | None:
    """`offset`, if the formula's last step is `nn.attention`'s mask, which hides the keys after `query + offset`."""
    formula, operands = attention.attrs["formula"], dict(enumerate(attention.inputs[3:], 1))
    if not formula or formula[-1][0] != "where":
        return None
    mask, _, fill = (operands.get(number) for number in formula[-1][1])
    if mask is None or fill is None or scalar_value(fill) != -math.inf:
        return None
    comparison = mask.inputs[0] if mask.op == "reshape" else mask
    queries, keys = attention.shape[-2], attention.inputs[1].shape[-2]
    if comparison.op != "le" or not all(same_shape(x, (queries, keys)) for x in (comparison.shape, mask.shape[-2:])):
        return None
    columns, reach = comparison.inputs
    rows, offset = reach.inputs if reach.op == "add" else (reach, None)
    if columns.op != "iota" or rows.op != "reshape" or rows.inputs[0].op != "iota":
        return None
    if not same_shape(rows.shape, (queries, 1)):
        return None
    return 0 if offset is None else _whole_number(offset)


def _whole_number(node: Node) -> Dim | None:
    size = node.inputs[0] if node.op == "cast" else node
    value = size.attrs["value"] if size.op == "size" else scalar_value(node)
    return value if isinstance(value, Sym) or (isinstance(value, int) and abs(value) < _LARGEST_OFFSET) else None
