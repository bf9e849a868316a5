"""Straight-line WGSL that computes elements of graph nodes. This is where fusion happens.

All arithmetic is scalar. Four-wide memory access falls out of it: the four lanes' loads share one
expression, and an expression is computed once.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from tensorweft.graph import dtypes, sym
from tensorweft.graph.dtypes import DType
from tensorweft.graph.indexing import CHECKED_MODES, out_of_range_message
from tensorweft.graph.movement import dilated
from tensorweft.graph.node import Node
from tensorweft.graph.sym import Atom, Dim, Sym, key_of, same, split_constant, surely_nonnegative
from tensorweft.kernels import maths
from tensorweft.kernels.indices import Index, broadcast_index, chain_indices, ravel, source_index

if TYPE_CHECKING:
    from tensorweft.kernels.builder import Kernel


class Body:
    def __init__(self, kernel: Kernel, wide: bool = False, prefix: str = "v") -> None:
        self.wide = wide
        self._prefix = prefix
        self.lines: list[str] = []
        self._kernel = kernel
        self._names: dict[str, str] = {}
        self._defined: set[str] = set()
        self._halves: dict[str, str] = {}
        self._indices: dict[Hashable, str] = {}
        self._values: dict[Hashable, str] = {}
        self._chain_indices: dict[Node, Index] = {}

    def let(self, expression: str) -> str:
        if expression in self._defined:
            return expression
        if expression not in self._names:
            self._names[expression] = f"{self._prefix}{len(self._names)}"
            self._defined.add(self._names[expression])
            self.lines.append(f"let {self._names[expression]} = {expression};")
        return self._names[expression]

    def constant(self, value: Any, dtype: DType) -> str:
        name = self.let(maths.literal(value, dtype))
        if dtype.kind == "f" and value == 0:
            self._halves[name] = f"f16({name})"
        return name

    def choose(self, conditions: Sequence[str], value: str, otherwise: str) -> str:
        if not conditions:
            return value
        test = " && ".join(conditions)
        chosen = self.let(f"select({otherwise}, {value}, {test})")
        if value in self._halves and otherwise in self._halves:
            self._halves[chosen] = f"select({self._halves[otherwise]}, {self._halves[value]}, {test})"
        return chosen

    def from_half(self, expression: str) -> str:
        name = self.let(f"f32({expression})")
        self._halves[name] = expression
        return name

    def as_half(self, value: str) -> str:
        """`value` as f16. What was loaded as f16 skips the way through f32, which drivers do not optimise away."""
        return self._halves.get(value) or f"f16(saturate_to_f16({value}))"

    def variable(self, expression: str, extent: Dim) -> Dim:
        """A u32 expression that lies in `range(extent)`, as an index."""
        return 0 if same(extent, 1) else sym.index_variable(self.let(expression), extent)

    def index(self, value: Dim) -> str:
        """An index or a size as a u32 expression. Terms may wrap; their sum does not."""
        key = key_of(value)
        if key not in self._indices:
            if isinstance(value, Sym) and value.is_index:
                terms = [self._term(atoms, size) for atoms, size in sym.by_index(value).items()]
                self._indices[key] = (
                    terms[0] if terms[0].isidentifier() and len(terms) == 1 else self.let(" + ".join(terms))
                )
            else:
                self._indices[key] = self._size(value)
        return self._indices[key]

    def value(self, node: Node, index: Index) -> str:
        """The name of one element of `node`. `index` must lie inside it."""
        index = self._chain_indices.get(node, index)
        key = (node, *map(key_of, index))
        if key not in self._values:
            self._values[key] = self._compute(node, index)
        return self._values[key]

    def assume(self, node: Node, index: Index, value: str) -> None:
        """Take `value` for that element of `node`."""
        self._values[(node, *map(key_of, index))] = value

    def finished(self, index: Index, value: str) -> str:
        """The task's result, given the `value` that its own node has at `index`."""
        task = self._kernel.task
        self._chain_indices = chain_indices(task.chain, index)
        self.assume(task.node, index, value)
        return self.value(task.result, index)

    def positions(self, node: Node, indices: Sequence[Node], index: Index) -> tuple[Index, list[str]]:
        """Where a gather or scatter `node` reaches, kept in range, and the conditions for a valid element."""
        mode, positions, conditions = node.attrs["mode"], [], []
        for source, size in zip(indices, node.inputs[0].shape, strict=False):
            at = broadcast_index(index, source.shape)
            counted = _counted_position(source, at, size)
            if counted is not None:
                positions.append(counted)
                continue
            given, bound = self._as_i32(source, at), self.index(size)
            if mode == "raise":
                given = self.let(f"select({given}, {given} + i32({bound}), {given} < 0)")
            if mode != "clip":
                conditions.append(self.let(f"bitcast<u32>({given}) < {bound}"))
            positions.append(self.variable(f"min(u32(max({given}, 0)), {bound} - 1u)", size))
        if conditions and mode in CHECKED_MODES:
            report = f"if (!({' && '.join(conditions)})) {{ {self._kernel.report(out_of_range_message(node))} }}"
            if report not in self.lines:
                self.lines.append(report)
        return tuple(positions), conditions

    def _size(self, value: Dim) -> str:
        return f"{value}u" if self.wide and isinstance(value, int) and 0 <= value <= 4 else self._kernel.size(value)

    def _term(self, atoms: tuple[Atom, ...], size: Dim) -> str:
        return " * ".join([*map(self._atom, atoms), *([] if atoms and same(size, 1) else [self._size(size)])])

    def _atom(self, atom: Atom) -> str:
        if atom.name:
            return atom.name
        numerator, divisor = self.index(atom.numerator), self.index(atom.divisor)
        unsigned = surely_nonnegative(atom.numerator)
        return self.let(f"{numerator} / {divisor}" if unsigned else f"floor_index({numerator}, {divisor})")

    def _compute(self, node: Node, index: Index) -> str:
        if self._kernel.is_stored(node):
            accessor = self._kernel.accessor(node)
            return accessor.load(self, accessor.layout.address(node, index))
        if node.kind == "view":
            return self.value(node.inputs[0], index if node in self._chain_indices else source_index(node, index))
        if node.kind == "elementwise":
            return self.let(
                self._elementwise(node, [self.value(x, broadcast_index(index, x.shape)) for x in node.inputs])
            )
        return str(getattr(self, f"_inline_{node.op}")(node, index))

    def _elementwise(self, node: Node, operands: list[str]) -> str:
        dtype = node.inputs[-1].dtype
        if node.op == "cast":
            return maths.cast(operands[0], dtype, node.dtype)
        if node.op == "bitcast":
            return maths.from_words(maths.to_words(operands[0], dtype), node.dtype)
        return operands[0] if node.op in ("keep", "demote") else maths.expression(node.op, dtype, operands)

    def _as_i32(self, node: Node, index: Index) -> str:
        value, name = self.value(node, index), maths.register_name(node.dtype)
        forms = {"i32": value, "u32": f"i32(min({value}, 0x7fffffffu))"}
        return self.let(forms.get(name, f"index_from_{name}({value})"))

    def _inside(self, position: Dim, extent: Dim) -> tuple[Dim, list[str]]:
        """`position` if it lies in `range(extent)` and else a harmless one, with the condition for the first."""
        if surely_nonnegative(position) and surely_nonnegative(extent - 1 - position):
            return position, []
        unit, lane = 1, 0
        if self.wide and same(extent % 4, 0) and (aligned := split_constant(position, 4)):
            unit, (position, lane), extent = 4, aligned, extent // 4
        at = self.let(self.index(position))
        inside = self.let(f"{at} < {self.index(extent)}")
        return self.variable(f"select(0u, {at}, {inside})", extent) * unit + lane, [inside]

    def _inline_const(self, node: Node, _: Index) -> str:
        return self.constant(node.data.array().item(), node.dtype)

    def _inline_iota(self, _: Node, index: Index) -> str:
        return self.let(f"i32({self.index(index[0])})")

    def _inline_size(self, node: Node, _: Index) -> str:
        value = node.attrs["value"]
        return self.let(f"vec2({self.index(value)}, {self.index(value // 2**32)})")

    def _inline_words(self, node: Node, index: Index) -> str:
        words, itemsize = [self.let(self.index(word)) for word in node.attrs["words"]], node.dtype.itemsize
        flat, chosen = ravel(index, node.shape), ""
        for element in [flat] if isinstance(flat, int) else range(node.size):
            first, byte = divmod(element * itemsize, 4)
            value = self.let(maths.from_words(words[first : first + max(itemsize // 4, 1)], node.dtype, f"{8 * byte}u"))
            chosen = self.choose([f"{self.index(flat)} == {element}u"] if chosen else [], value, chosen)
        return chosen

    def _inline_pad(self, node: Node, index: Index) -> str:
        source, fill = node.inputs
        inner, conditions = [], []
        axes = zip(index, source.shape, *(node.attrs[name] for name in ("low", "high", "dilations")), strict=True)
        for position, size, low, high, dilation in axes:
            if not (same(low, 0) and same(high, 0)):
                position, inside = self._inside(position - low, dilated(size, dilation))
                conditions += inside
            if dilation > 1:
                conditions.append(self.let(f"{self.index(position % dilation)} == 0u"))
            inner.append(position // dilation)
        return self.choose(conditions, self.value(source, tuple(inner)), self.value(fill, ()))

    def _inline_concat(self, node: Node, index: Index) -> str:
        axis, chosen = node.attrs["axis"], ""
        offset = index[axis]
        for part in node.inputs:
            if not surely_nonnegative(-1 - offset) and not surely_nonnegative(offset - part.shape[axis]):
                position, inside = self._inside(offset, part.shape[axis])
                value = self.value(part, (*index[:axis], position, *index[axis + 1 :]))
                chosen = self.choose(inside if chosen else [], value, chosen)
            offset -= part.shape[axis]
        return chosen

    def _inline_gather(self, node: Node, index: Index) -> str:
        source, *indices = node.inputs
        leading = node.ndim - source.ndim + len(indices)
        positions, conditions = self.positions(node, indices, index[:leading])
        value = self.value(source, positions + index[leading:])
        return self.choose(conditions, value, self.constant(0, node.dtype)) if node.attrs["mode"] == "zero" else value

    def _inline_unrolled_reduce(self, node: Node, index: Index) -> str:
        source, axes = node.inputs[0], node.attrs["axes"]
        total = ""
        for taps in itertools.product(*(range(source.shape[axis]) for axis in axes)):
            placed = dict(zip(axes, taps, strict=True))
            value = self.value(source, tuple(placed.get(axis, at) for axis, at in enumerate(index)))
            total = self.let(maths.expression(node.attrs["combine"], node.dtype, [total, value])) if total else value
        return total


def _counted_position(node: Node, index: Index, size: Dim) -> Dim | None:
    """The element of an index tensor that merely counts, which keeps the access contiguous."""
    while node.kind == "view" or (node.op == "cast" and node.dtype in (dtypes.int32, dtypes.int64)):
        node, index = node.inputs[0], source_index(node, index) if node.kind == "view" else index
    return index[0] if node.op == "iota" and surely_nonnegative(size - node.shape[0]) else None
