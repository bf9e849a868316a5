"""Assembles a fragment shader. It computes the elements of one texel of the result, and reads by `textureLoad`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorweft.errors import UnsupportedError
from tensorweft.gpu.textures import texels
from tensorweft.graph.node import Node
from tensorweft.graph.sym import Dim, Shape, ceil_div, index_variable, same, split_constant, surely_nonnegative
from tensorweft.kernels import maths
from tensorweft.kernels.body import Body
from tensorweft.kernels.builder import Kernel
from tensorweft.kernels.fragment.portable import portable
from tensorweft.kernels.indices import Index, inverse, ravel, source_index, unravel
from tensorweft.kernels.task import Layout, Task


@dataclass(frozen=True)
class TextureLayout(Layout):
    packed: bool

    def shape(self, node: Node) -> Shape:
        return tuple(node.shape[axis] for axis in self.order)


class Pass(NamedTuple):
    """One draw. Its uniform block holds `uniforms`, then the fold shift of the target and of each texture read."""

    name: str
    source: str
    reads: tuple[int, ...]  # slots
    target: int
    uniforms: tuple[Dim, ...]
    nodes: tuple[str, ...]
    flops: Dim


def layout_of(task: Task, node: Node) -> TextureLayout:
    layout = task.layouts[node]
    assert isinstance(layout, TextureLayout)
    return layout


class FragmentBody(Body):
    """Lanes that lie in one texel ask for it with the same expression, so they share the fetch."""

    _kernel: FragmentKernel
    _inline_host_words = Body._inline_words

    def __init__(self, kernel: FragmentKernel, prefix: str) -> None:
        super().__init__(kernel, prefix=prefix)
        self.fetched: set[str] = set()

    def _compute(self, node: Node, index: Index) -> str:
        if not self._kernel.is_stored(node):
            return super()._compute(node, index)
        layout = layout_of(self._kernel.task, node)
        place, shape = [index[axis] for axis in layout.order], layout.shape(node)
        if not layout.packed:
            texel = self._fetch(layout, ravel(place, shape))
            return self.let(
                maths.from_words([f"{texel}.x", f"{texel}.y"][: max(node.dtype.itemsize // 4, 1)], node.dtype)
            )
        *outer, row, column = texels.as_matrix(place, 0)
        texel = self._fetch(layout, ravel([*outer, row // 2, column // 2], texels.texel_shape(shape, True)))
        pair = self._by_parity(row, f"{texel}.xy", f"{texel}.zw")
        return self.let(maths.from_words([self._by_parity(column, f"{pair}.x", f"{pair}.y")], node.dtype))

    def _fetch(self, layout: TextureLayout, texel: Dim) -> str:
        name = self.let(f"{self._kernel.fetcher(layout)}({self.index(texel)})")
        self.fetched.add(name)
        return name

    def _by_parity(self, position: Dim, even: str, odd: str) -> str:
        if known := split_constant(position, 2):
            return odd if known[1] else even
        return self.let(f"select({even}, {odd}, ({self.index(position)} & 1u) == 1u)")

    def _inside(self, position: Dim, extent: Dim) -> tuple[Dim, list[str]]:
        """Keeps a known parity, and with it the sharing of texels at the edge of padding."""
        known = split_constant(position, 2)
        if not known or same(extent, 1) or (surely_nonnegative(position) and surely_nonnegative(extent - 1 - position)):
            return super()._inside(position, extent)
        pair, _ = super()._inside(known[0], ceil_div(extent, 2))
        return 2 * pair + known[1], [self.let(f"{self.index(position)} < {self.index(extent)}")]


class FragmentKernel(Kernel):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.layout = layout_of(task, task.result)
        self.textures: dict[int, TextureLayout] = {}

    def body(self, wide: bool = False, lanes: int = 4) -> FragmentBody:
        return FragmentBody(self, "v")

    def fetcher(self, layout: TextureLayout) -> str:
        """The name of the function from a texel's number to its words."""
        self.textures[layout.slot] = layout
        return f"fetch{list(self.textures).index(layout.slot)}"

    def report(self, message: str) -> str:
        """A fragment has nowhere to write a status, so indices are checked in passes of their own."""
        return ""

    def lanes(self, body: Body) -> list[Index]:
        """The elements of the task's node that end up in this fragment's texel.

        Past an odd edge they lie outside it. Whatever is computed there lands in padding, which nothing uses.
        """
        result, layout = self.task.result, self.layout
        shape = layout.shape(result)
        grid = texels.texel_shape(shape, layout.packed)
        texel = unravel(index_variable("texel", texels.texel_count(shape, layout.packed)), grid)
        place = [body.variable(body.index(at), size) for at, size in zip(texel, grid, strict=True)]
        places = [place]
        if layout.packed:
            pairs = zip(place[-2:], texels.as_matrix(shape, 1)[-2:], strict=True)
            rows, columns = ((0, 0) if same(size, 1) else (2 * at, 2 * at + 1) for at, size in pairs)
            places = [[*place[:-2], row, column][len(grid) - result.ndim :] for row in rows for column in columns]
        return [self._before_chain(tuple(place[at] for at in inverse(layout.order))) for place in places]

    def draw(self, name: str, body: Body, lanes: Sequence[Index], values: Sequence[str], flops: Dim = 0) -> Pass:
        """Finish the shader, given the `values` of the task's node at `lanes`."""
        task = self.task
        results = [body.let(body.finished(index, value)) for index, value in zip(lanes, values, strict=True)]
        words = [word for result in results for word in maths.to_words(result, task.result.dtype)]
        if len(self.textures) >= task.target.storage_bindings:
            raise UnsupportedError(f"{task.node.label or task.node.op}: it reads more textures than a shader can")
        count = self.size(texels.texel_count(self.layout.shape(task.result), self.layout.packed))
        main = _MAIN.format(count=count, lines="\n    ".join(body.lines), words=", ".join((words * 4)[:4]))
        library = self._link_library("\n".join([*self._functions, main]))
        fields = [f"n{at}" for at in range(len(self._uniforms))]
        fields += ["fold", *(f"fold{at}" for at in range(len(self.textures)))]
        code = "\n".join(
            [
                f"struct Sizes {{ {', '.join(f'{field}: u32' for field in fields)} }}",
                "@group(0) @binding(0) var<uniform> sizes: Sizes;",
                *(_TEXTURE.format(at=at, binding=at + 1) for at in range(len(self.textures))),
                *self._functions,
                main,
            ]
        )
        computed = [task.node, *(node for node in self._touched if node not in task.layouts), *task.chain]
        return Pass(
            f"{name}, {'packed' if self.layout.packed else 'unpacked'}",
            portable(f"{library}\n{code}"),
            tuple(self.textures),
            self.layout.slot,
            tuple(self._uniforms),
            tuple(dict.fromkeys(node.label for node in computed if node.label)),
            flops,
        )

    def _before_chain(self, index: Index) -> Index:
        node, chain = self.task.result, self.task.chain
        while node is not chain[0]:
            index = source_index(node, index) if node.kind == "view" else index
            node = next(source for source in node.inputs if source in chain)
        return index


_TEXTURE = """@group(0) @binding({binding}) var t{at}: texture_2d<u32>;
fn fetch{at}(texel: u32) -> vec4<u32> {{
    return textureLoad(t{at}, vec2(i32(texel & ((1u << sizes.fold{at}) - 1u)), i32(texel >> sizes.fold{at})), 0);
}}"""
_MAIN = """@fragment fn main(@builtin(position) fragment: vec4<f32>) -> @location(0) vec4<u32> {{
    let texel = (u32(fragment.y) << sizes.fold) + u32(fragment.x);
    if (texel >= {count}) {{ return vec4(0u); }}
    {lines}
    return vec4<u32>({words});
}}"""
