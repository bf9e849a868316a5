"""Distinct values and membership, by sorting. NaN differs from every value, itself included."""

from __future__ import annotations

from typing import NamedTuple

from tensorweft.graph import build, dtypes
from tensorweft.graph.node import Node, apply
from tensorweft.ops.arguments import Operand, as_node
from tensorweft.ops.searching import searchsorted
from tensorweft.ops.sorting import argsort
from tensorweft.tensor.core import Tensor
from tensorweft.tensor.elementwise import common_nodes, converted, node_or_number, share_no_integer_type
from tensorweft.tensor.positions import along, scattered, taken, true_positions


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _order(flat: Node) -> Node:
    """Complex numbers sort by their real part, then by their imaginary one."""
    if flat.dtype.kind != "c":
        return apply("argsort", flat, descending=False)
    minor = _order(apply("imag", flat))
    return taken(minor, _order(taken(apply("real", flat), minor, 0)), 0)


def unique_all(x: Operand, /) -> UniqueAll:
    """The distinct values in ascending order, where each first occurs, which one each element is, and their counts."""
    node = as_node(x)
    size = node.size
    flat = build.reshape(node, [size])
    order = _order(flat)
    ordered = taken(flat, order, 0)
    previous = taken(ordered, build.binary("sub", along(size), 1), 0)
    is_first = apply("or", apply("ne", ordered, previous), build.binary("eq", along(size), 0))
    starts = true_positions(is_first)
    ends = build.narrow(build.pad(starts, [0], [1], build.number(size, dtypes.int32)), 0, 1, starts.size)
    groups = build.binary("sub", apply("scan", build.cast(is_first, dtypes.int32), combine="add"), 1)
    inverse = build.reshape(scattered(groups, [order], groups, "set", "zero"), node.shape)
    positions = taken(order, starts, 0), inverse, apply("sub", ends, starts)
    return UniqueAll(Tensor(taken(ordered, starts, 0)), *(Tensor(build.cast(x, dtypes.int64)) for x in positions))


def unique_counts(x: Operand, /) -> UniqueCounts:
    """The distinct values in ascending order, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Operand, /) -> UniqueInverse:
    """The distinct values in ascending order, and which one each element is."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Operand, /) -> Tensor:
    """The distinct values in ascending order."""
    return unique_all(x).values


def in_order_of_appearance(found: UniqueAll) -> UniqueAll:
    order = argsort(found.indices)
    return UniqueAll(
        found.values[order], found.indices[order], argsort(order)[found.inverse_indices], found.counts[order]
    )


def row_ranks(rows: Tensor) -> Tensor:
    """Integers that compare as the rows of a matrix do. Each round merges neighbouring columns."""
    ranks = unique_inverse(rows).inverse_indices
    while ranks.shape[1] > 1:
        pairs = Tensor(build.pad(as_node(ranks), (0, 0), (0, ranks.shape[1] % 2))).reshape(rows.shape[0], -1, 2)
        ranks = unique_inverse(pairs[..., 0] * rows.size + pairs[..., 1]).inverse_indices
    return ranks[:, 0]


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` occurs in `x2`."""
    given = [node_or_number(x) for x in (x1, x2)]
    if share_no_integer_type(*given):
        # Equal bits mean equal values unless the highest is set.
        signed, others = (Tensor(converted(x, dtypes.int64)) for x in given)
        return (isin(signed, others) & (signed >= 0)) ^ bool(invert)
    values, members = common_nodes(*given)
    table = build.reshape(members, [members.size])
    if values.dtype.kind == "c" or table.size == 0:
        matches = apply("eq", build.reshape(values, (*values.shape, 1)), table)
        found = build.reshape(build.reduce(matches, "max", [-1]), values.shape)
    else:
        table = taken(table, _order(table), 0)
        found = apply("eq", values, taken(table, as_node(searchsorted(Tensor(table), Tensor(values))), 0))
    return Tensor(apply("not", found) if invert else found)
