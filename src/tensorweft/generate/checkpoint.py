"""Reads a safetensors checkpoint as an ONNX decoder, quantising it on request."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from onnx import ModelProto
from safetensors import SafetensorError, safe_open

from tensorweft.errors import ArgumentError, ModelError
from tensorweft.generate.files import CHECKPOINT
from tensorweft.generate.llama import Packed, decoder_model, is_projection
from tensorweft.graph import dtypes
from tensorweft.graph.dtypes import HostArray
from tensorweft.runtime.model_files import refuse_pointer

_BLOCK = 32


def quantized(matrix: HostArray, bits: int) -> Packed:
    """Rounds to nearest. Each block's entry of largest magnitude takes the lowest code, so that it is exact."""
    blocks = np.pad(matrix.astype(np.float32), [(0, 0), (0, -matrix.shape[1] % _BLOCK)]).reshape(
        len(matrix), -1, _BLOCK
    )
    middle = 2 ** (bits - 1)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2, keepdims=True), axis=2) / -middle
    codes = np.clip(np.rint(blocks / np.where(scales == 0, 1, scales)) + middle, 0, 2 * middle - 1).astype(np.uint8)
    packed = sum(codes[..., at :: 8 // bits] << at * bits for at in range(8 // bits))
    return Packed(np.asarray(packed), scales[..., 0], bits)


def _opened(path: Path) -> Any:
    try:
        return safe_open(path, "numpy")
    except SafetensorError as error:
        refuse_pointer(path)
        raise ModelError(f"the checkpoint {path} is damaged: {error}") from None


def read_checkpoint(folder: Path, config: Mapping[str, Any], bits: int | None) -> ModelProto:
    if bits not in (None, 4, 8):
        raise ArgumentError(f"a checkpoint can be quantised to 4 or 8 bits, not {bits}")
    homes = {name: file for file in map(_opened, sorted(folder.glob(CHECKPOINT))) for name in file.keys()}  # noqa: SIM118

    def weight(name: str, shape: tuple[int, ...]) -> HostArray | Packed:
        tied = name == "lm_head.weight" and (config.get("tie_word_embeddings") or name not in homes)
        stored = "model.embed_tokens.weight" if tied else name
        array: HostArray | None = homes[stored].get_tensor(stored) if stored in homes else None
        if array is None or array.shape != shape:
            raise ModelError(f"the checkpoint in {folder} has no tensor {stored} of shape {list(shape)}")
        return quantized(array, bits) if bits and is_projection(name) else array

    try:
        return decoder_model(config, weight, dtypes.float32)
    except KeyError as error:
        raise ModelError(f"{folder / 'config.json'} lacks the entry {error}") from None
