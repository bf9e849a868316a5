"""Chromium's shader compiler is stricter than wgpu's, so everything that the kernels can write must pass both."""

import contextlib
import inspect

import numpy as np
import pytest
from web.chromium import assert_close

import tensorweft as tw
from tensorweft.compiler.options import Options
from tensorweft.gpu.target import Target
from tensorweft.kernels.families import FAMILIES
from tensorweft.runtime.devices import open_device, using
from tensorweft.web import exporting, sources
from tensorweft.web.planning import Browser, Compiled, plan_for

pytestmark = pytest.mark.browser
_random = np.random.default_rng(0)
FEEDS = {
    "x": _random.standard_normal((2, 2, 40, 16), np.float32),
    "long": _random.permutation(9000).astype(np.float32) / 9000,
    "at": _random.integers(0, 40, 40),
}
_neighbours = tw.custom_kernel("return x(index) + x(index + 1u);", ["x"])


def every_family(x, long, at, neighbours=_neighbours):
    rows, filters = x[0, 0], tw.reshape(long[: 9 * 16 * 8], (3, 3, 16, 8))
    return {
        "attention": tw.nn.attention(x, x, x),
        "matmul": rows @ rows.T,
        "convolution": tw.nn.conv(x, filters, padding=1),
        "softmax": tw.nn.softmax(x),
        "norm": tw.nn.layer_norm(x),
        "row_sum": tw.sum(long),
        "column_max": tw.max(rows, axis=0),
        "argmax": tw.argmax(long),
        "scan": tw.cumulative_sum(long),
        "sort": tw.argsort(long),
        "scatter": tw.segment_sum(rows, at, 40),
        "gather": tw.take(rows, at, axis=0),
        "concat": tw.concat([rows + n for n in range(12)]),
        "fft": tw.abs(tw.fft.rfft(rows)),
        "custom": neighbours(long),
    }


@pytest.mark.parametrize("subgroups", [False, True])
def test_every_kernel_family_runs_in_chromium_and_on_wgpu(site, monkeypatch, subgroups):
    used = set()
    for op, emit in FAMILIES.items():
        monkeypatch.setitem(FAMILIES, op, lambda task, emit=emit: used.add(emit) or emit(task))
    monkeypatch.setattr(exporting, "TARGET", Target(subgroups=subgroups))
    tw.web.export(every_family, site.folder, inputs=FEEDS, axes={name: [None] * x.ndim for name, x in FEEDS.items()})
    monkeypatch.undo()
    assert used == set(FAMILIES.values())
    site.page.evaluate(
        """async (requiredFeatures) => {
            const device = await (await navigator.gpu.requestAdapter()).requestDevice({ requiredFeatures });
            window.model = await (await import("./model.js")).load({ device });
        }""",
        ["subgroups"] * subgroups,
    )
    in_chromium = site.run(FEEDS)
    with using(open_device("webgpu", "" if subgroups else "webgpu")):
        on_wgpu = {name: np.asarray(x) for name, x in tw.jit(every_family)(*FEEDS.values()).items()}
    with using(open_device("cpu")):
        in_numpy = every_family(*map(tw.asarray, FEEDS.values()), neighbours=lambda x: x + np.append(x[1:], 0))
        for name, expected in in_numpy.items():
            assert_close(in_chromium[name], expected)
            assert_close(on_wgpu[name], expected)


def elementwise_shaders(dtype):
    """The shader of each public function that takes one or two tensors of `dtype` and keeps their shape."""
    for name in tw.__all__:
        function = getattr(tw, name)
        names = list(inspect.signature(function).parameters) if inspect.isfunction(function) else []
        if names not in (["x"], ["x1", "x2"]):
            continue
        source = sources.from_function(function, dict.fromkeys(names, np.ones(5, dtype)), {})
        with using(Browser()), contextlib.suppress(tw.Error):
            found = plan_for(source, source.example, Options(every_size=True), Target())
            if isinstance(found, Compiled):
                yield from ((name, launch.source) for launch in found.plan.launches)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int32", "uint32", "int64", "uint64", "float16", "float32", "complex64"]
)
def test_the_maths_library_passes_chromiums_compiler(site, dtype):
    shaders = list(elementwise_shaders(dtype))
    assert len(shaders) >= 8
    script = """async (shaders) => {
        const device = await (await navigator.gpu.requestAdapter()).requestDevice(), faults = [];
        for (const [name, code] of shaders) {
            const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
            faults.push(...messages.map(({ message }) => `${name}: ${message}`));
        }
        return faults;
    }"""
    assert site.page.evaluate(script, [list(pair) for pair in shaders]) == []
