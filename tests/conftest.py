import gc
import os

import pytest

# Without an adapter the tests fail; they never fall back to NumPy unasked.
os.environ.setdefault("TENSORWEFT_DEVICE", "webgpu")
os.environ.setdefault("TENSORWEFT_AUTOTUNE", "0")

import tensorweft as tw
from tensorweft.runtime import devices, eager


@pytest.fixture(autouse=True)
def no_device_memory_leaks():
    before = tw.memory().bytes_in_use
    yield
    if tw.memory().bytes_in_use > before:
        eager._programs.clear()  # a bounded cache, whose plans hold their constants
        gc.collect()
    assert tw.memory().bytes_in_use <= before, "the test left device memory in use"


@pytest.fixture
def webgpu_limits():
    """Runs the test as under TENSORWEFT_LIMITS=webgpu."""
    with devices.using(devices.open_device(os.environ["TENSORWEFT_DEVICE"], "webgpu")):
        yield


@pytest.fixture(params=["adapter limits", "webgpu limits"])
def both_limits(request):
    if request.param == "webgpu limits":
        request.getfixturevalue("webgpu_limits")
