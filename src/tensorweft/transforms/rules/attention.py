"""The backward pass of attention, in memory that grows linearly with the length.

The forward kernel keeps no scores. This pass computes them again for one block of queries at a time, from the tuned
matrix product and softmax kernels. For a block with weights `P = softmax(S)` and cotangent `G` of its result `O`:

    dV += Pᵀ G        dS = P * (G Vᵀ - sum(G * O))        dQ = dS K        dK += dSᵀ Q

The sum runs along the depth of `O`. It equals the sum of `P * (G Vᵀ)` along the keys, but is known beforehand, so `dS`
is the epilogue of the product `G Vᵀ`. Barriers make each block finish before the next one starts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tensorweft.graph import build
from tensorweft.graph.barrier import after
from tensorweft.graph.causal import find_causal_offset
from tensorweft.graph.formula import apply_formula
from tensorweft.graph.guards import example_value
from tensorweft.graph.node import Node, apply
from tensorweft.graph.sym import Dim, product, same
from tensorweft.transforms.rules.movement import kept_where, pad_axis

# `backward.vjp`, which differentiates the element-wise steps on the scores.
Vjp: TypeAlias = Callable[
    [Callable[[list[Node]], Sequence[Node]], Sequence[Node], Sequence[Node | None], Sequence[int]], list[Node | None]
]
_QUERIES_IN_A_BLOCK = 512
# Under a causal mask a block skips the keys that it cannot see, so smaller blocks do less work. That pays for their
# launches if the sequence has few blocks and each of them still fills a large GPU.
_QUERIES_IN_A_SMALL_BLOCK, _MOST_SMALL_BLOCKS, _SCORES_THAT_FILL_A_GPU = 256, 4, 1 << 21


class _Block(NamedTuple):
    start: int
    queries: Dim
    keys: Dim  # it sees none after these


class _Axes(NamedTuple):
    """Which axis of an input runs along the queries, and which along the keys."""

    query: int | None
    key: int | None


def attention_cotangents(node: Node, cotangent: Node, wanted: Sequence[int], vjp: Vjp) -> list[Node | None]:
    """For the inputs at `wanted`: the queries, the keys, the values, and then the operands of the formula."""
    if node.size == 0 or node.inputs[1].shape[-2] == 0:
        return [None] * len(wanted)
    inputs = [*map(build.widened, node.inputs[:3]), *node.inputs[3:]]
    axes = [_Axes(-2, None), _Axes(None, -2), _Axes(None, -2), *map(_axes_of_operand, inputs[3:])]
    result, cotangent = build.widened(node), build.widened(cotangent)
    overlap = build.reduce(apply("mul", cotangent, result), "add", [-1])
    totals = {at: _Total(inputs[at], axes[at]) for at in wanted}

    finished = [overlap]
    for block in _cut_into_blocks(node):
        own = [_share_of(x, own_axes, block) for x, own_axes in zip(inputs, axes, strict=True)]
        own_cotangent, own_result, own_overlap = (_share_of(x, axes[0], block) for x in (cotangent, result, overlap))
        own[0], own_cotangent = after(own[0], *finished), after(own_cotangent, *finished)
        parts = _block_cotangents(node, own, own_cotangent, own_result, own_overlap, wanted, vjp)
        finished = [totals[at].add(part, block) for at, part in parts.items() if part]
    results = [totals[at].result() for at in wanted]
    return [x and build.cast(after(x, *finished), node.inputs[at].dtype) for at, x in zip(wanted, results, strict=True)]


def _block_cotangents(
    node: Node, inputs: Sequence[Node], cotangent: Node, result: Node, overlap: Node, wanted: Sequence[int], vjp: Vjp
) -> dict[int, Node | None]:
    q, k, v, *operands = inputs

    def adjust(nodes: list[Node]) -> list[Node]:
        return [apply_formula(node.attrs["formula"], build.binary("mul", nodes[0], node.attrs["scale"]), nodes[1:])]

    products = build.broadcast(apply("matmul", q, build.swap_last(k)), (*cotangent.shape[:-1], k.shape[-2]))
    weights = apply("softmax", adjust([products, *operands])[0], log=False)
    if node.attrs["zero_rows"] != "none":
        # Where softmax gives NaN, the result is NaN too, unless the forward pass put zeros in its place.
        was_zeroed = build.binary("eq", build.narrow(result, result.ndim - 1, 0, 1), 0)
        weights = kept_where(apply("not", apply("and", apply("isnan", weights), was_zeroed)), weights)

    of_weights = apply("matmul", cotangent, build.swap_last(v))
    of_scores = apply("mul", weights, apply("sub", of_weights, overlap))
    of_products, *of_operands = vjp(
        adjust, [products, *operands], [of_scores], [0, *(at - 2 for at in wanted if at > 2)]
    )
    parts = dict(zip((at for at in wanted if at > 2), of_operands, strict=True))
    parts[0] = of_products and apply("matmul", of_products, k)
    parts[1] = of_products and apply("matmul", build.swap_last(of_products), q)
    parts[2] = apply("matmul", build.swap_last(weights), cotangent)
    return {at: parts[at] for at in wanted}


def _axes_of_operand(operand: Node) -> _Axes:
    """A mask or a bias may be broadcast along either."""
    return _Axes(*(axis if operand.ndim >= -axis and not same(operand.shape[axis], 1) else None for axis in (-2, -1)))


def _share_of(x: Node, axes: _Axes, block: _Block) -> Node:
    if axes.query is not None:
        x = build.narrow(x, x.ndim + axes.query, block.start, block.queries)
    return x if axes.key is None else build.narrow(x, x.ndim + axes.key, 0, block.keys)


class _Total:
    """Puts the cotangent of one input together from the parts that the blocks give."""

    def __init__(self, source: Node, axes: _Axes) -> None:
        self._source, self._axes = source, axes
        self._parts: list[Node] = []  # one for each block if the input has a query axis, and otherwise their sum

    def add(self, part: Node, block: _Block) -> Node:
        """Returns the node that completes the block's work. Blocks come in the order of their queries."""
        if self._axes.query is None and self._parts:
            part = apply("add", part, self._with_keys(self._parts.pop(), block.keys))
        self._parts.append(part)
        return part

    def result(self) -> Node | None:
        if not self._parts:
            return None
        keys = 0 if self._axes.key is None else self._source.shape[self._axes.key]
        parts = [self._with_keys(part, keys) for part in self._parts]
        return build.concat(parts, parts[0].ndim + (self._axes.query or 0))

    def _with_keys(self, part: Node, keys: Dim) -> Node:
        axis = self._axes.key
        return part if axis is None else pad_axis(part, axis, 0, keys - part.shape[axis])


def _cut_into_blocks(node: Node) -> Iterator[_Block]:
    """With a symbolic length, the trace then holds for all lengths that have as many blocks."""
    queries, keys, offset = node.shape[-2], node.inputs[1].shape[-2], find_causal_offset(node)
    step, small = _QUERIES_IN_A_BLOCK, _QUERIES_IN_A_SMALL_BLOCK
    fills_a_gpu = example_value(product(node.shape[:-2])) * small * small >= _SCORES_THAT_FILL_A_GPU
    if offset is not None and fills_a_gpu and example_value(queries) <= _MOST_SMALL_BLOCKS * small:
        step = small
    start = 0
    while start + step < queries:
        yield _Block(start, step, keys if offset is None else min(max(start + step + offset, 1), keys))
        start += step
    yield _Block(start, queries - start, keys)
