"""How a tensor lies in a texture.

A texel has one, two or four 32-bit words. Unpacked, it is one element. Packed, it is a 2×2 block of the last
two axes, row by row; what lies past an odd edge is undefined. Narrow elements take a word each. Texels are
numbered in row-major order, and that line is folded into a rectangle whose width is a power of two.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tensorweft.gpu.target import Target
from tensorweft.graph.dtypes import DType, HostArray
from tensorweft.graph.sym import Dim, Shape, ceil_div, product

Item = TypeVar("Item")
_ROW_ALIGNMENT = 256  # bytes, for copies out of a texture


@dataclass(frozen=True)
class TextureTarget(Target):
    side: int = 2048  # of the largest texture; a power of two
    packing: bool = True

    def packs(self, dtype: DType) -> bool:
        return self.packing and dtype.itemsize <= 4


def as_matrix(axes: Sequence[Item], filler: Item) -> tuple[Item, ...]:
    """At least two axes: a vector is one row."""
    return (filler,) * (2 - len(axes)) + tuple(axes)


def texel_shape(shape: Shape, packed: bool) -> Shape:
    if not packed:
        return shape
    *outer, rows, columns = as_matrix(shape, 1)
    return (*outer, ceil_div(rows, 2), ceil_div(columns, 2))


def texel_count(shape: Shape, packed: bool) -> Dim:
    return product(texel_shape(shape, packed))


def texel_words(dtype: DType, packed: bool) -> int:
    return 4 if packed else max(dtype.itemsize // 4, 1)


def fold_shift(texels: int, words: int) -> int:
    """The logarithm of a texture's width. Near squares suit rasterisers and caches, and fit if anything does."""
    narrowest = _ROW_ALIGNMENT // (4 * words)
    return max(narrowest.bit_length() - 1, (max(texels - 1, 0).bit_length() + 1) // 2)


def encode(array: HostArray, packed: bool, words: HostArray) -> None:
    """Lay `array` out at the start of `words`."""
    bits = np.asarray(array, order="C").reshape(-1).view(f"u{min(array.itemsize, 4)}")
    if not packed:
        words[: bits.size] = bits
        return
    for lane, elements in _lanes(words, bits, array.shape):
        lane[...] = elements


def decode(words: HostArray, packed: bool, shape: tuple[int, ...], array: HostArray) -> None:
    """Fill the contiguous `array` from the texels of a tensor of `shape`."""
    bits = array.reshape(-1).view(f"u{min(array.itemsize, 4)}")
    if not packed:
        bits[...] = words[: bits.size]
        return
    for lane, elements in _lanes(words, bits, shape):
        elements[...] = lane


def _lanes(words: HostArray, bits: HostArray, shape: tuple[int, ...]) -> list[tuple[HostArray, HostArray]]:
    """For each corner of the blocks, a view of its words and one of its elements."""
    grid = [int(size) for size in texel_shape(shape, True)]
    blocks = words[: 4 * int(product(grid))].reshape(*grid, 2, 2)
    matrices = bits.reshape(as_matrix(shape, 1))
    corners = {(row, column): matrices[..., row::2, column::2] for row in (0, 1) for column in (0, 1)}
    return [(blocks[..., : part.shape[-2], : part.shape[-1], *corner], part) for corner, part in corners.items()]
