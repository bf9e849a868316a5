"""`load`. The code that builds a model is slow to import, so that is done while the device opens."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from tensorweft.errors import ArgumentError
from tensorweft.models.startup import opening_device
from tensorweft.runtime.boundary import reports_bugs

if TYPE_CHECKING:
    from tensorweft.generate.blocks.loader import Precision
    from tensorweft.generate.text.model import LanguageModel


@reports_bugs("loading a language model")
def load(
    model: str | os.PathLike[str],
    *,
    file: str | None = None,
    bits: Literal[4, 8] | None = None,
    precision: Precision = "float32",
    cache_tokens: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> LanguageModel:
    """The language model in a folder, a GGUF or ONNX file, or on Hugging Face.

    A model on Hugging Face is named as `OWNER/NAME[@REVISION][:FILE]`, or by the address of its page. `file` picks one
    of several files; for GGUF, a type such as `Q8_0` will do. With `bits`, the safetensors checkpoint is read, and
    its matrices are quantised.

    Half-precision and quantised weights get a float16 cache, and their products may round to float16.
    `precision="float16"` allows that for float32 weights too, and `"highest"` for none. `cache_tokens` sets aside a
    cache of that size, which otherwise grows as needed. `progress` is told the bytes of weights that have been loaded,
    and their total.
    """
    if cache_tokens is not None and not (isinstance(cache_tokens, int) and 1 < cache_tokens < 2**31):
        raise ArgumentError(f"cache_tokens must be a whole number above 1, not {cache_tokens!r}")
    with opening_device() as device:
        from tensorweft.generate.building import Wishes, build_model

        return build_model(model, file, bits, Wishes(precision, cache_tokens, progress), device)
