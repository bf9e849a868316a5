"""Each vendor gets kernels of its own. `test_matrix_units.py` runs those that need matrix units."""

import dataclasses
import re

import numpy as np
import pytest
from platforms.targets import TARGETS

import tensorweft as tw
from tensorweft.compiler.pipeline import compile_graph
from tensorweft.graph import composites
from tensorweft.graph.node import Graph, apply, parameter
from tensorweft.kernels import panel_tiles
from tensorweft.kernels.families import FAMILIES
from tensorweft.kernels.gemm_tiles import Problem, list_tiles, ranked_variants
from tensorweft.kernels.options import Options
from tensorweft.runtime.devices import gpu_of
from tensorweft.runtime.verification import verify_family


def launches_of(make, shapes, dtype, target):
    inputs = [parameter(shape, np.dtype(dtype)) for shape in shapes]
    return compile_graph(Graph(inputs, [make(*inputs)]), target, Options(), {}).launches


def product(dtype, target):
    return launches_of(lambda a, b: apply("matmul", a, b), [(1024, 1024)] * 2, dtype, target)[0]


def attention(dtype, target, width=64):
    return launches_of(lambda *qkv: composites.attention(*qkv, 0.1), [(8, 512, width)] * 3, dtype, target)[0]


@pytest.mark.parametrize("vendor", TARGETS)
def test_matrix_units_take_what_they_can_sum_in_float32_without_rounding_it(vendor):
    target = TARGETS[vendor]
    for kernel in (product, attention):
        assert "subgroup_matrix_result<f32" in kernel(np.float16, target).source
        assert ("subgroup_matrix" in kernel(np.float32, target).source) == (vendor == "apple")
    assert "f16" not in product(np.float32, target).source
    assert "subgroup_matrix" not in product(np.int32, target).source


@pytest.mark.parametrize("vendor", TARGETS)
def test_a_prompt_meets_packed_weights_on_matrix_units(vendor):
    problem = panel_tiles.Problem(rows=512, columns=4096, depth=4096, bits=6, half=True)
    assert panel_tiles.rank_tiles(problem, TARGETS[vendor])[0].uses_subgroup_matrix


def test_workgroups_on_matrix_units_are_whole_subgroups_of_the_largest_size():
    target = dataclasses.replace(TARGETS["amd"], max_subgroup_size=256)
    assert {tile.parts * 32 for tile in list_tiles(target) if tile.uses_subgroup_matrix} == {256}
    assert "@workgroup_size(256)" in attention(np.float16, target).source


@pytest.mark.parametrize("vendor", TARGETS)
def test_kernels_declare_no_more_workgroup_memory_than_there_is(vendor):
    """wgpu would accept more without a word."""
    target = dataclasses.replace(TARGETS[vendor], workgroup_bytes=16 << 10)
    sizes = {"f32": 4, "vec2<u32>": 8, "vec4<f32>": 16, "vec4<u32>": 16}
    for dtype in (np.float32, np.float16):
        for launch in [product(dtype, target), *(attention(dtype, target, width) for width in (24, 64, 80))]:
            arrays = re.findall(r"var<workgroup> \w+: array<(.+), (\d+)>", launch.source)
            assert 0 < sum(sizes[element] * int(count) for element, count in arrays) <= target.workgroup_bytes


@pytest.mark.parametrize("vendor", TARGETS)
def test_more_cores_get_more_workgroups(vendor):
    def workgroups(cores):
        target = dataclasses.replace(TARGETS[vendor], cores=cores, parallelism=512 * cores)
        tile, splits = ranked_variants(Problem(1, 256, 256, 2048, half=False), target)[0]
        return splits * 256 * 256 // (tile.rows * tile.columns)

    assert workgroups(4) < 64 <= workgroups(64)


def test_intel_keeps_a_threads_sums_within_its_few_registers():
    plain = [tile for tile in list_tiles(TARGETS["intel"]) if not tile.uses_subgroup_matrix]
    assert max(tile.part_rows * tile.part_columns for tile in plain) == 32


@pytest.mark.parametrize(
    ("name", "variant"), [("gemm", "64x64x16/4x4 split 1"), ("attention", "8x32x1"), ("attention", "4x32x1")]
)
def test_variants_that_nvidia_lacks_agree_with_numpy(monkeypatch, name, variant):
    gpu = gpu_of(tw.default_device())
    monkeypatch.setattr(gpu, "target", dataclasses.replace(gpu.target, vendor="amd", matrix_unit=None))

    def only_it(example, target):
        return [other for other in FAMILIES[name].variants(example, target) if str(other) == variant]

    family = dataclasses.replace(FAMILIES[name], samples=FAMILIES[name].samples[:1], variants=only_it)
    verdicts = {verdict.variant: verdict for verdict in verify_family(gpu, family)}
    assert verdicts[variant].passed


def test_fxc_gets_long_functions_in_shaders_of_their_own():
    def layer(x, w):
        return apply("cos", apply("sin", apply("tanh", apply("matmul", x, w))))

    fast, slow = (dataclasses.replace(TARGETS["intel"], slow_shader_compiler=is_slow) for is_slow in (False, True))
    assert len(launches_of(layer, [(1024, 1024)] * 2, np.float32, fast)) == 1
    launches = launches_of(layer, [(1024, 1024)] * 2, np.float32, slow)
    called = [set(re.findall(r"= (tanh|sin|cos)_f32\(v", launch.source)) for launch in launches]
    assert called == [{"tanh"}, {"sin"}, {"cos"}]


def test_fxc_cannot_count_the_turns_of_any_loop():
    target = dataclasses.replace(TARGETS["intel"], slow_shader_compiler=True, matrix_unit=None)
    for launch in (product(np.float32, target), attention(np.float32, target)):
        starts = re.findall(r"for \(var \w+ = (\w+)", launch.source)
        assert len(starts) >= 3
        assert set(starts) == {"unknown_zero"}
