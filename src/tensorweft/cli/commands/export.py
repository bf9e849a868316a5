from __future__ import annotations

import gzip
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tensorweft.cli import display, options
from tensorweft.cli.feeds import parse_size
from tensorweft.cli.locate import locate


def _allowed(argument: str) -> tuple[str, range]:
    head, _, last = argument.rpartition("..")
    axis, first = parse_size(head or argument)
    return axis, range(first, (parse_size(f"{axis}={last}")[1] if head else first) + 1)


def export(
    model: options.ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    sizes: Annotated[
        list[str] | None,
        typer.Option("--size", "-s", metavar="AXIS=N[..M]", help="Fix a dynamic axis, or limit it to N through M."),
    ] = None,
    precision: options.PrecisionOption = options.Precision.FLOAT32,
    as_json: options.JsonOption = False,
) -> None:
    """Compile a model into a JavaScript module that runs it in a browser."""
    from tensorweft import web

    file, allowed = locate(model), dict(map(_allowed, sizes or ()))
    with display.working(f"Compiling {file.name}"):
        result = web.export(file, output, sizes=allowed, precision=precision.value)
    compressed = len(gzip.compress(result.module.read_bytes()))
    if as_json:
        display.print_json(asdict(result) | {"gzipped_module_bytes": compressed})
        return
    display.fields(
        {
            "Module": f"{result.module}, {display.size(compressed)} gzipped",
            "Contents": f"{result.plans} plans, {result.shaders} shaders",
            "Weights": display.size(result.weight_bytes),
            "Try it": f"python -m http.server --bind localhost --directory {output}",
        }
    )
