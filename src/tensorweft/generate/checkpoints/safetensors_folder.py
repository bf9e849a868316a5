"""A checkpoint as transformers saves it: `config.json` and safetensors files."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from tensorweft.errors import ModelError, UnsupportedError
from tensorweft.generate.checkpoints.config import CHECKPOINT, Config, text_config
from tensorweft.generate.checkpoints.ggml_blocks import SPLITTERS
from tensorweft.generate.checkpoints.interface import Checkpoint, Projection
from tensorweft.generate.checkpoints.packing import Groups, StoredMatrix, float_groups, quantized_groups
from tensorweft.graph.dtypes import HostArray
from tensorweft.graph.weight_formats import GROUP
from tensorweft.runtime.model_files import refuse_pointer

_FLOATS = ("F32", "F16", "BF16", "F64")
_TEXT_PART = re.compile(r"^language_model\.|(?<=^model\.)language_model\.")  # of a model that also reads images
_ROUTERS = (".gate.weight", ".router.weight")  # small, and a rounding there sends a token to another expert
_ROWS_COMPARED_AT_ONCE = 4096


def _open(path: Path) -> Any:
    try:
        return safe_open(path, "numpy")
    except SafetensorError as error:
        refuse_pointer(path)
        raise ModelError(f"the checkpoint {path} is damaged: {error}") from None


class SafetensorsFolder(Checkpoint):
    """With `bits`, the matrices of its layers and of its output are quantised as they are read."""

    def __init__(self, folder: Path, config: Config, bits: int | None = None) -> None:
        self.config, self._folder, self._bits = text_config(config), folder, bits
        files = map(_open, sorted(folder.glob(CHECKPOINT)))
        self._tensors = {_TEXT_PART.sub("", name): file.get_slice(name) for file in files for name in file.keys()}  # noqa: SIM118
        self._used: set[str] = set()

    def has(self, name: str) -> bool:
        return name in self._tensors

    def array(self, name: str, *shape: int) -> HostArray:
        return np.asarray(self._find(name, shape)[:], np.float32).reshape(shape)

    def matrix(self, name: str, outputs: int, inputs: int, may_quantize: bool = True) -> StoredMatrix:
        tensor = self._find(name, (outputs, inputs))
        is_quantized = may_quantize and not name.endswith(_ROUTERS)
        return self._from_floats(tensor, outputs, inputs, lambda start, stop: tensor[start:stop], is_quantized)

    def vocabulary_matrices(self, vocabulary: int, width: int) -> tuple[StoredMatrix, StoredMatrix]:
        names = self.vocabulary_names()
        embedding = self.matrix(names[0], vocabulary, width, may_quantize=False)
        output = self.matrix(names[-1], vocabulary, width)
        is_shared = names[0] == names[-1] or (self.config.flag("tie_word_embeddings") and self._are_equal(*names))
        return embedding, embedding if is_shared and not self._bits else output

    def experts(self, name: str, part: str, count: int, outputs: int, inputs: int) -> Projection:
        if self.has(f"{name}.0.{part}.weight") or not self.has(f"{name}.down_proj_bias"):
            return Projection([self.matrix(f"{name}.{at}.{part}.weight", outputs, inputs) for at in range(count)], None)
        # gpt-oss stacks its experts, and the outputs of their gate and up layers take turns.
        stack, first, step = (
            (f"{name}.{part}", 0, 1) if part == "down_proj" else (f"{name}.gate_up_proj", part == "up_proj", 2)
        )
        bias = self.array(f"{stack}_bias", count, step * outputs)[:, first::step]
        read_expert = self._mxfp4_expert if self.has(f"{stack}_blocks") else self._transposed_expert
        return Projection(
            [read_expert(stack, (count, step * outputs, inputs), at, first, step) for at in range(count)], bias
        )

    def refuse_unread_tensors(self) -> None:
        """Other modules do no harm, as in transformers. Within a module that is used, it may be a scale."""
        modules = {name.rpartition(".")[0] for name in self._used}
        for name in sorted(self._tensors.keys() - self._used):
            module, _, leaf = name.rpartition(".")
            if module in modules and leaf not in ("bias", "masked_bias"):
                raise UnsupportedError(
                    f"the checkpoint in {self._folder} has a tensor {name} that its model does not use; "
                    "if it is quantised, load a GGUF file or the unquantised checkpoint"
                )

    def _find(self, name: str, shape: tuple[int, ...], types: tuple[str, ...] = _FLOATS) -> Any:
        if name not in self._tensors:
            raise ModelError(f"the checkpoint in {self._folder} has no tensor {name} of shape {list(shape)}")
        tensor = self._tensors[name]
        if tensor.get_dtype() not in types:
            raise UnsupportedError(
                f"the tensor {name} in {self._folder} is {tensor.get_dtype()}, which is not supported"
            )
        self.check_shape(name, tuple(tensor.get_shape()), shape)
        self._used.add(name)
        return tensor

    def _are_equal(self, *names: str) -> bool:
        first, second = (self._tensors[name] for name in names)
        rows, step = first.get_shape()[0], _ROWS_COMPARED_AT_ONCE
        parts = (slice(start, min(start + step, rows)) for start in range(0, rows, step))
        return all(first[part].tobytes() == second[part].tobytes() for part in parts)

    def _from_floats(
        self, tensor: Any, outputs: int, inputs: int, read_rows: Callable[[int, int], HostArray], may_quantize: bool
    ) -> StoredMatrix:
        bits, stored = self._bits if may_quantize else None, tensor.get_dtype()

        def read(start: int, stop: int) -> Groups:
            rows = read_rows(start, stop)
            if bits:
                return quantized_groups(rows, bits)
            return float_groups(rows.astype(np.float32) if stored == "F64" else rows)

        return StoredMatrix(f"INT{bits}" if bits else stored.replace("F64", "F32"), outputs, inputs, read)

    def _transposed_expert(self, name: str, shape: tuple[int, ...], expert: int, first: int, step: int) -> StoredMatrix:
        count, outputs, inputs = shape
        tensor = self._find(name, (count, inputs, outputs))

        def read_rows(start: int, stop: int) -> HostArray:
            return np.asarray(tensor[expert, :, step * start : step * stop][:, first::step].T)

        return self._from_floats(tensor, outputs // step, inputs, read_rows, may_quantize=True)

    def _mxfp4_expert(self, name: str, shape: tuple[int, ...], expert: int, first: int, step: int) -> StoredMatrix:
        count, outputs, inputs = shape
        codes = self._find(f"{name}_blocks", (count, outputs, -(-inputs // GROUP), GROUP // 2), ("U8",))
        scales = self._find(f"{name}_scales", (count, outputs, -(-inputs // GROUP)), ("U8",))

        def read(start: int, stop: int) -> Groups:
            pairs, exponents = (part[expert, step * start : step * stop][first::step] for part in (codes, scales))
            # Here a byte holds two neighbours; in GGUF, two codes that lie 16 apart.
            low, high = pairs[..., :8], pairs[..., 8:]
            blocks = np.empty((*exponents.shape, 1 + GROUP // 2), np.uint8)
            blocks[..., 0], blocks[..., 1::2], blocks[..., 2::2] = (
                exponents,
                low & 15 | high << 4,
                low >> 4 | high & 0xF0,
            )
            return SPLITTERS["MXFP4"](blocks)

        return StoredMatrix("MXFP4", outputs // step, inputs, read)
