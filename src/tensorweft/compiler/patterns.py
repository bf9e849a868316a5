"""Recognises norms, softmax and attention where a model spells them out, and folds batch norm into convolution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorweft.compiler.fold import constant_behind
from tensorweft.graph import build, dtypes
from tensorweft.graph.composites import score_shape
from tensorweft.graph.constant import scalar_value
from tensorweft.graph.node import Node, apply, rewrite, topological, users_of
from tensorweft.graph.sym import Shape, product, same, same_shape


def raise_patterns(outputs: Sequence[Node]) -> list[Node]:
    users = users_of(topological(outputs))
    shared = {node for node, readers in users.items() if len(readers) > 1} | set(outputs)
    rewritten: dict[Node, Node] = {}
    shared_now: set[Node] = set()

    def rule(node: Node) -> Node | None:
        if node.dtype.kind != "f":
            return None
        if node.op == "matmul":
            return _attention(node)
        if node.op in ("mul", "div"):
            return _norm(node) or _softmax(node) or _scaled_filters(node, shared_now)
        return _log_softmax(node) if node.op == "sub" else None

    for node in users:
        rewrite([node], rule, rewritten)
        if node in shared:
            shared_now.add(rewritten[node])
    return [rewritten[node] for node in outputs]


def _bare(node: Node) -> Node:
    """Without casts between float types."""
    while node.op == "cast" and node.dtype.kind == node.inputs[0].dtype.kind == "f":
        node = node.inputs[0]
    return node


def _operands(node: Node, op: str) -> Iterator[tuple[Node, Node]]:
    """The operands of `node` if it applies `op`, in each order that means the same."""
    node = _bare(node)
    if node.op == op:
        first, second = map(_bare, node.inputs)
        yield first, second
        if op in ("add", "mul"):
            yield second, first


def _reduced(node: Node, combine: str) -> tuple[Node, int] | None:
    node = _bare(node)
    matches = node.op == "reduce" and node.attrs["combine"] == combine and len(node.attrs["axes"]) == 1
    return (_bare(node.inputs[0]), node.attrs["axes"][0]) if matches else None


def _averaged(node: Node) -> tuple[Node, int] | None:
    for total, count in _operands(node, "div"):
        if summed := _reduced(total, "add"):
            counted = count.inputs[0] if count.op == "cast" else count
            number = counted.attrs["value"] if counted.op == "size" else scalar_value(count)
            if number is not None and same(number, summed[0].shape[summed[1]]):
                return summed
    return None


def _along(axis: int, op: str, x: Node, like: Node, **attrs: object) -> Node:
    order = [*range(axis), *range(axis + 1, x.ndim), axis]
    result = apply(op, build.transpose(build.cast(x, like.dtype), order), **attrs)
    return build.broadcast(build.transpose(result, map(order.index, range(x.ndim))), like.shape)


def _divided_by_root(node: Node) -> Iterator[tuple[Node, Node]]:
    """`(x, y)` where `node` is `x / sqrt(y)`."""
    for x, root in _operands(node, "div"):
        if root.op == "sqrt":
            yield x, root.inputs[0]
    for x, factor in _operands(node, "mul"):
        if factor.op == "rsqrt":
            yield x, factor.inputs[0]
        for one, root in _operands(factor, "div"):
            if root.op == "sqrt" and scalar_value(one) == 1:
                yield x, root.inputs[0]


def _norm(node: Node) -> Node | None:
    for x, padded in _divided_by_root(node):
        for variance, small in _operands(padded, "add"):
            epsilon, squares = scalar_value(small), _averaged(variance)
            if epsilon is None or squares is None or (x, x) not in _operands(squares[0], "mul"):
                continue
            axis = squares[1]
            for source, mean in _operands(x, "sub"):
                if _averaged(mean) == (source, axis):
                    return _along(axis, "normalize", source, node, centre=True, epsilon=epsilon)
            return _along(axis, "normalize", x, node, centre=False, epsilon=epsilon)
    return None


def _softmax(node: Node) -> Node | None:
    for weights, total in _operands(node, "div"):
        summed = _reduced(total, "add")
        if weights.op == "exp" and summed and summed[0] is weights:
            for x, peak in _operands(weights.inputs[0], "sub"):
                if _reduced(peak, "max") == (x, summed[1]):
                    return _along(summed[1], "softmax", x, node, log=False)
    return None


def _log_softmax(node: Node) -> Node | None:
    for shifted, logarithm in _operands(node, "sub"):
        summed = _reduced(logarithm.inputs[0], "add") if logarithm.op == "log" else None
        if summed and summed[0].op == "exp" and _bare(summed[0].inputs[0]) is shifted:
            for x, peak in _operands(shifted, "sub"):
                if _reduced(peak, "max") == (x, summed[1]):
                    return _along(summed[1], "softmax", x, node, log=True)
    return None


def _scalar_factor(node: Node) -> tuple[Node, float] | None:
    for op in ("mul", "div"):
        for x, other in _operands(node, op):
            if (number := scalar_value(other)) and same_shape(x.shape, node.shape):
                return x, number if op == "mul" else 1 / number
    return None


def _regroups(node: Node) -> bool:
    """Whether it reshapes only the axes before a matrix, as when heads join the batch."""
    return node.op == "reshape" and node.ndim > 1 and same_shape(node.shape[-2:], node.inputs[0].shape[-2:])


def _regrouped(x: Node, old: Shape, new: Shape) -> Node:
    """`x`, whose axes before its matrix broadcast to those of `old`, for those of `new`."""
    if same_shape(old, new):
        return x
    if same(product(x.shape[:-2]), 1):
        return build.reshape(x, x.shape[-2:])
    return build.reshape(build.broadcast(x, old[:-2] + x.shape[-2:]), new[:-2] + x.shape[-2:])


def _scores(node: Node, steps: int = 8) -> tuple[Node, float, list[Node]] | None:
    """`(product, scale, biases)` where `node` is `product * scale + sum(biases)`, but for regrouping."""
    node = _bare(node)
    if node.op == "matmul" or not steps:
        return (node, 1.0, []) if steps else None
    if _regroups(node) and (inner := _scores(node.inputs[0], steps - 1)):
        return inner[0], inner[1], [_regrouped(bias, node.inputs[0].shape, node.shape) for bias in inner[2]]
    if (scaled := _scalar_factor(node)) and (inner := _scores(scaled[0], steps - 1)):
        return inner[0], inner[1] * scaled[1], [build.binary("mul", bias, scaled[1]) for bias in inner[2]]
    choices = list(_operands(node, "add"))
    if node.op == "where":
        for kept in (1, 2):
            # A fill so low that it swallows any score can be added instead of chosen.
            fill = scalar_value(_bare(node.inputs[3 - kept]))
            if fill is not None and fill <= (-65504 if node.dtype == dtypes.float16 else -1e30):
                wide = dtypes.accumulator(node.dtype)
                branches = [build.number(0, wide), build.number(min(fill, -1e30), wide)][:: 1 if kept == 1 else -1]
                choices.append((node.inputs[kept], apply("where", node.inputs[0], *branches)))
    for x, bias in choices:
        if same_shape(x.shape, node.shape) and (inner := _scores(x, steps - 1)):
            return inner[0], inner[1], [*inner[2], bias]
    return None


def _attention(node: Node) -> Node | None:
    weights, v = _bare(node.inputs[0]), node.inputs[1]
    shape = weights.shape
    if _regroups(weights):
        weights = _bare(weights.inputs[0])
    zero_masked = weights.op == "where" and weights.inputs[0].op == "isnan" and scalar_value(weights.inputs[1]) == 0
    if zero_masked:
        if _bare(weights.inputs[0].inputs[0]) is not _bare(weights.inputs[2]):
            return None
        weights = _bare(weights.inputs[2])
    found = _scores(weights.inputs[0]) if weights.op == "softmax" and not weights.attrs["log"] else None
    wide = dtypes.accumulator(v.dtype)
    if found is None or any(bias.dtype.itemsize > wide.itemsize for bias in found[2]):
        return None
    scores, scale, biases = found
    factors = []
    for factor in scores.inputs:
        unscaled, by = _scalar_factor(factor) or (factor, 1.0)
        factors.append(_regrouped(build.cast(unscaled, v.dtype), scores.shape, shape))
        scale *= by
    q, k = factors[0], build.swap_last(factors[1])
    if not same_shape(score_shape(q, k, v), shape):
        return None
    bias = [_regrouped(build.cast(term, wide), weights.shape, shape) for term in biases]
    while len(bias) > 1:
        bias.append(apply("add", bias.pop(), bias.pop()))
    return apply("attention", q, k, v, *bias, scale=scale, zero_masked=zero_masked)


def _scaled_filters(node: Node, shared: set[Node]) -> Node | None:
    """`(conv(x, w) + b) * s` as `conv(x, w * s) + b * s`, for a constant `s` with one entry a filter."""
    if node.op != "mul" or node.dtype != dtypes.float32:
        return None
    for x, scale in (node.inputs, node.inputs[::-1]):
        if constant_behind(scale) and same_shape(x.shape, node.shape):
            full_rank = build.reshape(scale, (1,) * (x.ndim - scale.ndim) + scale.shape)
            if scaled := _scale_into(x, full_rank, shared):
                return scaled
    return None


def _scale_into(x: Node, scale: Node, shared: set[Node]) -> Node | None:
    if x in shared:
        return None
    if x.op == "transpose":
        axes = x.attrs["axes"]
        inner = _scale_into(x.inputs[0], build.transpose(scale, map(axes.index, range(x.ndim))), shared)
        return inner and build.transpose(inner, axes)
    if x.op == "add" and constant_behind(x.inputs[1]) and same_shape(x.inputs[0].shape, x.shape):
        inner = _scale_into(x.inputs[0], scale, shared)
        return inner and apply("add", inner, apply("mul", x.inputs[1], scale))
    if x.op == "conv" and constant_behind(x.inputs[1]) and same(scale.size, scale.shape[-1]):
        return apply("conv", x.inputs[0], apply("mul", x.inputs[1], scale), **x.attrs)
    return None
