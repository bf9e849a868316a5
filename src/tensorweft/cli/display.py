"""Results go to standard output, as tables or JSON; progress and complaints go to standard error."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from rich import box, filesize
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

_PIPE_WIDTH = 200


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def _literal(value: object) -> Text:
    """Text that a terminal cannot take for markup or an escape sequence, whatever a model names its parts."""
    return Text("".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value)))


def line(text: str = "") -> None:
    _console().print(_literal(text), soft_wrap=True)


def notice(kind: str, message: str) -> None:
    label = Text(f"{kind}: ", "bold red" if kind == "error" else "yellow")
    _console(stderr=True).print(label + _literal(message), soft_wrap=True)


def working(activity: str) -> AbstractContextManager[object]:
    return _console(stderr=True).status(_literal(activity))


@contextmanager
def steps(count: int) -> Iterator[Callable[[str], None]]:
    """A progress bar. Call what it gives with the name of each step as that begins."""
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    console = _console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, done = bar.add_task("", total=count), itertools.count()
        yield lambda name: bar.update(task, description=_literal(name).plain, completed=next(done))


def fields(values: Mapping[str, object]) -> None:
    width = max(map(len, values)) + 2
    for name, value in values.items():
        _console().print(Text.assemble((name.ljust(width), "bold"), _literal(value)), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()) -> None:
    columns = (Column(name, justify="right" if name in numeric else "left", overflow="fold") for name in headers)
    grid = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        grid.add_row(*map(_literal, row))
    _console().print("", grid, sep="\n")


def shape(sizes: Sequence[object]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"


def shapes(named: Mapping[str, Sequence[int]]) -> str:
    return ", ".join(f"{name} {shape(sizes)}" for name, sizes in named.items())


def size(byte_count: int) -> str:
    return filesize.decimal(byte_count)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def print_json(report: Mapping[str, Any]) -> None:
    """JSON has no NaN or infinity, so they are written as the strings "nan", "inf" and "-inf"."""
    print(json.dumps(_finite(report), indent=2, default=str))
