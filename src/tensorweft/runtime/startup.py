"""Overlaps the slow parts of a model's start: opening the device, reading the file and loading the compiler."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tensorweft.runtime.devices import Device
from tensorweft.runtime.selection import get_device

Loaded = TypeVar("Loaded")


def while_device_opens(load: Callable[[], Loaded], device: object = None) -> tuple[Loaded, Device]:
    opener = ThreadPoolExecutor(1, "tensorweft-open")
    opening = opener.submit(contextvars.copy_context().run, get_device, device)
    opener.shutdown(wait=False)
    loaded = load()
    if not opening.done():
        from tensorweft.compiler import pipeline  # noqa: F401
        from tensorweft.kernels.builder import load_templates

        load_templates(lambda: not opening.done())
    return loaded, opening.result()
