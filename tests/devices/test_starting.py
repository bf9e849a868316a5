"""What new processes load, check and print, with the real drivers."""

import json
import os
import subprocess
import sys
import textwrap

import _cffi_backend
import numpy as np
import onnx.parser
import pytest

import tensorweft as tw
from tensorweft.gpu import remembered
from tensorweft.gpu.dawn_output import holding_back_warnings
from tensorweft.gpu.transfer import Transfers
from tensorweft.gpu.wgpu_header import compile_header
from tensorweft.runtime import devices

SUM = """
import json, sys, numpy as np, tensorweft as tw
x = np.arange(8192, dtype=np.float32).reshape(8, 1024) % 7
assert (np.asarray(tw.sum(tw.asarray(x), axis=1)) == x.sum(1)).all()
watched = {"wgpu", "wgpudawn", "pycparser", "tensorweft.gpu.self_check", "tensorweft.gpu.calibration"}
print(json.dumps([tw.default_device().name, sorted(watched & set(sys.modules))]))
"""


def python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_second_process_loads_one_driver_and_checks_nothing(cache):
    first, second = python(SUM), python(SUM)
    (name, loaded), (same_name, loaded_later) = json.loads(first.stdout), json.loads(second.stdout)
    assert "tensorweft.gpu.self_check" in loaded
    assert same_name == name and loaded_later == ["wgpudawn" if "through dawn" in name else "wgpu"]
    assert not any(line.startswith("Warning:") for line in (first.stderr + second.stderr).splitlines())


@pytest.mark.parametrize("before", ["", "gc.disable()", "gc.freeze()"])
def test_opening_a_device_leaves_the_collector_as_it_was(before):
    done = python(f"""
        import gc, weakref, numpy, tensorweft as tw
        from tensorweft.models.startup import opening_device
        {before}
        class Cycle: pass
        cycle = Cycle()
        cycle.itself, alive, was_enabled, frozen = cycle, weakref.ref(cycle), gc.isenabled(), gc.get_freeze_count()
        with opening_device() as device:
            del cycle
        gc.collect()
        print(alive(), gc.isenabled() == was_enabled, abs(gc.get_freeze_count() - frozen) < 1000)
    """)
    assert done.stdout.split() == ["None", "True", "True"]


def test_a_broken_dawn_leaves_wgpu_and_one_warning(cache, tmp_path):
    (tmp_path / "wgpudawn.py").write_text("raise OSError('a library is missing')")
    done = python(f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + SUM, TENSORWEFT_DRIVER="")
    assert "through wgpu" in done.stdout
    assert done.stderr.count("Dawn did not start (OSError: a library is missing), so wgpu is used") == 1


def test_the_driver_that_misreports_its_subgroup_size_is_caught(cache):
    if "Mesa 26" not in devices.usable_adapters()[0].driver_version or devices.usable_adapters()[0].kind != "software":
        pytest.skip("it takes lavapipe 26 to misreport the size")
    assert python(SUM, LP_NATIVE_VECTOR_WIDTH="256").stderr == ""
    assert python(SUM, LP_NATIVE_VECTOR_WIDTH="1024").stderr.count("self-check of subgroups failed") == 1


def test_programs_for_wgpu_work_whichever_driver_is_the_default():
    python(
        """
        import numpy as np, tensorweft as tw
        earlier, double = tw.arange(8, dtype=tw.float32) + 1, tw.jit(lambda x: 2 * x)
        tw.eval(earlier, double(earlier))
        default = tw.default_device()

        # Only wgpu's compiler takes these operators without parentheses.
        mixed = tw.custom_kernel("return select(0.0, x(index), index > 1u && index < 4u || index == 7u);", ["x"])
        assert mixed(earlier).tolist() == [0, 0, 3, 4, 0, 0, 0, 8]

        import wgpu
        features = wgpu.gpu.request_adapter_sync(power_preference="high-performance").features
        assert default.supports(tw.float64) == ({"shader-f64", "shader-int64"} <= features)
        if default.supports(tw.float64):
            tiny = tw.asarray(np.full(8, 1e-12))
            np.testing.assert_array_equal(tw.astype(earlier, tw.float64) + tiny, np.arange(1, 9) + 1e-12)

        name, device = default.name, default.wgpu_device
        assert isinstance(device, wgpu.GPUDevice) and tw.get_device(device) is default
        usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
        buffer = device.create_buffer_with_data(data=np.ones(8, np.float32), usage=usage)
        result = tw.to_wgpu(double(tw.from_wgpu(buffer, (8,), tw.float32)) + earlier)
        assert isinstance(result, wgpu.GPUBuffer)
        assert np.frombuffer(device.queue.read_buffer(result), np.float32)[:8].tolist() == list(range(3, 11))
        """,
        TENSORWEFT_DRIVER="",
    )


def test_float64_that_folds_away_needs_no_second_driver():
    python("""
        import numpy as np, tensorweft as tw
        from tensorweft.runtime.devices import gpu_of
        scaled = tw.jit(lambda x: x * tw.astype(tw.sqrt(tw.asarray(np.arange(8.0))), tw.float32))
        np.testing.assert_allclose(scaled(tw.ones(8)), np.sqrt(np.arange(8.0)), rtol=1e-6)
        assert gpu_of(tw.default_device()).under_other_driver is None
    """)


def test_a_tensor_that_came_from_float64_is_not_read_back_at_every_use(monkeypatch):
    values = np.linspace(0, 1, 64)
    if not tw.default_device().supports(tw.float64):
        pytest.skip("the adapter has no float64")
    tw.eval(narrowed := tw.astype(tw.asarray(values) * 3, tw.float32))
    tw.eval(narrowed + 1)
    with monkeypatch.context() as patch:
        patch.setattr(Transfers, "start_download", None)
        tw.eval(doubled := narrowed * 2)
    np.testing.assert_allclose(doubled, values * 6, rtol=1e-6)


@pytest.mark.long
def test_a_cached_float64_model_suits_the_drivers_that_load_it(cache, tmp_path):
    text = '<ir_version: 10, opset_import: ["": 21]> g (double[n] x) => (double[n] y) { y = Mul(x, x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    code = f"""
        import numpy as np, tensorweft as tw
        x = 1 + np.arange(9) * 1e-10
        [y] = tw.InferenceSession({str(tmp_path / "model.onnx")!r}).run(None, {{"x": x}})
        np.testing.assert_allclose(y, x * x, rtol=1e-15 if tw.default_device().supports(tw.float64) else 1e-6)
    """
    for driver in ("", "", devices.usable_adapters()[0].driver, ""):
        python(code, TENSORWEFT_DRIVER=driver)


@pytest.mark.parametrize("damage", [b"", b"\xff\x00", b"\n{}", "one byte"])
def test_a_damaged_entry_counts_as_missing(cache, damage):
    remembered.remember("topic", "key", {"cores": 12})
    assert (remembered.recall("topic", "key"), remembered.recall("topic", "other key")) == ({"cores": 12}, None)
    [path] = cache.rglob("topic-*")
    path.write_bytes(path.read_bytes().replace(b": 12", b": 13") if damage == "one byte" else damage)
    assert remembered.recall("topic", "key") is None


@pytest.mark.parametrize("setting", ["off", "unwritable"])
def test_without_a_cache_nothing_is_remembered(tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "unwritable").write_text("a file where the folder should be")
    monkeypatch.setenv("TENSORWEFT_CACHE", setting)
    remembered.remember("topic", "key", 1)
    assert remembered.recall("topic", "key") is None
    assert os.listdir() == ["unwritable"]


def test_dawns_warnings_are_held_back_and_other_output_is_not(capfd):
    with holding_back_warnings(held := []):
        os.write(2, b"before\nWarning: too old.\n - While initializing\n    at Initialize (file.cpp:1)\n\nafter\n")
    os.write(2, b"later\n")
    assert (held, capfd.readouterr().err) == (["too old."], "before\nafter\nlater\n")


def test_a_compiled_header_has_the_layouts_of_c():
    header = "typedef struct Pair { char a; double b; } Pair; static const unsigned FLAG = 4;"
    ffi = _cffi_backend.FFI("header", **compile_header(header))
    assert (ffi.sizeof("Pair[3]"), ffi.offsetof("Pair", "b"), ffi.integer_const("FLAG")) == (48, 8, 4)
