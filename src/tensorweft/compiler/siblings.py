"""Merges matrix products that share their left factor, such as a layer's queries, keys and values.

This changes no answer: the weights are set side by side, each column of a product depends on its own column of weights
alone, and each sibling becomes a slice of the result. Element-wise steps that all siblings take alike are merged in
the same way: those that dequantise their weights, and those that scale their results or add a bias. A sibling that
lacks the others' bias or scale gets a neutral one.
Several nodes are replaced at once, so it is a pass, not a rule.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tensorweft.graph import build, debug
from tensorweft.graph.constant import constant_behind
from tensorweft.graph.derived import derive_node
from tensorweft.graph.node import Node, apply, labelled, rewrite, topological, users_of
from tensorweft.graph.sym import Dim, same, same_shape

# Their inputs after the first are matrices with a column for each column of the result.
_PRODUCTS = ("matmul", "packed_matmul")
_MOST_STEPS = 6  # from a constant to an operand
_NEUTRAL_OPERANDS = {"add": -0.0, "mul": 1.0}  # they change no float, not even the sign of zero

Row = tuple[Node, ...]  # a node for each sibling


def merge_siblings(outputs: Sequence[Node]) -> list[Node]:
    """Siblings merge whatever the number of rows, so that all plans of a model share one copy of the weights."""
    users = users_of(topological(outputs))
    rewritten: dict[Node, Node] = {}
    for left, readers in users.items():
        for siblings in _group_siblings(left, readers):
            with labelled(label := " + ".join(node.label for node in siblings if node.label)):
                merger = _Merger([node.shape[-1] for node in siblings], rewritten)
                merged = merger.merge_products(siblings)
                if merged is None:
                    continue
                while further := merger.merge_steps(siblings, [_next_step(node, users, outputs) for node in siblings]):
                    siblings, merged = further
            debug.log("rules", f"merge_siblings at {label or left}")
            start: Dim = 0
            for node in siblings:
                rewritten[node] = build.narrow(merged, merged.ndim - 1, start, node.shape[-1])
                start += node.shape[-1]
    return rewrite(outputs, replaced=rewritten) if rewritten else list(outputs)


def _group_siblings(left: Node, readers: Sequence[Node]) -> list[Row]:
    """The groups of two or more products of `left` whose weights can lie side by side, with four-aligned slices."""
    groups: dict[Hashable, list[Node]] = {}
    for node in readers:
        if node.op in _PRODUCTS and node.inputs[0] is left:
            weights = [_stored_weights(x) for x in node.inputs[1:]]
            if all(x.ndim == 2 and constant_behind(x) for x in weights) and node.shape[-1] % 4 == 0:
                form = (node.op, *node.attrs.values(), *((x.shape[0], x.dtype) for x in weights))
                groups.setdefault(form, []).append(node)
    return [tuple(group) for group in groups.values() if len(group) > 1]


def _stored_weights(matrix: Node) -> Node:
    """The matrix before it is dequantised."""
    for _ in range(_MOST_STEPS):
        if matrix.kind == "elementwise" and same_shape(matrix.inputs[0].shape, matrix.shape):
            matrix = matrix.inputs[0]
    return matrix


def _next_step(sibling: Node, users: dict[Node, list[Node]], outputs: Sequence[Node]) -> Node | None:
    """The sibling's reader, if it has no other and keeps its shape."""
    if sibling in outputs or len(users[sibling]) != 1:
        return None
    [step] = users[sibling]
    return step if same_shape(step.shape, sibling.shape) else None


def _constant_operand(step: Node | None, op: str) -> Node | None:
    return next(filter(constant_behind, step.inputs), None) if step and step.op == op else None


class _Merger:
    """Sets the nodes of a row side by side. Each broadcasts along its last axis to its sibling's width."""

    def __init__(self, widths: Sequence[Dim], rewritten: dict[Node, Node]) -> None:
        self._widths = widths
        self._rewritten = rewritten
        self._merged: dict[Row, Node | None] = {}

    def merge_products(self, products: Row) -> Node | None:
        first = products[0]
        weights = [self.side_by_side(row) for row in zip(*(node.inputs[1:] for node in products), strict=True)]
        if not all(weights):
            return None
        [left] = rewrite(first.inputs[:1], replaced=self._rewritten)
        self._merged[products] = apply(first.op, left, *filter(None, weights), **first.attrs)
        return self._merged[products]

    def merge_steps(self, siblings: Row, steps: Sequence[Node | None]) -> tuple[Row, Node] | None:
        """The siblings one step further, and those side by side."""
        taken = tuple(filter(None, steps))
        if len(set(taken)) == len(siblings) and (merged := self.side_by_side(taken)):
            return taken, merged
        so_far = self._merged[siblings]
        if so_far is None or so_far.dtype.kind != "f":
            return None
        for op, neutral in _NEUTRAL_OPERANDS.items():
            operands = [_constant_operand(step, op) for step in steps]
            if not any(operands):
                continue
            if joined := self._join_constants(tuple(x or build.number(neutral, so_far.dtype) for x in operands)):
                further = tuple(
                    step if step and x else node for node, step, x in zip(siblings, steps, operands, strict=True)
                )
                merged = self._merged[further] = apply(op, so_far, joined)
                return further, merged
        return None

    def side_by_side(self, row: Row, steps: int = _MOST_STEPS) -> Node | None:
        if row not in self._merged:
            self._merged[row] = self._merge(row, steps)
        return self._merged[row]

    def _merge(self, row: Row, steps: int) -> Node | None:
        first = row[0]
        if len(set(row)) == 1 and (not first.shape or same(first.shape[-1], 1)):
            return rewrite([first], replaced=self._rewritten)[0]
        if all(map(constant_behind, row)):
            return self._join_constants(row)
        alike = all((node.op, node.attrs, node.dtype) == (first.op, first.attrs, first.dtype) for node in row)
        if not steps or first.kind != "elementwise" or not alike:
            return None
        operands = [self.side_by_side(sources, steps - 1) for sources in zip(*(x.inputs for x in row), strict=True)]
        return apply(first.op, *filter(None, operands), **first.attrs) if all(operands) else None

    def _join_constants(self, row: Row) -> Node | None:
        """A single number, such as the scale of a whole matrix, is repeated for each of its columns."""
        pairs = list(zip(row, self._widths, strict=True))
        parts = [_repeated(node, width) if node.size == 1 else node for node, width in pairs]
        outer, dtype = parts[0].shape[:-1], parts[0].dtype
        fits = (
            same_shape(x.shape, (*outer, width)) and x.dtype == dtype
            for x, width in zip(parts, self._widths, strict=True)
        )
        return build.concat(parts, len(outer)) if all(fits) else None


def _repeated(number: Node, width: Dim) -> Node:
    repeated, data = apply("broadcast", number, shape=(*number.shape[:-1], width)), constant_behind(number)
    assert data is not None
    return Node("const", (), {}, repeated.shape, number.dtype, derive_node(repeated, [data]))
