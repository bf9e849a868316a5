"""Lays matrices out in panels (see `graph/panels.py`), a few rows at a time and as the device asks for them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tensorweft.graph import dtypes
from tensorweft.graph.constant import ConstantInParts
from tensorweft.graph.dtypes import HostArray
from tensorweft.graph.node import Node
from tensorweft.graph.panels import PANEL, count_panels, find_sections
from tensorweft.graph.weight_formats import FORMATS, GROUP

Rows = TypeVar("Rows")
_PART_WORDS = 1 << 22  # are laid out by one thread, and uploaded together
_CHUNK_WORDS = 1 << 21  # go through each of NumPy's steps together; with fewer, the threads wait for Python's lock


class Groups(NamedTuple):
    """Some rows of a matrix, taken apart.

    A file may store its groups in blocks of several. Arrays are `[groups in a block, rows, blocks, ...]`, in which
    order NumPy's steps on them run along long axes.
    """

    planes: Sequence[HostArray]  # uint32, with a last axis for a group's words
    group_words: HostArray | None = None  # of 16 or 32 bits
    block_words: HostArray | None = None  # [1, rows, blocks] of 32 bits


class GgufBlocks(NamedTuple):
    """A quantised matrix as a GGUF file has it."""

    ggml_type: int
    weights: int  # in a block
    size: int  # of a block, in bytes
    read: Callable[[int, int], HostArray]  # the bytes of the rows from a start to a stop


class StoredMatrix(NamedTuple):
    form: str  # one of `FORMATS`
    outputs: int
    inputs: int
    read: Callable[[int, int], Groups]  # the rows from a start to a stop; any thread may call it
    blocks: GgufBlocks | None = None

    def rows(self, first: int, count: int) -> StoredMatrix:
        blocks = self.blocks and self.blocks._replace(read=_from_row(first, self.blocks.read))
        return self._replace(outputs=count, read=_from_row(first, self.read), blocks=blocks)


def _from_row(first: int, read: Callable[[int, int], Rows]) -> Callable[[int, int], Rows]:
    return lambda start, stop: read(first + start, first + stop)


def float_groups(rows: HostArray) -> Groups:
    return Groups([_in_groups(rows).view(np.uint32)[None]])


def quantize(rows: HostArray, bits: int) -> tuple[HostArray, HostArray]:
    """Codes `[rows, groups, 32]` and scales. A group's entry of largest magnitude takes the lowest code, exactly."""
    groups, middle = _in_groups(rows.astype(np.float32)), 2 ** (bits - 1)
    scales = np.take_along_axis(groups, np.abs(groups).argmax(axis=2, keepdims=True), axis=2) / -middle
    codes = np.clip(np.rint(groups / np.where(scales == 0, 1, scales)) + middle, 0, 2 * middle - 1)
    return codes.astype(np.uint8), scales[..., 0]


def quantized_groups(rows: HostArray, bits: int) -> Groups:
    codes, scales = quantize(rows, bits)
    if bits == 4:
        codes = codes[..., : GROUP // 2] | codes[..., GROUP // 2 :] << 4
    return Groups([codes.view(np.uint32)[None]], scales[None])


def _in_groups(rows: HostArray) -> HostArray:
    spare = -rows.shape[1] % GROUP
    return np.ascontiguousarray(np.pad(rows, [(0, 0), (0, spare)]) if spare else rows).reshape(len(rows), -1, GROUP)


class PackedMatrices(ConstantInParts):
    """Matrices of one format and width, one after another. If `gated`, each two take turns by panels."""

    __slots__ = ("interleaved", "matrices")

    def __init__(self, matrices: Sequence[StoredMatrix], gated: bool) -> None:
        ways, words = 2 if gated else 1, find_sections(FORMATS[matrices[0].form], matrices[0].inputs).end
        self.matrices = matrices
        self.interleaved = [matrices[at : at + ways] for at in range(0, len(matrices), ways)]
        parts, step = [], max(_PART_WORDS // (ways * words), 1)
        for together in self.interleaved:
            panels = range(count_panels(together[0].outputs))
            parts += [functools.partial(_lay_out, together, panels[at : at + step], words) for at in panels[::step]]
        super().__init__((sum(count_panels(matrix.outputs) for matrix in matrices), words), dtypes.uint32, parts)


def pack(matrices: Sequence[StoredMatrix], gated: bool = False) -> Node:
    packed = PackedMatrices(matrices, gated)
    return Node("const", (), {}, packed.shape, packed.dtype, packed)


def _lay_out(matrices: Sequence[StoredMatrix], panels: range, words: int) -> HostArray:
    result, step = np.empty((len(panels), len(matrices), words), np.uint32), max(_CHUNK_WORDS // words, 1)
    for turn, matrix in enumerate(matrices):
        for at in range(0, len(panels), step):
            _fill_panels(matrix, PANEL * panels[at], result[at : at + step, turn])
    return result.reshape(-1, words)


def _fill_panels(matrix: StoredMatrix, first_row: int, panels: HostArray) -> None:
    sections = find_sections(FORMATS[matrix.form], matrix.inputs)
    groups = matrix.read(first_row, min(first_row + PANEL * len(panels), matrix.outputs))
    for start, plane in zip(sections.planes, groups.planes, strict=True):
        _fill_section(panels, start, plane.view(f"V{4 * min(plane.shape[-1], 4)}"))
    for start, words in ((sections.group_words, groups.group_words), (sections.block_words, groups.block_words)):
        if words is not None:
            _fill_section(panels, start, words[..., None])


def _fill_section(panels: HostArray, start: int, items: HostArray) -> None:
    """`items` is `[groups in a block, rows, blocks, turns]`. A turn is what a row has in one piece."""
    in_block, rows, blocks, turns = items.shape
    if spare := PANEL * len(panels) - rows:
        items = np.concatenate([items, np.zeros((in_block, spare, blocks, turns), items.dtype)], axis=1)
    section = panels[:, start : start + items.nbytes // (4 * len(panels))].view(items.dtype)
    by_panel = items.reshape(in_block, len(panels), PANEL, blocks, turns)
    section.reshape(len(panels), blocks, in_block, turns, PANEL)[...] = by_panel.transpose(1, 3, 0, 4, 2)
