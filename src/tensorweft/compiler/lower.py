"""Rewrites primitives into the few that have kernels, and picks the variant of each.

Convolution and pooling become a view of patches under a matrix product or a reduction. Work that is too
narrow to fill the device is split into partial sums, which the next kernel adds as it loads them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorweft.compiler import primitives  # noqa: F401
from tensorweft.compiler.fourier import lower_fft
from tensorweft.compiler.liveness import largest_live_bytes
from tensorweft.compiler.options import Options
from tensorweft.compiler.orders import Orders
from tensorweft.compiler.scatter import lower_scatter
from tensorweft.compiler.strided_norm import strided_norm
from tensorweft.compiler.winograd import winograd, winograd_wins
from tensorweft.gpu.target import Target
from tensorweft.graph import build, dtypes
from tensorweft.graph.composites import decomposed
from tensorweft.graph.dtypes import DType
from tensorweft.graph.guards import hint, typical
from tensorweft.graph.node import Node, apply, rewrite
from tensorweft.graph.reduction import identity
from tensorweft.graph.sym import Dim, Sym, ceil_div, product, same
from tensorweft.kernels import maths
from tensorweft.kernels.attention import choose_block
from tensorweft.kernels.gemm_variants import Problem, Variant, ranked_variants
from tensorweft.kernels.indices import inverse
from tensorweft.kernels.reduce import THREADS
from tensorweft.kernels.rows import LONGEST_ROW

_UNROLLED_STEPS = 8
_UNROLLED_TAPS = 32
_MOST_KEYS_IN_SOFTWARE = 1 << 13  # those drivers end loops silently after 65,535 turns
_FREE_BYTES = 1 << 20
_LONGEST_LOOP = 1 << 12


class Lowering:
    def __init__(self, target: Target, options: Options) -> None:
        self.target = target
        self.options = options
        self.orders = Orders()
        self._partial_sum_bytes = _FREE_BYTES
        self.problems: dict[Problem, None] = {}

    def run(self, outputs: Sequence[Node]) -> list[Node]:
        # Partial sums may not add much to what the graph needs anyway.
        self._partial_sum_bytes = max(largest_live_bytes(outputs) // 2, _FREE_BYTES)
        return rewrite(outputs, self.lowered)

    def lowered(self, node: Node) -> Node | None:
        rule = RULES.get(node.op)
        return rule(self, node) if rule else None

    def expanded(self, result: Node, node: Node) -> Node:
        """Lower `result`, which a rule has built to replace `node`."""
        # These are lowered already. `build` looks through a reshape or a transpose, so their sources count too.
        given = [*node.inputs, *(x.inputs[0] for x in node.inputs if x.kind == "view")]
        return rewrite([result], self.lowered, {x: x for x in given})[0]

    def reduction(self, x: Node, combine: str, axes: Sequence[int], unrolled: int = _UNROLLED_STEPS) -> Node:
        extent = product(x.shape[axis] for axis in axes)
        wide = build.cast(x, dtypes.uint32 if x.dtype == dtypes.bool_ else dtypes.accumulator(x.dtype))
        if isinstance(extent, int) and extent <= unrolled:
            return _narrowed(apply("unrolled_reduce", wide, combine=combine, axes=tuple(axes)), x.dtype)
        order = self.orders[x]
        outputs = product(x.shape[axis] for axis in order if axis not in axes)
        along_rows = next((axis in axes for axis in reversed(order) if hint(x.shape[axis]) > 1), True)
        parts = self._reduction_parts(typical(outputs), typical(extent), along_rows)
        if parts == 1:
            return _narrowed(build.reduce(wide, combine, axes), x.dtype)

        def split(rows: Node, neutral: object) -> Node:
            return _in_parts(build.reshape(rows, (outputs, extent)), 1, parts, neutral)

        return _narrowed(self.reduction_in_parts(wide, order, combine, axes, split), x.dtype)

    def reduction_in_parts(
        self, x: Node, order: Sequence[int], combine: str, axes: Sequence[int], split: Callable[[Node, object], Node]
    ) -> Node:
        """`split` gets `axes` merged as the last one, and a fill, and gives `[..., parts, length]`."""
        kept, reduced = ([axis for axis in order if (axis in axes) == side] for side in (False, True))
        sizes, extent = [x.shape[axis] for axis in kept], product(x.shape[axis] for axis in axes)
        rows = build.reshape(build.transpose(x, kept + reduced), (*sizes, extent))
        partial = build.reduce(split(rows, identity(combine, x.dtype)), combine, [-1])
        total = build.reshape(self.reduction(partial, combine, [partial.ndim - 2]), sizes + [1] * len(axes))
        return build.transpose(total, inverse(kept + reduced))

    def _reduction_parts(self, outputs: int, extent: int, along_rows: bool) -> int:
        lanes = 4 * THREADS if along_rows else THREADS // 8
        threads = outputs * THREADS if along_rows else max(outputs // 4, 8) * lanes
        parts = max(
            min(4 * self.target.parallelism // threads, extent // (8 * lanes)), extent // (lanes * _LONGEST_LOOP)
        )
        return 1 << (parts.bit_length() - 1) if parts >= 4 else 1

    def matrix_product(self, a: Node, b: Node) -> Node:
        """`[batch, m, k] x [batch, k, n]`."""
        dtype, (batch, rows, depth), columns = a.dtype, a.shape, b.shape[2]
        half = dtype == dtypes.float16 or (dtype == dtypes.float32 and self.options.half_precision)
        register = {"f32": dtypes.float32, "i32": dtypes.int32, "u32": dtypes.uint32}.get(maths.register_name(dtype))
        a, b = (build.cast(x, register or dtype) for x in (a, b))
        m, n = typical(rows), typical(columns)
        too_thin = (min(m, n) == 1 or m * n <= 64) and not (self.options.every_size and isinstance(rows * columns, Sym))
        if register is None or too_thin:
            terms = apply(
                "mul", build.reshape(a, (batch, rows, depth, 1)), build.reshape(b, (batch, 1, depth, columns))
            )
            return _narrowed(build.reshape(self.reduction(terms, "add", [2]), (batch, rows, columns)), dtype)
        tile, splits = self._variant(Problem(_rounded(batch), _rounded(rows), _rounded(columns), _rounded(depth), half))
        if splits > 1:
            a = build.transpose(_in_parts(a, 2, splits, 0), (0, 2, 1, 3))
            a, b = (build.reshape(x, (batch * splits, *x.shape[2:])) for x in (a, _in_parts(b, 1, splits, 0)))
        result = apply("gemm", a, b, tile=tile, half=half, partial=splits > 1)
        if splits > 1:
            result = self.reduction(build.reshape(result, (batch, splits, rows, columns)), "add", [1], _UNROLLED_TAPS)
        return _narrowed(build.reshape(result, (batch, rows, columns)), dtype)

    def _variant(self, problem: Problem) -> Variant:
        self.problems[problem] = None
        ranked, measured = ranked_variants(problem, self.target), self.options.variants.get(str(problem))
        if measured and (known := next((variant for variant in ranked if str(variant) == measured), None)):
            return known
        most_splits = self._partial_sum_bytes / (4 * problem.batch * problem.rows * problem.columns)
        fewest = min(variant.splits for variant in ranked)
        return next(variant for variant in ranked if variant.splits <= max(most_splits, fewest))


def _narrowed(sums: Node, dtype: DType) -> Node:
    return apply("demote", sums) if (sums.dtype, dtype) == (dtypes.float32, dtypes.float16) else build.cast(sums, dtype)


def _rounded(size: Dim) -> int:
    """A varying size to four significant bits, so that near sizes are one problem to tune."""
    if isinstance(size, int):
        return size
    step = 1 << max(typical(size).bit_length() - 4, 0)
    return -(-typical(size) // step) * step


def _in_parts(x: Node, axis: int, parts: int, fill: object) -> Node:
    """`axis` as two, the first of size `parts`, filled up so that each part stays four-aligned."""
    length = 4 * ceil_div(x.shape[axis], 4 * parts)
    high = [parts * length - size if other == axis else 0 for other, size in enumerate(x.shape)]
    return build.reshape(build.pad(x, [0] * x.ndim, high, fill), (*x.shape[:axis], parts, length, *x.shape[axis + 1 :]))


def _matmul(lowering: Lowering, node: Node) -> Node:
    a, b = node.inputs
    if same(product(b.shape[:-2]), 1):
        a, b = build.reshape(a, (1, product(a.shape[:-1]), a.shape[-1])), build.reshape(b, (1, *b.shape[-2:]))
    else:
        batch = node.shape[:-2]
        a, b = (
            build.reshape(build.broadcast(x, batch + x.shape[-2:]), (product(batch), *x.shape[-2:])) for x in (a, b)
        )
    return build.reshape(lowering.matrix_product(a, b), node.shape)


def padded_image(x: Node, node: Node, fill: object) -> Node:
    attrs = node.attrs
    spread = (1, *attrs["input_dilations"], 1) if "input_dilations" in attrs else ()
    return build.pad(x, (0, *attrs["low"], 0), (0, *attrs["high"], 0), fill, spread)


def _patches(x: Node, node: Node, window: Sequence[Dim], fill: object) -> Node:
    attrs, padded = node.attrs, padded_image(x, node, fill)
    if all(same(size, 1) for size in (*window, *attrs["strides"])):
        return build.reshape(padded, (*padded.shape[:-1], *window, padded.shape[-1]))
    return apply("windows", padded, window=tuple(window), strides=attrs["strides"], dilations=attrs["dilations"])


def _over_windows(lowering: Lowering, terms: Node, combine: str, node: Node) -> Node:
    axes = range(node.ndim - 1, 2 * node.ndim - 3)
    return _narrowed(build.reshape(lowering.reduction(terms, combine, axes, _UNROLLED_TAPS), node.shape), node.dtype)


def _fastest_conv(lowering: Lowering, node: Node) -> Node:
    if _has_narrow_groups(node):
        return _direct_conv(node)
    if not lowering.options.half_precision and not lowering.options.every_size and winograd_wins(node, lowering.target):
        return winograd(node, lowering.matrix_product)
    return conv_by_patches(lowering, node)


def _has_narrow_groups(node: Node) -> bool:
    w, groups = node.inputs[1], node.attrs["groups"]
    if groups == 1 or w.ndim > 4 or dtypes.accumulator(w.dtype) != dtypes.float32:
        return False
    if any(isinstance(size, Sym) for size in w.shape):
        return False
    width, depth, filters = w.shape[-3], w.shape[-2], w.shape[-1] // groups
    return width <= _UNROLLED_TAPS and (depth == filters == 1 or (depth % 4 == filters % 4 == 0 and filters <= 16))


def _direct_conv(node: Node) -> Node:
    x, w = (build.cast(operand, dtypes.float32) for operand in node.inputs)
    flat = (1,) * (4 - x.ndim)  # a signal is an image of one row
    x, w = padded_image(x, node, 0), build.reshape(w, flat + w.shape)
    steps = {name: flat + node.attrs[name] for name in ("strides", "dilations")}
    result = apply(
        "direct_conv", build.reshape(x, x.shape[:1] + flat + x.shape[1:]), w, **steps, groups=node.attrs["groups"]
    )
    return _narrowed(build.reshape(result, node.shape), node.dtype)


def conv_by_patches(lowering: Lowering, node: Node) -> Node:
    x, w = node.inputs
    window, (depth, filters), groups = w.shape[:-2], w.shape[-2:], node.attrs["groups"]
    rows, taps = product(node.shape[:-1]), product(window)
    if same(depth, 1) and groups > 1:
        x, w = (build.cast(operand, dtypes.accumulator(x.dtype)) for operand in (x, w))
        patches = _patches(x, node, window, 0)
        copies = filters // groups
        if not same(copies, 1):
            repeated = build.broadcast(build.reshape(patches, (*patches.shape, 1)), (*patches.shape, copies))
            patches = build.reshape(repeated, (*patches.shape[:-1], filters))
        return _over_windows(lowering, apply("mul", patches, build.reshape(w, (*window, filters))), "add", node)
    if groups == 1 and isinstance(depth, int) and depth % 4 and depth > 2 and typical(taps) > 1:
        # An image's three channels: one small copy with a fourth makes every load of a patch four wide.
        none, extra = [0] * x.ndim, -depth % 4
        x = apply("keep", build.pad(x, none, [*none[1:], extra]))
        w, depth = build.pad(w, none, [*none[2:], extra, 0]), depth + extra
    patches = build.reshape(_patches(x, node, window, 0), (rows, taps, groups, depth))
    a = build.reshape(build.transpose(patches, (2, 0, 1, 3)) if groups > 1 else patches, (groups, rows, taps * depth))
    b = build.reshape(w, (taps * depth, groups, filters // groups))
    b = build.transpose(b, (1, 0, 2)) if groups > 1 else build.reshape(b, (1, taps * depth, filters))
    result = lowering.matrix_product(a, b)
    return build.reshape(build.transpose(result, (1, 0, 2)) if groups > 1 else result, node.shape)


def _pool(lowering: Lowering, node: Node) -> Node:
    combine = node.attrs["combine"]
    patches = _patches(node.inputs[0], node, node.attrs["window"], identity(combine, node.dtype))
    return _over_windows(lowering, patches, combine, node)


def _row_composite(lowering: Lowering, node: Node) -> Node | None:
    length = node.shape[-1]
    unbounded = lowering.options.every_size and isinstance(length, Sym)
    if node.dtype != dtypes.float64 and not unbounded and length <= LONGEST_ROW:
        return None
    return lowering.expanded(decomposed(node), node)


def _normalize(lowering: Lowering, node: Node) -> Node | None:
    if strided := strided_norm(node, lowering.orders):
        return lowering.expanded(strided, node)
    return _row_composite(lowering, node)


def _attention(lowering: Lowering, node: Node) -> Node | None:
    unbounded = lowering.options.every_size and any(isinstance(x.shape[-1], Sym) for x in node.inputs[:3])
    endless = not lowering.target.unrolls and hint(node.inputs[1].shape[-2]) > _MOST_KEYS_IN_SOFTWARE
    if node.dtype != dtypes.float64 and not unbounded and not endless:
        half = node.dtype == dtypes.float16 or lowering.options.half_precision
        if block := choose_block(node, lowering.target, half):
            return apply("attention", *node.inputs, **node.attrs, block=block)
    return lowering.expanded(decomposed(node), node)


def _scan(_: Lowering, node: Node) -> Node | None:
    """NVIDIA's driver loses writes to bools in workgroup memory, so they are combined as integers."""
    if node.dtype != dtypes.bool_:
        return None
    return build.cast(apply("scan", build.cast(node.inputs[0], dtypes.uint32), **node.attrs), node.dtype)


RULES: dict[str, Callable[[Lowering, Node], Node | None]] = {
    "attention": _attention,
    "conv": _fastest_conv,
    "fft": lambda lowering, node: lower_fft(node),
    "matmul": _matmul,
    "normalize": _normalize,
    "pool": _pool,
    "reduce": lambda lowering, node: lowering.reduction(node.inputs[0], node.attrs["combine"], node.attrs["axes"]),
    "scan": _scan,
    "scatter": lambda lowering, node: lower_scatter(node),
    "softmax": _row_composite,
}
