"""Finds a model's files, and builds a `LanguageModel` from whichever format they have."""

from __future__ import annotations

import functools
import importlib.util
import os
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tensorweft.errors import ArgumentError, MissingFileError, UnsupportedError
from tensorweft.generate.blocks.loader import Loader, Precision
from tensorweft.generate.blocks.network import Network
from tensorweft.generate.checkpoints.config import Config
from tensorweft.generate.checkpoints.interface import Checkpoint
from tensorweft.generate.decoder import Decoder, decoder_on
from tensorweft.generate.families import find_family
from tensorweft.generate.files import GGUF, config_in, find_files, settings_in, split_gguf_names
from tensorweft.generate.paged_engine import PagedEngine
from tensorweft.generate.paged_model import PagedModel
from tensorweft.generate.text.model import LanguageModel
from tensorweft.generate.text.settings import TextSettings, read_text_settings
from tensorweft.runtime.devices import Device

_SMALLEST_DEFAULT_CACHE = 1 << 15  # tokens


class Wishes(NamedTuple):
    precision: Precision
    cache_tokens: int | None
    progress: Callable[[int, int], object] | None


def build_model(
    model: str | os.PathLike[str], file: str | None, bits: int | None, wishes: Wishes, device: Future[Device]
) -> LanguageModel:
    """The arguments are those of `load`. The device is waited for only when the weights are ready to upload."""
    folder, path = _find_model(model, file, bits, wishes.precision)
    if path is None:
        return _load_checkpoint(folder, bits, wishes, device)
    return _load_gguf(path, wishes, device) if _is_gguf(path) else _load_onnx(folder, path, wishes)


def read_network(
    model: str | os.PathLike[str], file: str | None, bits: int | None, precision: Precision
) -> tuple[Network, Loader, TextSettings]:
    """A checkpoint or a GGUF file as a function over Tensors, without a device. The arguments are those of `load`."""
    try:
        folder, path = _find_model(model, file, bits, precision, wants_checkpoint=file is None)  # not an ONNX export
    except MissingFileError:
        folder, path = _find_model(model, file, bits, precision)
    if path is None:
        network, loader = _build_network(_read_safetensors(folder, bits), precision)
        return network, loader, read_text_settings(folder)
    if not _is_gguf(path):
        raise UnsupportedError(f"this needs a safetensors checkpoint or a GGUF file, unlike {path}")
    checkpoint, text = _read_gguf(path)
    return *_build_network(checkpoint, precision), text


def _find_model(
    model: str | os.PathLike[str],
    file: str | None,
    bits: int | None,
    precision: Precision,
    wants_checkpoint: bool = False,
) -> tuple[Path, Path | None]:
    if precision not in ("highest", "float32", "float16"):
        raise ArgumentError(f"precision must be 'highest', 'float32' or 'float16', not {precision!r}")
    if bits not in (None, 4, 8):
        raise ArgumentError(f"a checkpoint can be quantised to 4 or 8 bits, not {bits}")
    _require("tokenizers")  # before a download that would be in vain
    folder, path = find_files(os.fspath(model), file, checkpoint=wants_checkpoint or bits is not None)
    if path and bits:
        raise ArgumentError("only a checkpoint can be quantised while loading, not an ONNX file or a GGUF file")
    return folder, path


def _require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise UnsupportedError(f"this model needs the package {package}: pip install 'tensorweft[chat]'")


def _is_gguf(path: Path) -> bool:
    """Some tools keep these files under their hash, with no ending."""
    if path.suffix.lower() == GGUF or not path.is_file():
        return path.suffix.lower() == GGUF
    with path.open("rb") as stream:
        return stream.read(4) == b"GGUF"


def _load_onnx(folder: Path, path: Path, wishes: Wishes) -> LanguageModel:
    from tensorweft.onnx import InferenceSession

    if wishes.cache_tokens:
        raise ArgumentError("cache_tokens does not apply to an ONNX model, which has a cache for each sequence")
    text = read_text_settings(folder)
    session = InferenceSession(path, precision="float16" if wishes.precision == "float16" else "float32")
    genai = Config(settings_in(folder / "genai_config.json"), str(folder / "genai_config.json")).section("model")
    lengths = [
        (genai, "context_length"),
        *((config_in(folder), key) for key in ("context_length", "max_position_embeddings", "n_positions")),
    ]
    context = next((int(config.number(key)) for config, key in lengths if config.values.get(key)), None)
    return LanguageModel(Decoder(session, context), *text)


def _load_checkpoint(folder: Path, bits: int | None, wishes: Wishes, device: Future[Device]) -> LanguageModel:
    def make_session() -> Any:
        from tensorweft.generate.onnx_writer import convert_checkpoint
        from tensorweft.onnx import InferenceSession

        precision: Any = "float16" if wishes.precision == "float16" else "float32"
        return InferenceSession(convert_checkpoint(folder, bits), precision=precision)

    text = read_text_settings(folder)
    return LanguageModel(_start_decoder(_read_safetensors(folder, bits), device, wishes, make_session), *text)


def _read_safetensors(folder: Path, bits: int | None) -> Checkpoint:
    from tensorweft.generate.checkpoints.safetensors_folder import SafetensorsFolder

    return SafetensorsFolder(folder, config_in(folder), bits)


def _read_gguf(path: Path) -> tuple[Checkpoint, TextSettings]:
    _require("gguf")
    from tensorweft.generate import gguf_tokenizer
    from tensorweft.generate.checkpoints import gguf_checkpoint, gguf_file

    file = gguf_file.GgufFile([path.with_name(name) for name in split_gguf_names(path.name)])
    return gguf_checkpoint.GgufCheckpoint(file), gguf_tokenizer.read_text_settings(file.metadata)


def _load_gguf(path: Path, wishes: Wishes, device: Future[Device]) -> LanguageModel:
    checkpoint, text = _read_gguf(path)
    return LanguageModel(_start_decoder(checkpoint, device, wishes, functools.partial(_refuse_session, path)), *text)


def _refuse_session(path: Path) -> NoReturn:
    raise UnsupportedError(f"{path} is not an ONNX model, so its decoder has no session")


def _build_network(checkpoint: Checkpoint, precision: Precision) -> tuple[Network, Loader]:
    family = find_family(checkpoint.config)
    loader = Loader(checkpoint, checkpoint.config.with_defaults(family.defaults), precision)
    network = family.build(loader)
    checkpoint.refuse_unread_tensors()
    return network, loader


def _start_decoder(
    checkpoint: Checkpoint, device: Future[Device], wishes: Wishes, make_session: Callable[[], Any]
) -> Decoder:
    network, loader = _build_network(checkpoint, wishes.precision)
    context = min(int(loader.config.number("max_position_embeddings")), 2**31 - 1)
    model = PagedModel(network, loader, device.result())
    model.upload(wishes.progress)
    capacity = wishes.cache_tokens or max(context, _SMALLEST_DEFAULT_CACHE)
    engine = PagedEngine(model, capacity, grows=wishes.cache_tokens is None)
    return decoder_on(engine, min(context, capacity), make_session)
