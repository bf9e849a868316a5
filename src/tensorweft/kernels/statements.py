"""A list of WGSL `let` statements in which every expression is computed once, and the index arithmetic among them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from tensorweft.graph import sym
from tensorweft.graph.dtypes import DType
from tensorweft.graph.sym import Atom, Dim, Sym, key_of, same, surely_nonnegative
from tensorweft.kernels import maths

_NAME = re.compile(r"\w+")


class HalfOfWord(NamedTuple):
    """The f16 in the first or second `place` of a u32 expression if all `conditions` hold, and else zero."""

    word: str
    place: int
    conditions: tuple[str, ...] = ()

    @property
    def masked_word(self) -> str:
        return f"select(0u, {self.word}, {' && '.join(self.conditions)})" if self.conditions else self.word


class Statements:
    """`write_size` turns a size into a literal or a uniform. Loads take up to `load_width` elements: 1, 4 or 8."""

    def __init__(self, write_size: Callable[[Dim], str], load_width: int, prefix: str) -> None:
        self.load_width = load_width
        self.lines: list[str] = []
        self.loads: dict[str, str] = {}  # the names of what comes from memory, with their types
        self._write_size = write_size
        self._prefix = prefix
        self._names: dict[str, str] = {}
        self._defined: set[str] = set()
        self._halves: dict[str, str] = {}  # for a float32 value that was loaded as f16, that f16
        self._halves_of_words: dict[str, HalfOfWord] = {}  # and where it came from, if it was loaded in a word
        self._positive_zeros: set[str] = set()
        self._indices: dict[Hashable, str] = {}
        self.zeros: set[str] = set()  # the names of real and complex values that a driver can tell may be zero

    def let(self, expression: str) -> str:
        if expression in self._defined:
            return expression
        if expression not in self._names:
            self._names[expression] = f"{self._prefix}{len(self._names)}"
            self._defined.add(self._names[expression])
            self.lines.append(f"let {self._names[expression]} = {expression};")
        return self._names[expression]

    def load(self, call: str, loaded_type: str) -> str:
        name = self.let(call)
        self.loads[name] = loaded_type
        return name

    def lines_for(self, names: Iterable[str]) -> list[str]:
        """The statements that define `names`, with those that they need."""
        needed, lines = set(names), []
        for expression, name in reversed(self._names.items()):
            if name in needed:
                needed.update(_NAME.findall(expression))
                lines.append(f"let {name} = {expression};")
        return lines[::-1]

    def lines_with_loads_from(self, holder: str) -> list[str]:
        """All statements, but each load is taken from the member of that name in the struct `holder`."""
        replaced = {
            f"let {name} = {expression};": f"let {name} = {holder}.{name};"
            for expression, name in self._names.items()
            if name in self.loads
        }
        return [replaced.get(line, line) for line in self.lines]

    def constant(self, value: Any, dtype: DType) -> str:
        name = self.let(maths.literal(value, dtype))
        if dtype.kind in "fc" and value == 0:
            self.zeros.add(name)
        if dtype.kind == "f" and value == 0:
            self._halves[name] = f"f16({name})"
        if dtype.kind == "f" and value == 0 and math.copysign(1, value) > 0:
            self._positive_zeros.add(name)
        return name

    def choose(self, conditions: Sequence[str], value: str, otherwise: str) -> str:
        if not conditions:
            return value
        test = " && ".join(conditions)
        chosen = self.let(f"select({otherwise}, {value}, {test})")
        if value in self._halves and otherwise in self._halves:
            self._halves[chosen] = f"select({self._halves[otherwise]}, {self._halves[value]}, {test})"
        if first := self._halves_of_words.get(value):
            if otherwise in self._positive_zeros:
                self._halves_of_words[chosen] = first._replace(conditions=(*first.conditions, *conditions))
            elif (second := self._halves_of_words.get(otherwise)) and second.place == first.place:
                word = f"select({second.masked_word}, {first.masked_word}, {test})"
                self._halves_of_words[chosen] = HalfOfWord(word, first.place)
        return chosen

    def from_half(self, expression: str) -> str:
        name = self.let(f"f32({expression})")
        self._halves[name] = expression
        return name

    def from_word(self, word: str, place: int) -> str:
        """The first or the second of the two f16 values in `word`."""
        name = self.from_half(f"bitcast<vec2<f16>>({word})[{place}]")
        self._halves_of_words[name] = HalfOfWord(word, place)
        return name

    def as_word(self, first: str, second: str) -> HalfOfWord:
        """Two values as f16 in one u32. A word that was loaded whole stays whole, or drivers would choose by halves."""
        low = self._halves_of_words.get(first)
        if low and low.place == 0 and self._halves_of_words.get(second) == low._replace(place=1):
            return low
        return HalfOfWord(f"bitcast<u32>(vec2({self.as_half(first)}, {self.as_half(second)}))", 0)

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

    def _size(self, value: Dim) -> str:
        is_lane = self.load_width > 1 and isinstance(value, int) and 0 <= value <= self.load_width
        return f"{value}u" if is_lane else self._write_size(value)

    def _term(self, atoms: tuple[Atom, ...], size: Dim) -> str:
        return " * ".join([*map(self._atom, atoms), *([] if atoms and same(size, 1) else [self._size(size)])])

    def _atom(self, atom: Atom) -> str:
        if atom.name:
            return atom.name
        numerator, divisor = self.index(atom.numerator), self.index(atom.divisor)
        unsigned = surely_nonnegative(atom.numerator)
        return self.let(f"{numerator} / {divisor}" if unsigned else f"floor_index({numerator}, {divisor})")
