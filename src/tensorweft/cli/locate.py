"""Finds the file that a MODEL argument stands for, on disk or on Hugging Face."""

from __future__ import annotations

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from tensorweft.errors import ArgumentError, Error, MissingFileError

_HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(:(?P<file>.+))?")
_USUAL_FILES = ("model.onnx", "onnx/model.onnx", "model.json")


def locate(model: str) -> Path:
    path = Path(model)
    if path.is_dir():
        return path / _choose(model, [file.relative_to(path).as_posix() for file in _near(path)])
    if path.exists():
        return path
    name = _HUB_NAME.fullmatch(model)
    if name is None or name["repository"].endswith((".onnx", ".json")) or Path(name["owner"]).is_dir():
        raise MissingFileError(f"{model} does not exist")
    return _download(name["repository"], name["file"])


def _near(folder: Path) -> list[Path]:
    return sorted([*folder.glob("*"), *folder.glob("onnx/*")])


def _choose(place: str, files: list[str]) -> str:
    models = [file for file in files if file.endswith(".onnx") or Path(file).name == "model.json"]
    usual = [file for file in _USUAL_FILES if file in models]
    if not models:
        raise MissingFileError(f"{place} holds no ONNX or TensorFlow.js model")
    if not usual and len(models) > 1:
        raise ArgumentError(f"{place} holds several models; name one of {', '.join(models)}")
    return (usual or models)[0]


def _download(repository: str, file: str | None) -> Path:
    import huggingface_hub

    def fetch(files: Sequence[str]) -> Path | None:
        # Weights lie beside the model: ONNX external data under its name, TensorFlow.js shards under theirs.
        patterns = [f"{glob.escape(name)}*" for name in files]
        patterns += [Path(name).with_name("*shard*of*").as_posix() for name in files if name.endswith(".json")]
        folder = Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))
        return next((folder / name for name in files if (folder / name).is_file()), None)

    try:
        # The usual names come first because they are found in the cache without a network.
        found = fetch([file] if file else _USUAL_FILES)
        if not found and not file:
            found = fetch([_choose(repository, huggingface_hub.list_repo_files(repository))])
    except Error:
        raise
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise MissingFileError(f"{repository} is not a file, and Hugging Face did not supply it: {reason}") from error
    if not found:
        raise MissingFileError(f"{repository} has no file {file}")
    return found
