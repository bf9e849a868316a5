"""Finds the files that a model refers to. They cannot lie outside its folder."""

from __future__ import annotations

import os
from pathlib import Path

from tensorweft.errors import MissingFileError, ModelError


def file_beside(model: Path, name: str, role: str) -> Path:
    file = Path(os.path.realpath(model.parent / name))
    # A download cache links the model and its data into one other folder.
    if not any(file.is_relative_to(home) for home in (model.parent.resolve(), model.resolve().parent)):
        raise ModelError(f"the {role} {name!r} lies outside the model's folder")
    if not os.path.isfile(file):
        raise MissingFileError(f"the {role} {model.parent / name} does not exist")
    return file
