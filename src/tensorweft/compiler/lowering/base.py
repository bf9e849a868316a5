"""The lowering pass, and the two steps that most primitives come down to: a reduction and a matrix product.

Work that is too narrow to fill the device is split into partial sums, which the next kernel adds as it loads them.
That only reorders a sum; the parts are filled up with the neutral element.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tensorweft.compiler.liveness import largest_live_bytes
from tensorweft.compiler.orders import Orders
from tensorweft.compiler.specialization import multiply_adds
from tensorweft.gpu.target import Target
from tensorweft.graph import build, dtypes
from tensorweft.graph.guards import bucketed_value, example_value
from tensorweft.graph.node import Node, apply, parameter, rewrite, topological
from tensorweft.graph.reduction import identity
from tensorweft.graph.rules import RuleSet
from tensorweft.graph.sym import Dim, Sym, ceil_div, product
from tensorweft.kernels import maths
from tensorweft.kernels.families import FAMILIES
from tensorweft.kernels.families.gemm import problem_of
from tensorweft.kernels.families.reduce import THREADS
from tensorweft.kernels.gemm_tiles import Variant, estimate, ranked_variants
from tensorweft.kernels.indices import inverse
from tensorweft.kernels.options import Options
from tensorweft.kernels.primitives import narrowed
from tensorweft.kernels.variants import VariantChooser, rounded_size

LoweringTable: TypeAlias = Mapping[str, Callable[["Lowering", Node], Node | None]]
_FAMILY_RULES = RuleSet(rule for family in FAMILIES.values() for rule in family.rules)
UNROLLED_TAPS = 32
_UNROLLED_STEPS = 8
_FREE_BYTES = 1 << 20
_STEPS_WORTH_A_LAUNCH, _LONGEST_LOOP = 64, 1 << 12
_BRIEF_PRODUCT = 250  # multiply-adds for each thread that the device keeps busy
_HOST_MICROSECONDS = 4.0  # for a launch


class Lowering:
    def __init__(self, table: LoweringTable, target: Target, options: Options, variants: VariantChooser) -> None:
        self._table = table
        self._variants = variants
        self.target = target
        self.options = options
        self.orders = Orders()
        self._partial_sum_bytes = _FREE_BYTES
        self._waits_for_host = False

    def run(self, outputs: Sequence[Node]) -> list[Node]:
        # Partial sums may not add much to what the graph needs anyway.
        self._partial_sum_bytes = max(largest_live_bytes(outputs) // 2, _FREE_BYTES)
        work = [example_value(multiply_adds(node)) for node in topological(outputs) if node.op in ("conv", "matmul")]
        self._waits_for_host = sum(work) < len(work) * _BRIEF_PRODUCT * self.target.parallelism
        return rewrite(outputs, self.lowered)

    def with_half_factors(self) -> Lowering:
        """For float32 products whose factors may be rounded to float16."""
        changed = copy.copy(self)
        changed.options = dataclasses.replace(self.options, half_precision=True)
        return changed

    def lowered(self, node: Node) -> Node | None:
        if special := _FAMILY_RULES.replacement(node, target=self.target, options=self.options):
            return special
        return self._table[node.op](self, node) if node.op in self._table else None

    def expanded(self, result: Node, node: Node) -> Node:
        """Lower `result`, which a rule has built to replace `node`."""
        # These are lowered already. `build` looks through a reshape or a transpose, so their sources count too.
        given = [*node.inputs, *(x.inputs[0] for x in node.inputs if x.kind == "view")]
        return rewrite([result], self.lowered, {x: x for x in given})[0]

    def reduction(self, x: Node, combine: str, axes: Sequence[int], unrolled: int = _UNROLLED_STEPS) -> Node:
        extent = product(x.shape[axis] for axis in axes)
        wide = build.cast(x, dtypes.uint32 if x.dtype == dtypes.bool_ else dtypes.accumulator(x.dtype))
        if isinstance(extent, int) and extent <= unrolled:
            return narrowed(apply("unrolled_reduce", wide, combine=combine, axes=tuple(axes)), x.dtype)
        order = self.orders[x]
        outputs = product(x.shape[axis] for axis in order if axis not in axes)
        along_rows = next((axis in axes for axis in reversed(order) if example_value(x.shape[axis]) > 1), True)
        parts = self._reduction_parts(bucketed_value(outputs), bucketed_value(extent), along_rows)
        if parts == 1:
            return narrowed(build.reduce(wide, combine, axes), x.dtype)

        def split(rows: Node, neutral: object) -> Node:
            return _in_parts(build.reshape(rows, (outputs, extent)), 1, parts, neutral)

        return narrowed(self.reduction_in_parts(wide, order, combine, axes, split), x.dtype)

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
        steps = extent // lanes
        if steps < _STEPS_WORTH_A_LAUNCH:
            return 1
        parts = max(min(4 * self.target.parallelism // threads, steps // 8), steps // _LONGEST_LOOP)
        return 1 << (parts.bit_length() - 1) if parts >= 4 else 1

    def matrix_product(self, a: Node, b: Node) -> Node:
        """`[batch, m, k] x [batch, k, n]`."""
        dtype, (batch, rows, depth), columns = a.dtype, a.shape, b.shape[2]
        half = dtype == dtypes.float16 or (dtype == dtypes.float32 and self.options.half_precision)
        register = {"f32": dtypes.float32, "i32": dtypes.int32, "u32": dtypes.uint32}.get(maths.register_name(dtype))
        a, b = (build.cast(x, register or dtype) for x in (a, b))
        m, n = bucketed_value(rows), bucketed_value(columns)
        too_thin = (min(m, n) == 1 or m * n <= 64) and not (self.options.every_size and isinstance(rows * columns, Sym))
        if register is None or too_thin:
            terms = apply(
                "mul", build.reshape(a, (batch, rows, depth, 1)), build.reshape(b, (batch, 1, depth, columns))
            )
            return narrowed(build.reshape(self.reduction(terms, "add", [2]), (batch, rows, columns)), dtype)
        factor_type = dtypes.float16 if half else register
        tile, splits = self.choose_tiling("matmul", "gemm", (batch, rows, columns, depth), factor_type)
        if splits > 1:
            a, b = split_depth(a, b, splits)
        result = apply("gemm", a, b, tile=tile, half=half, partial=splits > 1)
        if splits > 1:
            result = self.reduction(build.reshape(result, (batch, splits, rows, columns)), "add", [1], UNROLLED_TAPS)
        return narrowed(build.reshape(result, (batch, rows, columns)), dtype)

    def choose_tiling(self, product_op: str, family: str, sizes: Sequence[Dim], dtype: dtypes.DType) -> Variant:
        batch, rows, columns, depth = map(rounded_size, sizes)
        example = apply(product_op, parameter((batch, rows, depth), dtype), parameter((batch, depth, columns), dtype))
        problem = problem_of(example)
        ranked = ranked_variants(problem, self.target)
        most_splits = self._partial_sum_bytes / (4 * problem.batch * problem.rows * problem.columns)
        fewest = min(variant.splits for variant in ranked)
        best, whole = (next(v for v in ranked if v.splits <= max(most, fewest)) for most in (most_splits, 1))
        saved = estimate(problem, whole, self.target) - estimate(problem, best, self.target)
        guess = whole if self._waits_for_host and saved < _HOST_MICROSECONDS else best
        return self._variants.choose(family, example, ranked, guess)


def split_depth(a: Node, b: Node, splits: int) -> tuple[Node, Node]:
    """The factors of `[batch, m, k] x [batch, k, n]`, with each part of the depth as a batch entry of its own."""
    a, b = build.transpose(_in_parts(a, 2, splits, 0), (0, 2, 1, 3)), _in_parts(b, 1, splits, 0)
    batch = a.shape[0] * splits
    return build.reshape(a, (batch, *a.shape[2:])), build.reshape(b, (batch, *b.shape[2:]))


def _in_parts(x: Node, axis: int, parts: int, fill: object) -> Node:
    """`axis` as two, the first of size `parts`, filled up so that each part stays four-aligned."""
    return split_axis(x, axis, parts, 4 * ceil_div(x.shape[axis], 4 * parts), fill)


def split_axis(x: Node, axis: int, parts: Dim, length: Dim, fill: object) -> Node:
    """`axis` as `[parts, length]`, filled up at its end."""
    high = [parts * length - size if other == axis else 0 for other, size in enumerate(x.shape)]
    return build.reshape(build.pad(x, [0] * x.ndim, high, fill), (*x.shape[:axis], parts, length, *x.shape[axis + 1 :]))
