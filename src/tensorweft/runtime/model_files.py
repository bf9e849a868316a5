"""Finds the files that a model refers to. They cannot lie outside its folder."""

from __future__ import annotations

import os
from pathlib import Path

from tensorweft.errors import MissingFileError, ModelError

_POINTER = b"version https://git-lfs"


def file_beside(model: Path, name: str, role: str) -> Path:
    file = Path(os.path.realpath(model.parent / name))
    # A download cache links the model and its data into one other folder.
    if not any(file.is_relative_to(home) for home in (model.parent.resolve(), model.resolve().parent)):
        raise ModelError(f"the {role} {name!r} lies outside the model's folder")
    if not os.path.isfile(file):
        raise MissingFileError(f"the {role} {model.parent / name} does not exist")
    refuse_pointer(file)
    return file


def refuse_pointer(file: Path) -> None:
    """A clone made without Git LFS has a few lines of text in place of each large file."""
    with file.open("rb") as stream:
        if stream.read(len(_POINTER)) == _POINTER:
            raise ModelError(f"{file} is only a Git LFS pointer; `git lfs pull` fetches its content")
