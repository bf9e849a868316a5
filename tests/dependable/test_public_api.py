"""Whatever public_api.txt lists must keep working in every later release.

After adding to the API, `python tests/dependable/test_public_api.py` writes the file anew.
"""

import dataclasses
import importlib
import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorweft as tw

PINNED = Path(__file__).with_name("public_api.txt")
NAMESPACES = ["", ".fft", ".generate", ".image", ".linalg", ".nn", ".onnx", ".optim", ".random", ".tfjs", ".web"]
NOT_MADE_DIRECTLY = {"Completion", "Device", "LanguageModel", "Model", "Request", "Tensor"}


def signature(function):
    """Without annotations, which may be reworded."""
    parameters = [one.replace(annotation=one.empty) for one in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def described(name, item):
    if inspect.isclass(item) and issubclass(item, Exception):
        yield f"{name}: {', '.join(base.__name__ for base in item.__bases__)}"
    elif inspect.isclass(item):
        yield name + ("" if item.__name__ in NOT_MADE_DIRECTLY else signature(item))
        fields = {field.name for field in dataclasses.fields(item)} if dataclasses.is_dataclass(item) else set()
        for member, value in sorted(vars(item).items()):
            is_operator = member.startswith("__") and item is tw.Tensor and inspect.isfunction(value)
            if member not in {*fields, "__init__"} and (is_operator or not member.startswith("_")):
                yield from described(f"{name}.{member}", value)
    else:
        yield name + (signature(item) if callable(item) else "")


def public_api():
    for namespace in NAMESPACES:
        module = importlib.import_module(f"tensorweft{namespace}")
        for name in dir(module):
            if not name.startswith("_") or name in module.__all__:
                yield from described(f"tw{namespace}.{name}", getattr(module, name))


def test_the_public_api_is_the_pinned_one():
    assert list(public_api()) == PINNED.read_text("utf-8").splitlines()


@pytest.mark.parametrize("namespace", NAMESPACES[1:])
def test_a_namespace_shows_only_what_it_exports(namespace):
    module = importlib.import_module(f"tensorweft{namespace}")
    assert getattr(tw, namespace[1:]) is module
    assert [name for name in dir(module) if not name.startswith("_")] == sorted(module.__all__)


def test_every_error_class_is_exported():
    classes = [item for item in vars(importlib.import_module("tensorweft.errors")).values() if inspect.isclass(item)]
    assert {item for item in classes if not hasattr(tw, item.__name__)} == {tw.linalg.LinAlgError}


def test_constructors_that_are_not_public_say_what_to_call():
    with pytest.raises(tw.Error, match=r"tw\.asarray"):
        tw.Tensor(np.ones(3))
    with pytest.raises(tw.Error, match=r"tw\.get_device"):
        tw.Device("cpu")


def test_importing_loads_no_heavy_library():
    code = "import sys, tensorweft; print(*{'asyncio', 'jinja2', 'onnx', 'wgpu', 'wgpudawn'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


@pytest.mark.parametrize("name", ["InferenceSession", "generate.load"])
def test_the_device_can_start_to_open_before_the_runtime_is_imported(name):
    code = (
        f"import sys, tensorweft as tw; tw.{name}; print(*{{'tensorweft.ops', 'tensorweft.tensor'}} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


@pytest.mark.parametrize(
    "code",
    [
        "from tensorweft import *; print(sum(arange(4)).tolist())",
        "import pickle, sys; x = pickle.load(sys.stdin.buffer); print(x.__array_namespace__().sum(x).tolist())",
        "import pickle, sys; x = pickle.load(sys.stdin.buffer); print((x[3] * 2).tolist())",
    ],
)
def test_any_name_may_be_the_first_that_a_process_uses(code):
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(tw.arange(4)), capture_output=True)
    assert done.stdout.strip() == b"6", done.stderr


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_api()), "utf-8")
