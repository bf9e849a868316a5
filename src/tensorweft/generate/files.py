"""Finds the files of a language model, in a folder or on Hugging Face."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tensorweft.errors import MissingFileError, ModelError
from tensorweft.generate.checkpoints.config import CHECKPOINT, Config, text_config
from tensorweft.generate.families import find_family
from tensorweft.runtime import hub
from tensorweft.runtime.model_files import refuse_pointer

_PREFERRED = ("model_q4.onnx", "model.onnx", "decoder_model_merged.onnx")
SPECIAL_TOKENS = "special_tokens_map.json"
_SETTINGS = ["*config.json", "*.jinja", SPECIAL_TOKENS]
TOKENIZER = "tokenizer.json"
GGUF = ".gguf"
_PREFERRED_TYPES = ("Q4_K_M", "Q4_0", "Q8_0", "MXFP4")
_SPLIT_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)")
_TYPE = re.compile(r"(\w+-)?(I?Q\d|B?F\d|MXFP\d)\w*", re.IGNORECASE)  # as in a GGUF file's name


def find_files(model: str, file: str | None, checkpoint: bool) -> tuple[Path, Path | None]:
    """The folder with the tokenizer and the settings; and the ONNX or GGUF file, or None for a checkpoint."""
    on_hub = hub.hub_name(model, (".onnx", GGUF))
    file = file or (on_hub.file if on_hub else None)
    choose: Callable[[str, list[str]], str | None] = partial(_choose, checkpoint=checkpoint)
    if file and _TYPE.fullmatch(file):
        file, choose = None, partial(_choose_gguf, wanted=file)
    if on_hub:
        file = file or hub.choose_in(on_hub.repository, choose)
        download = _download_gguf if file and file.endswith(GGUF) else _download_export
        path = download(on_hub.repository, file) if file else _download_checkpoint(on_hub.repository)
    elif (path := hub.local_path(model)).is_dir():
        file = file or choose(model, hub.names_in(path))
    else:  # exports often lie in a folder `onnx`
        return _with_tokenizer(path.parent, path.absolute().parent.parent), path
    return (_with_tokenizer(path, (path / file).parent), path / file) if file else (path, None)


def split_gguf_names(name: str) -> list[str]:
    """All parts of the split file that `name` is one of, or just `name`."""
    part = _SPLIT_PART.search(name)
    return (
        [_SPLIT_PART.sub(f"-{at:05}-of-{part[2]}", name) for at in range(1, max(int(part[2]), 1) + 1)]
        if part
        else [name]
    )


def _with_tokenizer(*folders: Path) -> Path:
    return next((folder for folder in folders if (folder / TOKENIZER).exists()), folders[0])


def _download_gguf(repository: hub.Repository, file: str) -> Path:
    return hub.download(repository, list(map(glob.escape, split_gguf_names(file))), file)


def _download_export(repository: hub.Repository, file: str) -> Path:
    from tensorweft.onnx.external_data import external_data_names  # other models need not wait for the onnx package

    folder = hub.download(repository, [*_SETTINGS, TOKENIZER, hub.with_its_data(file)], file)
    hub.download_beside(repository, folder, file, external_data_names(folder / file))
    if not (folder / TOKENIZER).exists():  # some repositories have a folder for each export
        return hub.download(repository, [glob.escape(Path(file).with_name(TOKENIZER).as_posix())])
    return folder


def _download_checkpoint(repository: hub.Repository) -> Path:
    find_family(text_config(config_in(hub.download(repository, _SETTINGS))))  # before gigabytes come in vain
    return hub.download(repository, [*_SETTINGS, TOKENIZER, CHECKPOINT])


def _choose(place: str, names: Sequence[str], checkpoint: bool) -> str | None:
    exports = [] if checkpoint else sorted(name for name in names if name.endswith(".onnx"))
    preferred = [name for wanted in _PREFERRED for name in exports if name in (wanted, f"onnx/{wanted}")]
    if preferred or len(exports) == 1:
        return (preferred or exports)[0]
    if exports:
        raise hub.several_models(place, exports)
    if any(Path(name).match(CHECKPOINT) for name in names):
        return None
    if not checkpoint and any(name.endswith(GGUF) for name in names):
        return _choose_gguf(place, names)
    raise MissingFileError(
        f"{place} holds no {'' if checkpoint else 'ONNX model, no GGUF file and no '}safetensors checkpoint"
    )


def _choose_gguf(place: str, names: Sequence[str], wanted: str | None = None) -> str:
    """The file of the `wanted` type, or of the first preferred one, or the only one. `mmproj` files read images."""
    models = sorted({split_gguf_names(name)[0] for name in names if name.endswith(GGUF) and "mmproj" not in name})
    for kind in [wanted] if wanted else _PREFERRED_TYPES:
        ending = re.compile(rf"(^|[-_./]){re.escape(kind)}\.gguf$", re.IGNORECASE)
        if len(found := [name for name in models if ending.search(_SPLIT_PART.sub("", name))]) == 1:
            return found[0]
    if len(models) == 1 and not wanted:
        return models[0]
    if not models or wanted:
        raise MissingFileError(
            f"{place} has no single GGUF file of the type {wanted}; it has {', '.join(models) or 'none'}"
        )
    raise hub.several_models(place, models)


def config_in(folder: Path) -> Config:
    return Config(settings_in(folder / "config.json"), str(folder / "config.json"))


def settings_in(path: Path) -> dict[str, Any]:
    """A JSON object; empty if the file does not exist."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        refuse_pointer(path)
        raise ModelError(f"{path} is not a JSON object: {error}") from None
