"""Merges matrix products that share their left factor, such as a layer's queries, keys and values."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweft.compiler.fold import constant_behind
from tensorweft.graph import build
from tensorweft.graph.node import Node, apply, labelled, rewrite, topological, users_of
from tensorweft.graph.sym import Dim, same_shape


def merge_siblings(outputs: Sequence[Node]) -> list[Node]:
    users = users_of(topological(outputs))
    rewritten: dict[Node, Node] = {}
    for left, readers in users.items():
        products = [node for node in readers if node.op == "matmul" and node.inputs[0] is left and _mergeable(node)]
        if len(products) < 2:
            continue
        biased = [_with_bias(product, users, outputs) for product in products]
        with labelled(" + ".join(product.label for product in products if product.label)):
            weights = build.concat([product.inputs[1] for product in products], 1)
            merged = apply("matmul", rewrite([left], replaced=rewritten)[0], weights)
            if all(biased):
                products = [pair[0] for pair in biased if pair]
                merged = apply("add", merged, build.concat([pair[1] for pair in biased if pair], 0))
        start: Dim = 0
        for product in products:
            rewritten[product] = build.narrow(merged, merged.ndim - 1, start, product.shape[-1])
            start += product.shape[-1]
    return rewrite(outputs, replaced=rewritten)


def _mergeable(product: Node) -> bool:
    weights = product.inputs[1]
    return weights.ndim == 2 and constant_behind(weights) is not None and weights.shape[1] % 4 == 0


def _with_bias(product: Node, users: dict[Node, list[Node]], outputs: Sequence[Node]) -> tuple[Node, Node] | None:
    """The sum that adds a constant vector to `product`, and that vector, if nothing else reads the product."""
    if len(users[product]) != 1 or product in outputs or users[product][0].op != "add":
        return None
    total = users[product][0]
    bias = total.inputs[total.inputs[0] is product]
    return (total, bias) if constant_behind(bias) and same_shape(bias.shape, product.shape[-1:]) else None
