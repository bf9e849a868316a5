"""Has Vulkan load the GPU maker's driver while Python imports a WebGPU package. Each takes up to 0.1 s."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_INSTANCE_CREATE_INFO, _ITS_WORDS = 1, 8  # the structure's type, which is its first field, and its size


def _create_instance() -> None:
    """It is never destroyed, or Vulkan would unload the driver. WebGPU meets any fault again, and reports it."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return
    settings, instance = (ctypes.c_uint64 * _ITS_WORDS)(_INSTANCE_CREATE_INFO), ctypes.c_void_p()
    if vulkan.vkCreateInstance(settings, None, ctypes.byref(instance)) == 0:
        vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(ctypes.c_uint32()), None)


@contextmanager
def preloading_vulkan() -> Iterator[None]:
    """On another thread, while the block runs. Only on Linux."""
    if sys.platform != "linux":
        yield
        return
    (thread := threading.Thread(target=_create_instance, name="tensorweft-vulkan")).start()
    try:
        yield
    finally:
        thread.join()
