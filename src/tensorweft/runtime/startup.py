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
    # Even a failed load waits for the thread, so that no warning of the device's comes after the error.
    with ThreadPoolExecutor(1, "tensorweft-open") as opener:
        opening = opener.submit(contextvars.copy_context().run, get_device, device)
        loaded = load()
        if not opening.done():
            from tensorweft.compiler import pipeline  # noqa: F401
            from tensorweft.kernels.builder import load_templates

            load_templates(lambda: not opening.done())
        return loaded, opening.result()
