"""How elements of each dtype lie in storage buffers, and the WGSL functions that reach them."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweft.errors import DTypeError
from tensorweft.gpu.target import Target
from tensorweft.graph import dtypes
from tensorweft.graph.sym import Dim, bounds, same, split_constant
from tensorweft.kernels import maths
from tensorweft.kernels.statements import Statements
from tensorweft.kernels.task import Layout

_ARITHMETIC = {"exchange", "add", "max", "min"}
_ATOMIC = {"merge", *_ARITHMETIC}
_EIGHT = ") -> vec4<u32>"  # `get8` gives its float16 elements as words


class Accessor:
    """One stored tensor in one kernel.

    Memory is an array of cells. A cell is one element, or a word that packs several narrow ones. How
    the array is declared depends on how it was used, so declarations are written last.
    """

    def __init__(self, name: str, layout: Layout, target: Target) -> None:
        dtype = layout.dtype
        if dtypes.real_part(dtype) == dtypes.float64 and not target.f64:
            raise DTypeError(f"this device cannot compute in {dtype}; use 32-bit floats")
        native_half = dtype == dtypes.float16 and target.f16
        self.name = name
        self.layout = layout
        self.packing = 1 if native_half else max(4 // dtype.itemsize, 1)
        self.cell = "f16" if native_half else "u32" if self.packing > 1 else maths.register_type(dtype)
        self._cells_in_part = target.binding_bytes // (dtype.itemsize * self.packing)
        self._has_vectors = self.packing == 1 and dtype.itemsize <= 4
        # FXC takes `i & 3` to be 1 for some `i` that it only knows to be odd, and so picks the wrong lane of a vector.
        self._scalar_kinds = {"put", "get"} if target.slow_shader_compiler else {"put"}
        self._used: set[str] = set()
        self._reached: set[int] = set()

    @property
    def writable(self) -> bool:
        return bool(self._used - {"get", "get4", "get8"})

    @property
    def parts(self) -> list[int]:
        """The buffers that the kernel can reach, of those that the tensor spans."""
        return sorted(self._reached) or [0]

    def function(self, kind: str, addresses: Sequence[Dim] = ()) -> str:
        """The name of a function on cells: get, get4, get8, put, put4, or on atomic words one of `_ATOMIC`.

        It serves the elements at `addresses`, or without them any.
        """
        assert kind not in _ARITHMETIC or self.layout.dtype.itemsize == 4, "atomic arithmetic needs whole words"
        self._used.add(kind)
        last, span = self.layout.parts - 1, self._cells_in_part * self.packing
        for low, high in map(bounds, addresses) if addresses else [(0, last * span)]:
            self._reached.update(range(int(min(max(low, 0) // span, last)), int(min(high // span, last)) + 1))
        return f"{kind}_{self.name}"

    def load(self, body: Statements, address: Dim) -> str:
        if self.packing > 1:
            word = self._get(body, "get", address, address // self.packing)
            return body.let(maths.from_words([word], self.layout.dtype, self._shift(body, address)))
        if body.load_width == 8 and self.cell == "f16" and (aligned := split_constant(address, 8)):
            words = self._get(body, "get8", address, aligned[0])
            return body.from_word(f"{words}.{'xyzw'[aligned[1] // 2]}", aligned[1] % 2)
        if body.load_width > 1 and self._has_vectors and (aligned := split_constant(address, 4)):
            cell = f"{self._get(body, 'get4', address, aligned[0])}.{'xyzw'[aligned[1]]}"
        else:
            cell = self._get(body, "get", address, address)
        return body.from_half(cell) if self.cell == "f16" else body.let(cell)

    def load_word(self, body: Statements, word: Dim) -> str:
        """A whole word of packed elements, as a u32."""
        if body.load_width > 1 and (aligned := split_constant(word, 4)):
            return f"{self._get(body, 'get4', word * self.packing, aligned[0])}.{'xyzw'[aligned[1]]}"
        return self._get(body, "get", word * self.packing, word)

    def _get(self, body: Statements, kind: str, address: Dim, index: Dim) -> str:
        """The name of what the function `kind` gives at `index`, which holds the element at `address`."""
        loaded = {"get": self.cell, "get4": f"vec4<{self.cell}>", "get8": "vec4<u32>"}[kind]
        return body.load(f"{self.function(kind, [address])}({body.index(index)})", loaded)

    def store(self, body: Statements, addresses: Sequence[Dim], values: Sequence[str]) -> list[str]:
        """Statements that store `values`, together where they are four aligned neighbours."""
        dtype = self.layout.dtype
        if self.cell == "f16":
            values = [f"f16({value})" for value in values]
        aligned = split_constant(addresses[0], 4) if len(addresses) == 4 else None
        together = aligned and aligned[1] == 0 and all(same(at - addresses[0], n) for n, at in enumerate(addresses))
        if together and self._has_vectors:
            put = self.function("put4", addresses)
            return [f"{put}({body.index(addresses[0] // 4)}, vec4({', '.join(values)}));"]
        if self.packing == 1:
            put = self.function("put", addresses)
            return [f"{put}({body.index(at)}, {v});" for at, v in zip(addresses, values, strict=True)]
        width = 8 * dtype.itemsize
        bits = [maths.to_words(value, dtype)[0] for value in values]
        statements = []
        for first in range(0, len(values), self.packing if together else 1):
            word = body.index(addresses[first] // self.packing)
            if together:
                joined = " | ".join(f"({bits[first + n]} << {n * width}u)" for n in range(self.packing))
                statements.append(f"{self.function('put', addresses)}({word}, {joined});")
            else:
                shift = self._shift(body, addresses[first])
                mask = f"{(1 << width) - 1}u << {shift}"
                statements.append(f"{self.function('merge', addresses)}({word}, {mask}, {bits[first]} << {shift});")
        return statements

    def declarations(self, first_binding: int, halves_as_words: bool = False) -> str:
        """`halves_as_words` suits a kernel that only passes its float16 loads on; drivers unpack vectors of f16."""
        used, cell = self._used, self.cell
        if used == {"get8"}:
            get8 = self._function("get8", _EIGHT, "return @[i];", 8)
            return "\n".join([*self._bind(first_binding, "vec4<u32>"), get8])
        if "get8" in used:
            used = used - {"get8"} | {"get4"}
        atomic = bool(used & _ATOMIC)
        vectors = bool(used & {"get4", "put4"}) and not used & self._scalar_kinds and not atomic
        element = "atomic<u32>" if atomic else f"vec4<{cell}>" if vectors else cell
        as_words = halves_as_words and cell == "f16" and used == {"get4"}
        lines = self._bind(first_binding, "vec2<u32>" if as_words else element)
        if atomic:
            get, put = f"return bitcast<{cell}>(atomicLoad(&@[i]));", "atomicStore(&@[i], bitcast<u32>(v));"
        else:
            get, put = "return @[i >> 2u][i & 3u];" if vectors else "return @[i];", "@[i] = v;"
        get4 = "return vec4(@[4u * i], @[4u * i + 1u], @[4u * i + 2u], @[4u * i + 3u]);"
        put4 = "@[4u * i] = v.x; @[4u * i + 1u] = v.y; @[4u * i + 2u] = v.z; @[4u * i + 3u] = v.w;"
        get_vector = "return bitcast<vec4<f16>>(@[i]);" if as_words else "return @[i];"
        functions = {
            "get": (f") -> {cell}", get, 1),
            "get4": (f") -> vec4<{cell}>", get_vector if vectors else get4, 4),
            "put": (f", v: {cell})", put, 1),
            "put4": (f", v: vec4<{cell}>)", "@[i] = v;" if vectors else put4, 4),
            # Neighbours in the word belong to other threads.
            "merge": (", mask: u32, v: u32)", "atomicAnd(&@[i], ~mask); atomicOr(&@[i], v);", 1),
            "exchange": (", v: u32) -> u32", "return atomicExchange(&@[i], v);", 1),
            **{kind: (", v: u32)", f"atomic{kind.title()}(&@[i], v);", 1) for kind in ("add", "max", "min")},
        }
        lines += [self._function(kind, *functions[kind]) for kind in sorted(used)]
        if "get8" in self._used:
            halves = ", ".join(f"bitcast<vec2<u32>>(get4_{self.name}(2u * i + {n}u))" for n in range(2))
            lines.append(f"fn get8_{self.name}(i: u32{_EIGHT} {{ return vec4({halves}); }}")
        return "\n".join(lines)

    def _bind(self, first_binding: int, element: str) -> list[str]:
        access = "read_write" if self.writable else "read"
        return [
            f"@group(0) @binding({binding}) var<storage, {access}> {self.name}_{part}: array<{element}>;"
            for binding, part in enumerate(self.parts, first_binding)
        ]

    def _function(self, kind: str, signature: str, statement: str, cells: int) -> str:
        statements = [statement.replace("@", f"{self.name}_{part}") for part in self.parts]
        if self.layout.parts == 1:
            return f"fn {kind}_{self.name}(i: u32{signature} {{ {statements[0]} }}"
        span = self._cells_in_part // cells
        cases = "".join(
            f"if (at < {(part + 1) * span}u) {{ {text} }} else "
            for part, text in zip(self.parts, statements[:-1], strict=False)
        )
        return f"fn {kind}_{self.name}(at: u32{signature} {{ let i = at % {span}u; {cases}{{ {statements[-1]} }} }}"

    def _shift(self, body: Statements, address: Dim) -> str:
        if aligned := split_constant(address, self.packing):
            return f"{aligned[1] * 32 // self.packing}u"
        return body.let(f"({body.index(address)} % {self.packing}u) * {32 // self.packing}u")
