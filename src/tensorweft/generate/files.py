"""Finds the files of a language model, in a folder or on Hugging Face."""

from __future__ import annotations

import glob
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorweft.errors import ArgumentError, Error, MissingFileError, ModelError

_PREFERRED = ("model_q4.onnx", "model.onnx", "decoder_model_merged.onnx")
_TOKENIZER = "tokenizer.json"
_CHECKPOINT = "model*.safetensors"


def find_files(model: str, file: str | None, checkpoint: bool) -> tuple[Path, Path | None]:
    """The folder with the tokenizer and the settings, and the ONNX file, or None for the checkpoint in that folder."""
    path = Path(model)
    if path.is_file():
        above = path.absolute().parent.parent  # exports often lie in a folder `onnx`
        lies_below = (above / _TOKENIZER).exists() and not (path.parent / _TOKENIZER).exists()
        return above if lies_below else path.parent, path
    if path.is_dir():
        names = [found.relative_to(path).as_posix() for found in (*path.glob("*"), *path.glob("onnx/*"))]
        file = file or _choose(model, names, checkpoint)
    elif len(path.parts) != 2 or path.suffix == ".onnx" or path.parent.is_dir():
        raise MissingFileError(f"{model} does not exist")
    else:
        path, file = _download(model, file, checkpoint)
    return path, path / file if file else None


def _choose(place: str, names: Sequence[str], checkpoint: bool) -> str | None:
    exports = [] if checkpoint else sorted(name for name in names if name.endswith(".onnx"))
    preferred = [name for wanted in _PREFERRED for name in exports if name in (wanted, f"onnx/{wanted}")]
    if preferred or len(exports) == 1:
        return (preferred or exports)[0]
    if exports:
        raise ArgumentError(f"{place} holds several models; name one of {', '.join(exports)}")
    if not any(Path(name).match(_CHECKPOINT) for name in names):
        raise MissingFileError(f"{place} holds no {'' if checkpoint else 'ONNX model and no '}safetensors checkpoint")
    return None


def _download(repository: str, file: str | None, checkpoint: bool) -> tuple[Path, str | None]:
    import huggingface_hub

    try:
        file = file or _choose(repository, huggingface_hub.list_repo_files(repository), checkpoint)
        patterns = ["*config.json", _TOKENIZER, "*.jinja", f"{glob.escape(file)}*" if file else _CHECKPOINT]
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns)), file
    except Error:
        raise
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        raise MissingFileError(f"{repository} is not a folder, and Hugging Face did not supply it: {error}") from error


def settings_in(path: Path) -> dict[str, Any]:
    """A JSON object; empty if the file does not exist."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is not a JSON object: {error}") from None
