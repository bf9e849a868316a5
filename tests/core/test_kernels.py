"""Kernels against NumPy at awkward sizes, beyond the samples that test_families.py runs."""

import functools

import numpy as np
import pytest
from platforms.targets import TARGETS

import tensorweft as tw
from tensorweft.compiler.lowering import windows
from tensorweft.compiler.module import RunKernels
from tensorweft.compiler.pipeline import compile_graph
from tensorweft.graph import build, composites
from tensorweft.graph.constant import constant
from tensorweft.graph.evaluate import evaluate
from tensorweft.graph.node import Graph, apply, parameter
from tensorweft.kernels.attention_row_blocks import RowBlock, rank_blocks
from tensorweft.kernels.gemm_tiles import Variant, list_tiles
from tensorweft.kernels.options import Options
from tensorweft.runtime.devices import default_device, gpu_of
from tensorweft.runtime.plan_cache import Compilation, PlanCache
from tensorweft.tensor.core import node_of


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape).astype(dtype)


def on_device(make, *arrays, **variants):
    options = Options(autotune=False, variants={family: str(variant) for family, variant in variants.items()})
    inputs = [parameter(array.shape, array.dtype) for array in arrays]
    step = RunKernels(Graph(inputs, [make(*inputs)]))
    return PlanCache(step, Compilation(default_device(), options)).run(arrays, {}, fetch=True)[0]


def assert_close(got, want):
    tolerance = 3e-3 if got.dtype == np.float16 else 1e-5
    assert got.shape == want.shape
    assert np.linalg.norm(got.astype(np.float64) - want) <= tolerance * np.linalg.norm(want.astype(np.float64))


def target():
    return gpu_of(default_device()).target


def test_tiles_that_split_their_depth_apply_the_epilogue_once():
    tiles = list_tiles(target())
    for tile in tiles[:: 1 if target().unrolls else 3]:
        dtype = np.float16 if tile.uses_subgroup_matrix else np.float32
        a, b, bias = (normal(*shape, dtype=dtype) for shape in ((2, 33, 512), (2, 512, 132), (132,)))
        with tw.profile() as profile:
            got = on_device(lambda a, b, c: apply("add", apply("matmul", a, b), c), a, b, bias, gemm=Variant(tile, 2))
        assert [event.name for event in profile.events if event.category == "kernel"] == [f"gemm {tile}", "map"]
        assert_close(got, a.astype(np.float64) @ b + bias)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.int8])
def test_transposed_factors(dtype):
    a, b = (3 * normal(44, 21)).astype(dtype), (3 * normal(50, 44)).astype(dtype)
    got = on_device(lambda a, b: apply("matmul", build.swap_last(a), build.swap_last(b)), a, b)
    assert_close(got, a.T @ b.T if a.dtype.kind == "i" else a.T.astype(np.float64) @ b.T)


def test_a_depth_beyond_what_software_drivers_loop_over():
    a, b = np.ones((9, 70_001), np.float32), np.ones((70_001, 9), np.float32)
    assert (np.asarray(tw.asarray(a) @ tw.asarray(b)) == 70_001).all()


@pytest.mark.parametrize(
    ("channels", "filters", "window", "stride", "dilation", "groups"),
    [
        (3, 10, 3, 2, 1, 1),
        (32, 16, 3, 1, 2, 1),
        (8, 24, 1, 2, 1, 1),
        (12, 18, 2, 1, 1, 3),
        (8, 16, 3, 1, 1, 8),
        (4, 4, 7, 2, 1, 4),
        (6, 6, 3, 1, 2, 6),
        (24, 12, 3, 2, 1, 3),
    ],
)
def test_convolution(channels, filters, window, stride, dilation, groups):
    x, w = normal(2, 13, 16, channels), normal(window, window, channels // groups, filters)
    geometry = {"strides": (stride, 1), "low": (1, 2), "high": (2, 0), "dilations": (1, dilation)}

    def convolve(x, w):
        return apply("conv", x, w, **geometry, input_dilations=(1, 1), groups=groups)

    assert_close(on_device(convolve, x, w), evaluate([convolve(constant(x), constant(w))])[0])


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3, 1001), (1,)),
        ((1000, 36), (0,)),
        ((5, 70, 3), (0, 2)),
        ((300_001,), (0,)),
        ((40_000, 4), (0,)),
        ((700, 24), (1,)),
    ],
)
def test_reductions(both_limits, shape, axes):
    x = normal(*shape) + 1
    assert_close(np.asarray(tw.sum(tw.asarray(x), axis=axes)), x.sum(axes, np.float64))
    np.testing.assert_array_equal(tw.max(tw.asarray(x), axis=axes), x.max(axes))


@pytest.mark.parametrize("length", [1, 5, 384, 4099, 20_000])
def test_softmax_and_layer_norm(both_limits, length):
    x = normal(7, length).astype(np.float64) * 3 + 50
    weights = np.exp(x - x.max(-1, keepdims=True))
    centred, single = x - x.mean(-1, keepdims=True), x.astype(np.float32)
    assert_close(on_device(lambda x: apply("softmax", x, log=False), single), weights / weights.sum(-1, keepdims=True))
    normalised = on_device(lambda x: apply("normalize", x, centre=True, epsilon=1e-5), single)
    np.testing.assert_allclose(normalised, centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5), atol=1e-4)


@pytest.mark.parametrize("zero_rows", ["none", "masked", "nan"])
def test_attention_with_masked_rows(zero_rows):
    q, k, v = (normal(*shape) for shape in ((2, 3, 37, 22), (2, 1, 75, 22), (2, 1, 75, 12)))
    bias = np.where(np.arange(75) < 2 * np.arange(37)[:, None], 0, -np.inf).astype(np.float32)

    def attend(q, k, v, bias):
        return composites.attention(q, k, v, 0.3, lambda scores: apply("add", scores, bias), zero_rows)

    got = on_device(attend, q, k, v, bias)
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(-1, -2) * 0.3 + bias)[:, :, 1:]
    assert_close(got[:, :, 1:], weights / weights.sum(-1, keepdims=True) @ v)
    np.testing.assert_array_equal(got[:, :, 0], np.nan if zero_rows == "none" else 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8])
def test_a_large_transpose(dtype):
    x = (normal(3, 736, 516) * 9).astype(np.int32).astype(dtype)
    np.testing.assert_array_equal(tw.permute_dims(tw.asarray(x), (0, 2, 1)), x.transpose(0, 2, 1))


def test_more_workgroups_than_one_dimension_holds():
    count = 65_536 * 128 + 3
    np.testing.assert_array_equal(tw.arange(count, dtype=tw.int32) + 1, np.arange(count) + 1)


def test_element_wise_operands_that_together_span_more_bindings_than_there_are(webgpu_limits):
    x = np.arange((65 << 20) + 3, dtype=np.int32).reshape(-1, 1)
    np.testing.assert_array_equal(tw.asarray(x) - tw.asarray(x[::-1]), x - x[::-1])


def test_tensors_that_span_bindings(webgpu_limits):
    x = np.arange(34 << 20, dtype=np.int32)
    doubled = tw.asarray(x) * 2
    np.testing.assert_array_equal(doubled, x * 2)
    np.testing.assert_array_equal(doubled[::-99_991], (x * 2)[::-99_991])


@pytest.mark.parametrize(("height", "width", "padding"), [(7, 10, 1), (6, 5, 0)])
def test_winograd_convolution(monkeypatch, height, width, padding):
    monkeypatch.setattr(windows, "winograd_wins", lambda *_: True)
    x, w = normal(3, height, width, 8), constant(normal(3, 3, 8, 12))
    geometry = {"strides": (1, 1), "low": (padding, 1), "high": (padding, 0), "dilations": (1, 1)}

    def convolve(x):
        return apply("conv", x, w, **geometry, input_dilations=(1, 1), groups=1)

    assert_close(on_device(convolve, x), evaluate([convolve(constant(x))])[0])


def test_only_heavy_eager_attention_gets_a_shader_for_its_length():
    def shader(length):
        inputs = [parameter((16, length, 64), np.dtype(np.float16)) for _ in "qkv"]
        graph = Graph(inputs, [composites.attention(*inputs, 0.125)])
        return compile_graph(graph, TARGETS["nvidia"], Options(bake_sizes=False), {}).launches[0].source

    assert shader(500) == shader(496)
    assert shader(4096) != shader(4092)


def blocks_to_try(*arrays):
    """The default, and each that keeps its sums in fragments."""
    example = composites.attention(*(parameter(x.shape, x.dtype) for x in arrays), 1.0)
    default, *others = rank_blocks(example, target())
    return [default, *(block for block in others if isinstance(block, RowBlock))]


@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min])
def test_long_float16_attention_follows_scores_that_jump_or_are_not_finite(fill):
    """In each block that keeps its sums in fragments, where the device has one, and in the default."""
    q, k, v = (
        normal(2, 70, 40, dtype=np.float16),
        normal(2, 150, 40, dtype=np.float16),
        normal(2, 150, 56, dtype=np.float16),
    )
    bias = np.zeros((70, 150), np.float32)
    bias[0], bias[1, :100], bias[2, 149], bias[3, 70], bias[4, 90] = fill, fill, 500, np.nan, np.inf
    bias[5:40] = np.arange(150) * np.linspace(-1, 1, 35)[:, None]

    def make(q, k, v, bias):
        return composites.attention(q, k, v, 0.2, lambda scores: apply("add", scores, bias))

    [want] = evaluate([make(*map(constant, (q, k, v, bias)))])
    for block in blocks_to_try(q, k, v):
        np.testing.assert_allclose(
            on_device(make, q, k, v, bias, attention=block), want, 3e-3, 3e-3, err_msg=str(block)
        )


def attention_in_float64(q, k, v, visible):
    scores = np.where(visible, q.astype(np.float64) @ k.astype(np.float64).mT * q.shape[-1] ** -0.5, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True, initial=-1e300))
    return weights @ v / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)


@pytest.mark.parametrize(("keys", "steepness"), [(96, 30), (150, 30), (150, -30), (97, 3000)])
def test_float16_attention_without_a_mask_follows_scores_that_keep_rising(keys, steepness):
    q, k, v = (normal(2, length, 24, dtype=np.float16) for length in (37, keys, keys))
    k = (k * np.linspace(0.01, abs(steepness), keys)[:: np.sign(steepness), None]).astype(np.float16)
    for block in blocks_to_try(q, k, v):
        got = on_device(lambda *inputs: composites.attention(*inputs, 24**-0.5), q, k, v, attention=block)
        np.testing.assert_allclose(got, attention_in_float64(q, k, v, True), 5e-3, 5e-3, err_msg=str(block))


def causal_attention(offset, *nodes):
    return node_of(tw.nn.attention(*map(tw.Tensor, nodes), causal=True, query_offset=offset))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("queries", "keys", "offset"), [(160, 160, 0), (70, 203, 133), (150, 90, -60), (90, 300, 31)])
def test_causal_attention_skips_only_keys_that_are_hidden(dtype, queries, keys, offset):
    q, k, v = (normal(3, length, 16, dtype=dtype) for length in (queries, keys, keys))
    want = attention_in_float64(q, k, v + 1, np.tri(queries, keys, offset, bool))
    for block in blocks_to_try(q, k, v):
        assert_close(on_device(functools.partial(causal_attention, offset), q, k, v + 1, attention=block), want)


@pytest.mark.parametrize("offset", [None, 0, 5])
def test_causal_attention_never_reads_the_values_far_past_the_mask(offset):
    q, k, v = (normal(2, 700, 16) for _ in "qkv")
    want = attention_in_float64(q, k, v, np.tri(700, 700, offset or 0, bool))
    v[:, 600:] = np.nan
    attend = tw.jit(lambda *inputs: tw.nn.attention(*inputs, causal=True, query_offset=offset))
    assert_close(np.asarray(attend(*map(tw.asarray, (q, k, v))))[:, :100], want[:, :100])


# The left factor, with `xp` as NumPy or tensorweft. Matrix units read eight float16 values at once where they can.
LEFT_FACTORS = {
    "stored": lambda xp, x: x,
    "padded with zeros": lambda xp, x: xp.pad(x[2:], ((1, 1), (0, 0))),
    "padded with ones": lambda xp, x: xp.pad(x, ((3, 0), (0, 0)), constant_values=1)[:-3],
    "padded along the depth": lambda xp, x: xp.pad(x, ((0, 0), (8, 0)))[:, :-8],
    "shifted by four": lambda xp, x: xp.pad(x, ((0, 0), (4, 0)))[:, :-4],
    "joined": lambda xp, x: xp.concat([x[:, 8:], x[:, :8]], axis=1),
    "computed": lambda xp, x: xp.maximum(x, -x[::-1]),
    "transposed": lambda xp, x: xp.reshape(x, x.shape[::-1]).T,
}


@pytest.mark.parametrize("left", LEFT_FACTORS)
@pytest.mark.parametrize("width", [48, 40, 36])
def test_float16_factors_on_units_however_they_lie(left, width):
    """The epilogue reads the left factor's memory too, four values at once."""
    x, w = normal(45, width, dtype=np.float16), normal(width, width, dtype=np.float16)

    def compute(xp, x, w):
        return LEFT_FACTORS[left](xp, x) @ w * x + w[0]

    def make(*nodes):
        return node_of(compute(tw, *map(tw.Tensor, nodes)))

    tiles = list_tiles(target())
    tile = next((tile for tile in tiles if tile.uses_subgroup_matrix), tiles[-1])
    assert_close(on_device(make, x, w, gemm=Variant(tile, 1)), compute(np, x.astype(float), w.astype(float)))
