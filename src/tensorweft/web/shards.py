"""Packs the weights of all plans, each once, into safetensors files of bounded size."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tensorweft.graph.dtypes import HostArray

SHARD_BYTES = 16 << 20  # under the file size limit of static hosts
SHARD_PATTERN = "weights-" + "[0-9a-f]" * 16 + ".safetensors"


class Shards:
    """A piece of a weight is the tensor "number@offset". A file is named by its content, so no cache can be stale."""

    def __init__(self, folder: Path, binding_bytes: int) -> None:
        self.weight_bytes: list[int] = []
        self.files: list[dict[str, Any]] = []
        self._folder = folder
        self._piece_bytes = min(SHARD_BYTES, binding_bytes)  # both are powers of two: no piece straddles bindings
        self._numbers: dict[object, int] = {}  # by constant and by digest
        self._waiting: dict[str, HostArray] = {}

    def number(self, constant: Any) -> int:
        if constant not in self._numbers:
            flat = np.ascontiguousarray(constant.array()).reshape(-1)
            digest = hashlib.sha256(flat.view(np.uint8).data).digest()
            if digest not in self._numbers:
                self._numbers[digest] = len(self.weight_bytes)
                self._add(flat.view(np.float32) if flat.dtype.kind == "c" else flat)
            self._numbers[constant] = self._numbers[digest]
        return self._numbers[constant]

    def flush(self) -> None:
        if self._waiting:
            content = safetensors.numpy.save(self._waiting)
            name = f"weights-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
            (self._folder / name).write_bytes(content)
            self.files.append({"file": name, "bytes": len(content)})
            self._waiting = {}

    def _add(self, flat: HostArray) -> None:
        step = self._piece_bytes // flat.itemsize
        for start in range(0, flat.size, step):
            piece = flat[start : start + step]
            if piece.nbytes + sum(array.nbytes for array in self._waiting.values()) > SHARD_BYTES:
                self.flush()
            self._waiting[f"{len(self.weight_bytes)}@{start * flat.itemsize}"] = piece
        self.weight_bytes.append(flat.nbytes)
