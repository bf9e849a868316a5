"""Straight-line WGSL that computes elements of graph nodes. This is where fusion happens.

All arithmetic is scalar. Four-wide memory access falls out of it: the four lanes' loads share one
expression, and an expression is computed once.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

from tensorweft.graph import dtypes, sym
from tensorweft.graph.dtypes import DType
from tensorweft.graph.indexing import CHECKED_MODES, out_of_range_message
from tensorweft.graph.movement import dilated
from tensorweft.graph.node import Node, parameter
from tensorweft.graph.sym import Dim, Sym, key_of, same, split_constant, surely_nonnegative
from tensorweft.kernels import maths, quirks
from tensorweft.kernels.indices import Index, broadcast_index, chain_indices, ravel, source_index
from tensorweft.kernels.resources import ShaderResources
from tensorweft.kernels.statements import Statements

# An index that is more complex than this is computed and then treated as a plain variable. A chain of reshapes would
# otherwise double its length at each link.
MAX_INDEX_COMPLEXITY = 256


class Body(Statements):
    def __init__(self, kernel: ShaderResources, load_width: int = 1, prefix: str = "v") -> None:
        super().__init__(kernel.size, load_width, prefix)
        self._kernel = kernel
        self._values: dict[Hashable, str] = {}
        self._chain_indices: dict[Node, Index] = {}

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

    def given(self, expression: str, dtype: DType) -> Node:
        """A scalar node whose value is `expression`."""
        node = parameter((), dtype)
        self.assume(node, (), expression)
        return node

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

    def _compute(self, node: Node, index: Index) -> str:
        if self._kernel.is_stored(node):
            accessor = self._kernel.accessor(node)
            return accessor.load(self, accessor.layout.address(node, index))
        if node.kind == "view":
            source = node.inputs[0]
            if node not in self._chain_indices:
                index = tuple(map(self._shortened, source_index(node, index), source.shape))
            return self.value(source, index)
        if node.kind == "elementwise":
            return self.let(
                self._elementwise(node, [self.value(x, broadcast_index(index, x.shape)) for x in node.inputs])
            )
        return str(getattr(self, f"_inline_{node.op}")(node, index))

    def _shortened(self, position: Dim, extent: Dim) -> Dim:
        is_long = isinstance(position, Sym) and position.is_index and sym.complexity(position) > MAX_INDEX_COMPLEXITY
        return self.variable(self.index(position), extent) if is_long else position

    def _elementwise(self, node: Node, operands: list[str]) -> str:
        dtype = node.inputs[-1].dtype
        if node.op == "cast":
            cast = self.let(maths.cast(operands[0], dtype, node.dtype))
            if dtype.kind == "b" and node.dtype.kind == "f" and quirks.may_use_fast_maths(self._kernel.task.target):
                self.zeros.add(cast)  # a product with a mask would become a choice between the factor and zero
            return cast
        if node.op == "bitcast":
            return maths.from_words(maths.to_words(operands[0], dtype), node.dtype)
        if node.op in ("keep", "demote"):
            return operands[0]
        if dtype.kind in "fc":
            operands = self._protect_from_folding(node.op, operands, dtype)
        return maths.expression(node.op, dtype, operands)

    def _protect_from_folding(self, op: str, operands: list[str], dtype: DType) -> list[str]:
        """Drivers take `x - x`, `x * 0` and `0 / x` to be 0 and `x / x` to be 1, even where they should be NaN."""
        if op in ("sub", "div") and operands[0] == operands[1]:
            return [operands[0], self.let(maths.opaque(operands[1], dtype))]
        if op in ("mul", "div"):
            return [self.let(maths.opaque(name, dtype)) if name in self.zeros else name for name in operands]
        return operands

    def _as_i32(self, node: Node, index: Index) -> str:
        value, name = self.value(node, index), maths.register_name(node.dtype)
        forms = {"i32": value, "u32": f"i32(min({value}, 0x7fffffffu))"}
        return self.let(forms.get(name, f"index_from_{name}({value})"))

    def _inside(self, position: Dim, extent: Dim) -> tuple[Dim, list[str]]:
        """`position` if it lies in `range(extent)` and else a harmless one, with the condition for the first."""
        if surely_nonnegative(position) and surely_nonnegative(extent - 1 - position):
            return position, []
        unit, lane = 1, 0
        for width in (8, 4):
            if width <= self.load_width and same(extent % width, 0) and (aligned := split_constant(position, width)):
                unit, (position, lane), extent = width, aligned, extent // width
                break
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
        if self.load_width == 8 and (loaded := self._load_padded(node, index)):
            return loaded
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

    def _load_padded(self, pad: Node, index: Index) -> str | None:
        """For an image in one buffer: outside it, the whole address is replaced rather than each coordinate.

        The address then stays a plain sum, most of which drivers work out once before a convolution's loop.
        """
        (source, fill), lows, highs = pad.inputs, pad.attrs["low"], pad.attrs["high"]
        if not self._kernel.is_stored(source) or set(pad.attrs["dilations"]) != {1}:
            return None
        accessor = self._kernel.accessor(source)
        inner = tuple(position - low for position, low in zip(index, lows, strict=True))
        aligned = split_constant(accessor.layout.address(source, inner), 8)
        padded = [axis for axis in range(source.ndim) if not (same(lows[axis], 0) and same(highs[axis], 0))]
        conditions = [test for axis in padded for test in self._inside(inner[axis], source.shape[axis])[1]]
        if not aligned or not conditions or accessor.layout.parts > 1 or not same(source.size % 8, 0):
            return None
        vector = self.variable(f"select(0u, {self.index(aligned[0])}, {' & '.join(conditions)})", source.size // 8)
        return self.choose(conditions, accessor.load(self, 8 * vector + aligned[1]), self.value(fill, ()))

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

    def _inline_pack_bytes(self, node: Node, index: Index) -> str:
        places = [(*index[:-1], 4 * index[-1] + lane) for lane in range(4)]
        word = self._stored_word(node.inputs[0], places)
        if word is None:
            bytes_ = [maths.to_words(self.value(node.inputs[0], place), dtypes.uint8)[0] for place in places]
            word = " | ".join(f"({byte} << {8 * lane}u)" for lane, byte in enumerate(bytes_))
        return self.let(f"bitcast<i32>({word})")

    def _stored_word(self, node: Node, places: Sequence[Index]) -> str | None:
        """The word of memory that holds these four bytes of `node` in order, if there is one."""
        while not self._kernel.is_stored(node):
            if node.kind != "view":
                return None
            places = [tuple(map(self._shortened, source_index(node, at), node.inputs[0].shape)) for at in places]
            node = node.inputs[0]
        accessor = self._kernel.accessor(node)
        addresses = [accessor.layout.address(node, place) for place in places]
        word = addresses[0] // 4
        is_word = all(same(address, 4 * word + lane) for lane, address in enumerate(addresses))
        return accessor.load_word(self, word) if is_word else None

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
        if any(sym.complexity(position) > MAX_INDEX_COMPLEXITY for position in index):
            return None
    return index[0] if node.op == "iota" and surely_nonnegative(size - node.shape[0]) else None
