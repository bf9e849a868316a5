"""Attention for single queries, with the keys split among workgroups."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorweft.gpu.target import Vendor
from tensorweft.graph import build, composites, dtypes
from tensorweft.graph.constant import constant
from tensorweft.graph.dtypes import HostArray
from tensorweft.graph.evaluate import evaluate
from tensorweft.graph.formula import Formula, apply_formula
from tensorweft.graph.node import Node, Primitive, Type, apply
from tensorweft.graph.sym import Dim, Shape, ceil_div, index_variable, next_power_of_two, product
from tensorweft.kernels import maths
from tensorweft.kernels.builder import Kernel
from tensorweft.kernels.family import Fusion, HalfPrecision, KernelFamily, Reads, register
from tensorweft.kernels.indices import Index, broadcast_index, source_index, unravel
from tensorweft.kernels.launch import Launch
from tensorweft.kernels.samples import Inputs
from tensorweft.kernels.task import Task
from tensorweft.kernels.vendor_defaults import defaults_vendor

THREADS = 256
WIDEST_HEAD = 256
# Of keys, and as many of values. Each takes four registers, and the fewer a thread has, the more threads share a core.
_LOADS_IN_FLIGHT: dict[Vendor, int] = {"nvidia": 16, "apple": 8, "amd": 4, "intel": 4}
Place = Callable[[Dim, Dim, Dim], Index]


def behind_views(node: Node, index: Index) -> tuple[Node, Index]:
    while node.kind == "view":
        node, index = node.inputs[0], source_index(node, index)
    return node, index


def emit_decode_attention(task: Task) -> list[Launch]:
    node, kernel = task.node, Kernel(task)
    q, k, v, *others = node.inputs
    operands, fresh = others[: node.attrs["operands"]], others[node.attrs["operands"] :]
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
    kernel.formula("adjust", operands, {"b": count, "j": keys}, lambda b, j: (*unravel(b, queries), j))
    for name, cache, rows in zip("kv", (k, v), fresh, strict=False):
        _define_append(kernel, f"append_{name}", cache, rows, by_key(cache))
    kernel.writer("store", {"b": count, "split": splits, "d": length}, lambda *index: index, "d")
    across = max(next_power_of_two(-(-width // 4)), 4)
    loads = _LOADS_IN_FLIGHT[defaults_vendor(task.target)] if task.target.unrolls else 1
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
        scale=maths.literal(node.attrs["scale"], dtypes.float32),
        key_count=kernel.size(keys),
        split_length=kernel.size(ceil_div(keys, splits)),
        first_new=kernel.size(keys - node.attrs["appended"]) if fresh else None,
    )
    return [launch]


def _define_append(kernel: Kernel, name: str, cache: Node, rows: Node, place: Place) -> None:
    """`name(b, j, d)` copies four elements of `rows` into the tensor that `cache` is a view of."""
    body = kernel.body(wide=True)
    extents = {"b": kernel.task.node.shape[0], "j": cache.shape[-2], "d": cache.shape[-1] // 4}
    b, j, d = (index_variable(*item) for item in extents.items())
    indices = [place(b, j, 4 * d + lane) for lane in range(4)]
    values = [body.value(rows, index) for index in indices]
    targets = [behind_views(cache, index) for index in indices]
    stores = kernel.store(body, targets[0][0], [index for _, index in targets], values)
    kernel.define(name, list(extents), body.lines + stores)


def _infer_parts(q: Node, k: Node, v: Node, *_: Node, queries: Shape, splits: int, **__: object) -> Type:
    """For each query and split: the weighted sum of values, then a vector that starts with the peak and the total.

    After `v` come the `operands` of the `formula`, and then, if `appended` is not zero, two tensors that hold that many
    last rows of `k` and `v`, which are stored first.
    """
    return (product(queries), splits, 4 * ceil_div(int(v.shape[-1]), 4) + 4), dtypes.float32


def _parts(
    q: HostArray,
    k: HostArray,
    v: HostArray,
    *others: HostArray,
    queries: tuple[int, ...],
    splits: int,
    scale: float,
    formula: Formula,
    operands: int,
    appended: int,
) -> HostArray:
    if appended:
        pairs = zip((k, v), others[operands:], strict=True)
        k, v = (np.concatenate([old[..., :-appended, :], new[..., -appended:, :]], -2) for old, new in pairs)
    q, k, v = (x.astype(np.float32) for x in (q, k, v))
    products = np.broadcast_to(q @ k.swapaxes(-1, -2) * np.float32(scale), (*queries, k.shape[-2]))
    [scores] = evaluate([apply_formula(formula, constant(products), list(map(constant, others[:operands])))])
    width, length = v.shape[-1], -(-k.shape[-2] // splits)
    parts = np.zeros((*queries, splits, 4 * -(-width // 4) + 4), np.float32)
    for split in range(splits):
        keys = slice(split * length, (split + 1) * length)
        peak = scores[..., keys].max(-1, initial=np.finfo(np.float32).min)
        weights = np.exp(scores[..., keys] - peak[..., None])
        parts[..., split, :width] = weights @ v[..., keys, :]
        parts[..., split, -4], parts[..., split, -3] = peak, weights.sum(-1)
    return parts.reshape(-1, *parts.shape[-2:])


def _infer_reserve(past: Node, rows: Dim, number: int) -> Type:
    """An `append` whose new `rows` are written by the kernel that reads it. `number` keeps two of one past apart."""
    return (past.shape[0] + rows, *past.shape[1:]), past.dtype


def _reserve(past: HostArray, rows: int, number: int) -> HostArray:
    return np.concatenate([past, np.zeros((rows, *past.shape[1:]), past.dtype)])


def _sample(inputs: Inputs) -> list[Node]:
    q, k, v, bias = (inputs.normal(*shape) for shape in ((3, 1, 22), (1, 301, 22), (1, 301, 13), (3, 1, 301)))
    return [composites.attention(q, k, v, 0.3, lambda scores: apply("add", scores, bias))]


def _sample_with_cache(inputs: Inputs) -> list[Node]:
    caches = [apply("append", inputs.normal(70, 2, 24), inputs.normal(1, 2, 24)) for _ in "kv"]
    k, v = (build.transpose(cache, (1, 0, 2)) for cache in caches)
    return [composites.attention(inputs.normal(2, 1, 24), k, v, 0.3), *caches]


register(
    KernelFamily(
        name="decode_attention",
        primitive=Primitive("kernel", _infer_parts, _parts),
        emit=emit_decode_attention,
        samples=[_sample, _sample_with_cache],
        fusion=Fusion(Reads.SMALL_OPERANDS),
        half_precision=HalfPrecision(can_store=False),  # partial sums keep their range
    )
)
register(
    KernelFamily(
        name="reserve",
        primitive=Primitive("kernel", _infer_reserve, _reserve),
        emit=lambda task: [],
        samples=[_sample_with_cache],
        half_precision=HalfPrecision(can_store=False),
        extends_input=True,
    )
)
