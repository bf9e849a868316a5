"""Finds the file that a MODEL argument stands for, on disk or on Hugging Face."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tensorweft.errors import ArgumentError, Error, MissingFileError

_REPOSITORY = r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)"
_HUB_NAME = re.compile(rf"{_REPOSITORY}(:(?P<file>.+))?")
_HUB_PAGE = re.compile(
    rf"https://huggingface\.co/{_REPOSITORY}(/(blob|resolve)/main/(?P<file>[^?]+)|/tree/main|/)?(\?.*)?"
)
_USUAL_FILES = ("model.onnx", "onnx/model.onnx", "model.json")


class HubName(NamedTuple):
    repository: str
    file: str | None


def hub_name(model: str) -> HubName | None:
    """None unless `model` names something on Hugging Face, and does not look like a path on this machine."""
    if page := _HUB_PAGE.fullmatch(model):
        return HubName(page["repository"], page["file"] and unquote(page["file"]))
    name = _HUB_NAME.fullmatch(model)
    if name is None or name["repository"].endswith((".onnx", ".json")) or Path(name["owner"]).is_dir():
        return None
    return HubName(name["repository"], name["file"])


def locate(model: str) -> Path:
    path = Path(model if os.path.exists(model) else os.path.expanduser(model))
    if path.is_dir():
        near = sorted([*path.glob("*"), *path.glob("onnx/*")])
        return path / _choose(str(path), [file.relative_to(path).as_posix() for file in near])
    if path.exists():
        return path
    if on_hub := hub_name(model):
        return _download(*on_hub)
    raise MissingFileError(f"{model} is not a file; download it first" if "://" in model else f"{model} does not exist")


def _choose(place: str, files: list[str]) -> str:
    usual = [file for file in _USUAL_FILES if file in files]
    models = [file for file in files if file.lower().endswith(".onnx") or Path(file).name == "model.json"]
    # Browsers save a TF.js model as NAME.json with NAME.weights.bin, and packages have NAME.bin.
    weights = {file.removesuffix(".bin").removesuffix(".weights") for file in files if file.endswith(".bin")}
    models = models or [file for file in files if file.endswith(".json") and file.removesuffix(".json") in weights]
    if not models:
        raise MissingFileError(f"{place} holds no ONNX or TensorFlow.js model; other formats need converting first")
    if not usual and len(models) > 1:
        raise ArgumentError(f"{place} holds several models; name one of {', '.join(models)}")
    return (usual or models)[0]


def _download(repository: str, file: str | None) -> Path:
    import huggingface_hub

    def fetch(files: Sequence[str]) -> Path | None:
        # Weights lie beside the model: ONNX external data under its name, TensorFlow.js shards under theirs.
        patterns = [f"{glob.escape(name)}*" for name in files]
        patterns += [Path(name).with_name("*shard*of*").as_posix() for name in files if name.endswith(".json")]
        stems = [glob.escape(name.removesuffix(".json")) for name in files if name.endswith(".json")]
        patterns += [f"{stem}{ending}" for stem in stems for ending in (".bin", ".weights.bin")]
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
