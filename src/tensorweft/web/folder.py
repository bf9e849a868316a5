"""The files of a bundle. An earlier bundle in the same folder stays whole until the new one is complete."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

from tensorweft.errors import ArgumentError
from tensorweft.version import VERSION
from tensorweft.web.bundle import TYPED_ARRAYS
from tensorweft.web.shards import SHARD_PATTERN

_MARK = "// Exported by tensorweft"
_PAGE = ("index.html", "page.js")
_MODULE = ("model.d.ts", "model.js")


def _asset(name: str) -> str:
    return resources.files("tensorweft.web").joinpath("assets", name).read_text("utf-8")


def write_scripts(folder: Path, bundle: dict[str, Any]) -> None:
    # The data is a JSON string inside a JSON string, so no name in it can be taken for code.
    data = json.dumps(json.dumps(bundle, separators=(",", ":")))
    module = f"{_MARK} {VERSION}, in format {bundle['format']}.\nconst BUNDLE_JSON = {data};\n\n{_asset('runtime.js')}"

    def declared(match: re.Match[str]) -> str:
        fields = (
            f"  {json.dumps(port['name'])}: {TYPED_ARRAYS[port['dtype']]};\n" for port in bundle[match[1].lower()]
        )
        return f"export type {match[1]} = {{\n{''.join(fields)}}};"

    declarations = re.sub(r"export type (Inputs|Outputs) = .*;", declared, _asset("model.d.ts"))
    texts = {"model.js": module, "model.d.ts": declarations, **{name: _asset(name) for name in _PAGE}}
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")


def check_replaceable(folder: Path) -> None:
    module = folder / "model.js"
    if module.is_file() and module.read_bytes().startswith(_MARK.encode()):
        return
    if taken := [name for name in (*_PAGE, *_MODULE) if (folder / name).exists()]:
        raise ArgumentError(f"{folder} has a {taken[0]} that no export wrote; choose another folder")


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Gives an empty folder, whose files then take the place of the bundle in `folder`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as temporary:
            yield Path(temporary)
            written = sorted(Path(temporary).iterdir(), key=lambda file: file.name == "model.js")
            for file in written:
                file.replace(folder / file.name)
        for stale in set(folder.glob(SHARD_PATTERN)) - {folder / file.name for file in written}:
            stale.unlink()
    except OSError as error:
        raise ArgumentError(f"cannot write the bundle to {folder}: {error.strerror}") from error
