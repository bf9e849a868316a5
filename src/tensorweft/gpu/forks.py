"""A driver's threads and locks do not survive `fork`: a child that called it would hang."""

from __future__ import annotations

import os

from tensorweft.errors import DeviceError

_driver_started = False
driver_is_inherited = False


def check_process() -> None:
    if driver_is_inherited:
        raise DeviceError("a GPU cannot be used after fork; start workers with multiprocessing's 'spawn' method")


def before_driver_starts() -> None:
    global _driver_started
    check_process()
    _driver_started = True


def _in_child() -> None:
    global driver_is_inherited
    driver_is_inherited = _driver_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
