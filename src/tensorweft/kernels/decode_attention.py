"""Attention for single queries, with the keys split among workgroups."""

from __future__ import annotations

from collections.abc import Callable

from tensorweft.graph import dtypes
from tensorweft.graph.node import Node
from tensorweft.graph.sym import Dim, ceil_div, index_variable, next_power_of_two
from tensorweft.kernels import maths
from tensorweft.kernels.body import Body
from tensorweft.kernels.builder import Kernel
from tensorweft.kernels.indices import Index, broadcast_index, source_index, unravel
from tensorweft.kernels.launch import Launch
from tensorweft.kernels.task import Task

THREADS = 256
WIDEST_HEAD = 256
_LOADS_IN_FLIGHT = 16
Place = Callable[[Dim, Dim, Dim], Index]


def behind_views(node: Node, index: Index) -> tuple[Node, Index]:
    while node.kind == "view":
        node, index = node.inputs[0], source_index(node, index)
    return node, index


def emit_decode_attention(task: Task) -> list[Launch]:
    node, kernel = task.node, Kernel(task)
    q, k, v, *others = node.inputs
    biases, fresh = others[: node.attrs["biased"]], others[node.attrs["biased"] :]
    queries, (count, splits, length), keys = node.attrs["queries"], node.shape, k.shape[-2]
    depth, width = int(k.shape[-1]), int(v.shape[-1])

    def by_query(source: Node) -> Callable[[Dim, Dim], Index]:
        return lambda b, column: broadcast_index((*unravel(b, queries), column), source.shape)

    def by_key(source: Node) -> Place:
        return lambda b, j, d: broadcast_index((*unravel(b, queries)[:-1], j, d), source.shape)

    short_d = ["d"] * bool(depth % 16)
    kernel.reader("load_q", q, {"b": count, "d": depth}, by_query(q), "d", filled=short_d)
    kernel.reader("load_k", k, {"b": count, "j": keys, "d": depth}, by_key(k), "d", filled=short_d)
    kernel.reader("load_v", v, {"b": count, "j": keys, "d": width}, by_key(v), "d", ["d"])
    for bias in biases:
        kernel.reader("load_bias", bias, {"b": count, "j": keys}, by_query(bias))
    for name, cache, rows in zip("kv", (k, v), fresh, strict=False):
        _define_append(kernel, f"append_{name}", cache, rows, by_key(cache))
    kernel.writer("store", {"b": count, "split": splits, "d": length}, lambda *index: index, "d")
    across = max(next_power_of_two(-(-width // 4)), 4)
    loads = _LOADS_IN_FLIGHT if task.target.unrolls else 1
    launch = kernel.launch(
        "decode_attention",
        count * splits,
        flops=2 * count * keys * (depth + width),
        threads=THREADS,
        across=across,
        tile=min(max(loads * THREADS // max(across, next_power_of_two(-(-depth // 4))), THREADS // 4), THREADS),
        depth=-(-depth // 4),
        width=-(-width // 4),
        splits=splits,
        biased=bool(biases),
        scale=maths.literal(node.attrs["scale"], dtypes.float32),
        key_count=kernel.size(keys),
        split_length=kernel.size(ceil_div(keys, splits)),
        first_new=kernel.size(keys - node.attrs["appended"]) if fresh else None,
    )
    return [launch]


def _define_append(kernel: Kernel, name: str, cache: Node, rows: Node, place: Place) -> None:
    """`name(b, j, d)` copies four elements of `rows` into the tensor that `cache` is a view of."""
    body = Body(kernel, wide=True)
    extents = {"b": kernel.task.node.shape[0], "j": cache.shape[-2], "d": cache.shape[-1] // 4}
    b, j, d = (index_variable(*item) for item in extents.items())
    indices = [place(b, j, 4 * d + lane) for lane in range(4)]
    values = [body.value(rows, index) for index in indices]
    targets = [behind_views(cache, index) for index in indices]
    stores = kernel.store(body, targets[0][0], [index for _, index in targets], values)
    kernel.define(name, list(extents), body.lines + stores)
