"""Pooled textures, and the way of tensors into and out of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorweft.errors import UnsupportedError
from tensorweft.gpu.pool import Pool, Storage
from tensorweft.gpu.raw import COPY_DST, COPY_SRC
from tensorweft.gpu.textures import texels
from tensorweft.gpu.textures.raw import RawRenderer, Texture
from tensorweft.gpu.transfer import Download, Transfers
from tensorweft.graph.dtypes import DType, HostArray

_WORTH_A_SUBMIT = 1 << 22  # the driver holds a copy of what was written until then
Extent = tuple[int, int, int]  # width, height, and words in a texel


class TextureStorage(Storage):
    """One tensor's texture. The layout is recorded here and nowhere else."""

    __slots__ = ("packed", "shape", "texture")
    packed: bool
    shape: tuple[int, ...]
    texture: Texture

    def used_words(self) -> int:
        """Those of the rows that the tensor reaches into."""
        texture = self.texture
        return -(-int(texels.texel_count(self.shape, self.packed)) // texture.width) * texture.width * texture.words


class TexturePool(Pool):
    def __init__(self, raw: RawRenderer, side: int, on_trim: Callable[[], None]) -> None:
        super().__init__(raw, 0, on_trim)
        self._renderer = raw
        self._side = side

    def extent(self, shape: tuple[int, ...], dtype: DType, packed: bool) -> Extent:
        """Heights have four significant bits, so that tensors of similar size share textures."""
        count, words = int(texels.texel_count(shape, packed)), texels.texel_words(dtype, packed)
        if count > self._side**2:
            raise UnsupportedError(f"a tensor of shape {shape} does not fit a texture of {self._side}×{self._side}")
        width = 1 << texels.fold_shift(count, words)
        height = max(-(-count // width), 1)
        step = 1 << max(height.bit_length() - 4, 0)
        return width, -(-height // step) * step, words

    def lend(self, extent: Extent, shape: tuple[int, ...], packed: bool, reusable: bool = True) -> TextureStorage:
        with self._renderer.lock, self._lock:
            self._collect()
            texture = self._idle_texture(*extent) or self._new(
                4 * math.prod(extent), lambda: self._renderer.texture(*extent)
            )
            storage = TextureStorage([texture], reusable, self._returned)
            storage.texture, storage.shape, storage.packed = texture, shape, packed
            self._lent[texture.serial] = texture
            self._in_use += texture.size
            self._peak = max(self._peak, self._in_use)
        return storage

    def _idle_texture(self, width: int, height: int, words: int) -> Texture | None:
        idle = self._idle.get(4 * width * height * words, [])
        for entry in sorted(idle):
            texture = entry[1]
            if isinstance(texture, Texture) and (texture.width, texture.words) == (width, words):
                idle.remove(entry)
                self._idle_bytes -= texture.size
                return texture
        return None


class TextureTransfers(Transfers):
    def __init__(self, raw: RawRenderer) -> None:
        super().__init__(raw)
        self._renderer = raw

    def upload(self, storage: Storage, array: HostArray) -> None:
        assert isinstance(storage, TextureStorage)
        if array.size:
            words = np.zeros(storage.used_words(), np.uint32)
            texels.encode(array, storage.packed, words)
            with self._renderer.lock:
                self._renderer.write_texture(storage.texture, words)
                if words.nbytes >= _WORTH_A_SUBMIT:
                    self._renderer.submit()

    def start_download(self, requests: Sequence[tuple[Storage, HostArray]]) -> Download:
        """Texels are copied into plain buffers, which are then read as on any device."""
        raw = self._renderer
        wanted = [(storage, array) for storage, array in requests if isinstance(storage, TextureStorage) and array.size]
        arriving = [(storage, np.empty(storage.used_words(), np.uint32), array) for storage, array in wanted]
        with raw.lock:
            buffers = [raw.buffer(words.nbytes, COPY_SRC | COPY_DST) for _, words, _ in arriving]
            reads = raw.record_reads([(x.texture, buffer) for (x, _), buffer in zip(wanted, buffers, strict=True)])
            plain = [(Storage([buffer]), words) for buffer, (_, words, _) in zip(buffers, arriving, strict=True)]
            raw.submit(reads)
            return _Decoding(self, super().start_download(plain), arriving)


class _Decoding(Download):
    def __init__(
        self, transfers: Transfers, words: Download, arriving: list[tuple[TextureStorage, HostArray, HostArray]]
    ) -> None:
        super().__init__(transfers, ())
        self._words = words
        self._arriving = arriving

    def finish(self) -> None:
        with self._transfers._raw.lock:
            self._words.finish()
        for storage, words, array in self._arriving:
            texels.decode(words, storage.packed, storage.shape, array)
