"""Uploads quantised GGUF matrices as the file has them, and has the device lay them out in panels.

The result is that of `packing.py`, bit for bit. But NumPy moves bits far slower than a file is read.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeGuard

import numpy as np

from tensorweft.generate.checkpoints.packing import PackedMatrices, StoredMatrix
from tensorweft.gpu.device import Gpu
from tensorweft.gpu.pool import Storage, aligned
from tensorweft.gpu.raw import COPY_DST, UNIFORM, Copy, Dispatch
from tensorweft.gpu.streaming import stream
from tensorweft.gpu.target import Shader
from tensorweft.graph.constant import Constant
from tensorweft.graph.dtypes import HostArray
from tensorweft.graph.panels import PANEL, count_panels, find_sections
from tensorweft.graph.weight_formats import FORMATS, GROUP
from tensorweft.runtime import weights
from tensorweft.runtime.arrays import DeviceArray

_PIECE_BYTES = 8 << 20  # so a piece has fewer panels than a dispatch may have workgroups
_WORKGROUP = 256
_JOB_WORDS = 16


class _Piece(NamedTuple):
    """Neighbouring panels of one matrix, and their place in the constant."""

    matrix: StoredMatrix
    storage: Storage
    first_word: int
    panel_words: int
    panel_step: int  # in words; in a gated constant, the other matrix's panels lie between

    @property
    def panels(self) -> int:
        return count_panels(self.matrix.outputs)

    def read(self) -> HostArray:
        assert self.matrix.blocks is not None
        return self.matrix.blocks.read(0, self.matrix.outputs)


@functools.cache
def _shader() -> Shader:
    return Shader(Path(__file__).with_suffix(".wgsl").read_text("utf-8"), writable=(False, True))


def _suits_device(constant: Constant) -> TypeGuard[PackedMatrices]:
    return (
        isinstance(constant, PackedMatrices)
        and all(matrix.blocks for matrix in constant.matrices)
        and 4 * constant.shape[1] <= _PIECE_BYTES // 2
    )


def start_shader(gpu: Gpu, constants: Sequence[Constant]) -> None:
    """Have it compile on another core, if `upload` will need it."""
    if any(map(_suits_device, constants)):
        gpu.pipelines.start(_shader())


def upload(gpu: Gpu, constants: Sequence[Constant], progress: Callable[[int], object]) -> list[DeviceArray]:
    """Those of the `constants` that the device can lay out. `progress` is told the bytes of each piece."""
    suitable = list(filter(_suits_device, constants))
    if not suitable:
        return []
    storages = gpu.allocate_constants([constant.nbytes for constant in suitable])
    pieces = [piece for pair in zip(suitable, storages, strict=True) for piece in _cut_into_pieces(*pair)]
    packer = _Packer(gpu, max(piece.matrix.outputs * _row_bytes(piece.matrix) for piece in pieces))
    with contextlib.closing(stream(gpu.raw, packer.blocks, (piece.read for piece in pieces))) as copies:
        for copy, piece in zip(copies, pieces, strict=True):
            with gpu.raw.lock:
                packer.lay_out(piece, copy)
            progress(4 * piece.panels * piece.panel_words)
    return [weights.adopt(gpu, *pair) for pair in zip(suitable, storages, strict=True)]


def _row_bytes(matrix: StoredMatrix) -> int:
    assert matrix.blocks is not None
    return matrix.inputs // matrix.blocks.weights * matrix.blocks.size


def _cut_into_pieces(constant: PackedMatrices, storage: Storage) -> Iterator[_Piece]:
    words, ways, first_panel = constant.shape[1], len(constant.interleaved[0]), 0
    most_rows = PANEL * (_PIECE_BYTES // (PANEL * _row_bytes(constant.matrices[0])))
    for together in constant.interleaved:
        for turn, matrix in enumerate(together):
            for row in range(0, matrix.outputs, most_rows):
                panel = first_panel + ways * (row // PANEL) + turn
                rows = matrix.rows(row, min(most_rows, matrix.outputs - row))
                yield _Piece(rows, storage, panel * words, words, ways * words)
        first_panel += ways * count_panels(together[0].outputs)


class _Packer:
    """Runs the shader on one piece after another."""

    def __init__(self, gpu: Gpu, largest_piece: int) -> None:
        self._gpu = gpu
        self._compiling = gpu.pipelines.start(_shader())
        self._scratch = gpu.pool.allocate(aligned(largest_piece), reusable=False)
        self._job = gpu.raw.buffer(4 * _JOB_WORDS, UNIFORM | COPY_DST)
        [self.blocks] = self._scratch.buffers

    def lay_out(self, piece: _Piece, copy: Copy) -> None:
        """`copy` brings it into `blocks`. A constant may have several buffers, and a piece may reach into two."""
        raw, pipeline, binding_words = self._gpu.raw, self._compiling.result(), self._gpu.target.binding_bytes // 4
        grid = -(-piece.panel_words // _WORKGROUP), piece.panels
        last_word = piece.first_word + (piece.panels - 1) * piece.panel_step + piece.panel_words - 1
        for number in range(piece.first_word // binding_words, last_word // binding_words + 1):
            buffer = piece.storage.buffers[number]
            place = [(piece.first_word - number * binding_words) % 2**32, piece.panel_step, buffer.size // 4]
            raw.write(self._job, 0, np.array(_describe_layout(piece.matrix) + place, np.uint32))
            group = raw.bind_group(pipeline.layout, self._job, 0, self._job.size, [self.blocks, buffer])
            raw.submit(raw.record(copies=[copy]), raw.record([Dispatch(pipeline.handle, group, *grid)]))


def _describe_layout(matrix: StoredMatrix) -> list[int]:
    """The shader's `Job`, up to `end`."""
    assert matrix.blocks is not None
    blocks, form = matrix.blocks, FORMATS[matrix.form]
    sections = find_sections(form, matrix.inputs)
    second_plane = sections.planes[1] if form.planes[1:] else sections.group_words
    in_file = [blocks.ggml_type, blocks.size, blocks.weights // GROUP, _row_bytes(matrix), matrix.outputs]
    bits = [form.planes[0], form.planes[-1], form.word_bits("group")]
    return [*in_file, *bits, second_plane, sections.group_words, sections.block_words, sections.end]
