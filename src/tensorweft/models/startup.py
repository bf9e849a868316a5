"""Overlaps the slow parts of a model's start: opening the device, reading the files and importing code.

So this module imports at its top only what opening a device needs.
"""

from __future__ import annotations

import contextvars
import gc
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from tensorweft.gpu.drivers import driver_imported
from tensorweft.runtime.devices import Device
from tensorweft.runtime.selection import get_device

if TYPE_CHECKING:
    from tensorweft.models.interface import ImportedModel

Model = TypeVar("Model", bound="ImportedModel")
_POLL_SECONDS = 0.002
_FROZEN_BY_PYTHON = 1000  # objects, at most. More are the program's own doing, and must stay frozen.


def _open_without_collecting(device: object) -> Device:
    """Imports make many objects and no garbage, and the cycle collector would take a sixth of their time."""
    if driver_imported.is_set() or not gc.isenabled():
        return get_device(device)
    gc.disable()
    try:
        return get_device(device)
    finally:
        if driver_imported.is_set() and gc.get_freeze_count() < _FROZEN_BY_PYTHON:
            gc.freeze()  # these two calls make all objects old, or the next collection would visit each
            gc.unfreeze()
        gc.enable()


@contextmanager
def opening_device(device: object = None) -> Iterator[Future[Device]]:
    """The device opens on another thread while the block runs."""
    # Even a failed load waits for the thread, so that no warning of the device's comes after the error.
    with ThreadPoolExecutor(1, "tensorweft-open") as opener:
        opening = opener.submit(contextvars.copy_context().run, _open_without_collecting, device)
        # Two threads cannot run Python at once, so the one that will then spend long in native code goes first.
        while not opening.done() and not driver_imported.wait(_POLL_SECONDS):
            pass
        yield opening


def load_while_device_opens(read: Callable[[], Model], device: object = None) -> tuple[Model, Device]:
    with opening_device(device) as opening:
        from tensorweft.models import runner  # noqa: F401
        from tensorweft.runtime import module_cache

        model = read()
        model.load()
        if not opening.done() and not (model.digest and module_cache.has_modules_for(model.digest)):
            from tensorweft.compiler import pipeline  # noqa: F401
            from tensorweft.kernels.rendering import load_templates

            load_templates(lambda: not opening.done())
        return model, opening.result()
