"""Tells a model's path from a Hugging Face name, and lists and downloads what a repository holds."""

from __future__ import annotations

import glob
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from tensorweft.errors import ArgumentError, MissingFileError

Choice = TypeVar("Choice")

_REPOSITORY = r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)"
_NAME = re.compile(rf"{_REPOSITORY}(:(?P<file>.+))?")
_PAGE = re.compile(rf"https://huggingface\.co/{_REPOSITORY}(/(blob|resolve)/main/(?P<file>[^?]+)|/tree/main|/)?(\?.*)?")


class HubName(NamedTuple):
    repository: str
    file: str | None


def hub_name(model: str, file_endings: tuple[str, ...]) -> HubName | None:
    """None unless `model` names something on Hugging Face. A local folder or one of `file_endings` makes it a path."""
    if page := _PAGE.fullmatch(model):
        return HubName(page["repository"], page["file"] and unquote(page["file"]))
    name = _NAME.fullmatch(model)
    if name is None or name["repository"].endswith(file_endings) or os.path.isdir(name["owner"]):
        return None
    return HubName(name["repository"], name["file"])


def local_path(model: str) -> Path:
    path = Path(model if os.path.exists(model) else os.path.expanduser(model))
    if not path.exists():
        fault = "is not a file; download it first" if "://" in model else "does not exist"
        raise MissingFileError(f"{model} {fault}")
    return path


def names_in(folder: Path, patterns: Sequence[str] = ("*", "onnx/*")) -> list[str]:
    """A folder's contents, named as in a repository. Exports often lie in a folder `onnx`."""
    return [found.relative_to(folder).as_posix() for found in sorted(p for one in patterns for p in folder.glob(one))]


def several_models(place: str, names: Sequence[str]) -> ArgumentError:
    return ArgumentError(f"{place} holds several models; name one of {', '.join(names)}")


def with_its_data(file: str) -> str:
    """The pattern for a file and for ONNX external data, whose name begins with the model's."""
    return f"{glob.escape(file)}*"


def choose_in(repository: str, choose: Callable[[str, list[str]], Choice]) -> Choice:
    """What `choose` makes of the repository's file names or, without a network, of those downloaded earlier."""
    import huggingface_hub

    try:
        with _own_errors(repository):
            names = huggingface_hub.list_repo_files(repository)
    except MissingFileError:
        with suppress(OSError, ValueError):  # nothing suitable is cached, so the network is to blame
            cached = Path(huggingface_hub.snapshot_download(repository, allow_patterns=[], local_files_only=True))
            choice = choose(repository, names_in(cached, ["**/*"]))
            warnings.warn(f"Hugging Face did not list {repository}, so an earlier download is used", stacklevel=1)
            return choice
        raise
    return choose(repository, names)


def download(repository: str, patterns: list[str], needed: str | None = None) -> Path:
    """The folder in the client's cache that holds the matching files, among them `needed`."""
    import huggingface_hub

    with _own_errors(repository):
        folder = Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))
    if needed and not (folder / needed).is_file():
        raise MissingFileError(f"{repository} has no file {needed}")
    return folder


@contextmanager
def _own_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        reason = " ".join(str(error).split()) or type(error).__name__
        raise MissingFileError(f"{repository} is not a path, and Hugging Face did not supply it: {reason}") from error
