"""What the compiler fuses, folds and recognises, checked by its launches and against NumPy."""

import numpy as np
import pytest
from learning.plans import plan_for
from onnx_models.building import model

import tensorweft as tw
from tensorweft.compiler.pipeline import compile_graph
from tensorweft.gpu.target import Target
from tensorweft.graph.expressions import checker
from tensorweft.graph.node import Graph, parameter
from tensorweft.graph.sym import variable
from tensorweft.kernels.options import Options
from tensorweft.runtime import devices, tracing
from tensorweft.runtime.loaded_plan import LoadedPlan
from tensorweft.runtime.plan_cache import Compilation
from tensorweft.tensor.core import node_of

rng = np.random.default_rng(0)
W = {name: rng.standard_normal((32, 32), np.float32) / 6 for name in "qkvo"}
BIAS = rng.standard_normal(32, np.float32)


def layer_norm(xp, x):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred**2, axis=-1, keepdims=True) + 1e-5) * BIAS + BIAS


def encoder_layer(xp, x):
    def heads(name):
        return xp.permute_dims(xp.reshape(x @ W[name] + BIAS, (-1, 4, 8)), (1, 0, 2))

    scores = heads("q") @ xp.matrix_transpose(heads("k")) / 3.0
    weights = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    mixed = (weights / xp.sum(weights, axis=-1, keepdims=True)) @ heads("v")
    return layer_norm(xp, xp.tanh(xp.reshape(xp.permute_dims(mixed, (1, 0, 2)), (-1, 32)) @ W["o"] + BIAS) + x)


def compiled(function, shape, sizes=None, target=None, **options):
    with tracing.tracing(Compilation(tw.default_device(), Options())) as tracer:
        tracer.example_sizes.update(sizes or {})
        x = parameter(shape, tw.float32)
        graph = Graph([x], [node_of(function(tw.Tensor(x)))])
    gpu = devices.gpu_of(tw.default_device())
    return gpu, compile_graph(graph, target or gpu.target, Options(**options), sizes or {})


def families(plan):
    return [launch.name.split()[0] for launch in plan.launches]


def test_a_spelled_out_encoder_layer_is_four_launches_at_any_length():
    gpu, plan = compiled(lambda x: encoder_layer(tw, x), (variable("length"), 32), {"length": 20})
    assert families(plan) == ["gemm", "attention", "gemm", "layer_norm"]
    loaded = LoadedPlan(gpu, plan)
    for length in (20, 7, 61):
        x = rng.standard_normal((length, 32), np.float32)
        assert checker(plan.guards)({"length": length})
        np.testing.assert_allclose(loaded.run([x], {"length": length}, True)[0], encoder_layer(np, x), atol=1e-4)


def test_siblings_without_the_others_bias_or_scale_leave_nothing_for_their_readers_to_add():
    def project(x):
        """As Whisper does: the keys have no bias, and only the queries are scaled."""
        return (x @ W["q"] + BIAS) * 0.125, x @ W["k"], BIAS + x @ W["v"]

    gpu, plan = compiled(lambda x: tw.nn.attention(*project(x)), (20, 32))
    assert families(plan) == ["gemm", "attention"]
    assert [len(launch.bindings) for launch in plan.launches] == [5, 2]
    x = rng.standard_normal((20, 32), np.float32)
    q, k, v = project(x.astype(float))
    weights = np.exp(q @ k.T / 32**0.5)
    want = weights / weights.sum(axis=1, keepdims=True) @ v
    np.testing.assert_allclose(LoadedPlan(gpu, plan).run([x], {}, True)[0], want, atol=1e-5)


def test_half_precision_stores_factors_as_float16_and_stays_close():
    gpu, plan = compiled(lambda x: encoder_layer(tw, x), (20, 32), half_precision=True)
    assert {data.array().dtype for data in plan.constants if data.array().size >= 1024} == {tw.float16}
    x = rng.standard_normal((20, 32), np.float32)
    np.testing.assert_allclose(LoadedPlan(gpu, plan).run([x], {}, True)[0], encoder_layer(np, x), atol=2e-2)


def residual_blocks(x):
    """NCHW outside, as an ONNX model has it."""
    weights = np.random.default_rng(1).standard_normal((3, 3, 8, 8), np.float32) / 8
    scale = np.linspace(0.5, 2, 8, dtype=np.float32).reshape(8, 1, 1)
    for _ in range(3):
        y = tw.nn.conv(tw.permute_dims(x, (0, 2, 3, 1)), tw.asarray(weights), padding="same")
        x = tw.maximum(tw.permute_dims(y, (0, 3, 1, 2)) * scale + scale + x, 0.0)
    return x


def test_convolution_takes_batch_norm_residual_and_activation_without_a_transpose():
    gpu, plan = compiled(residual_blocks, (2, 8, 9, 9), target=Target(parallelism=1, compiler="naga"))
    assert families(plan) == ["gemm"] * 3
    assert sum(data.array().size == 8 for data in plan.constants) == 3  # the shifts; the scales went into the filters
    x = rng.standard_normal((2, 8, 9, 9), np.float32)
    got = LoadedPlan(gpu, plan).run([x], {}, True)[0]
    with devices.using(devices.open_device("cpu")):
        np.testing.assert_allclose(got, np.asarray(residual_blocks(tw.asarray(x))), atol=1e-4)


def test_temporaries_share_memory_by_liveness():
    def deep(x):
        for _ in range(20):
            x = tw.tanh(x @ W["q"])
        return x

    _, plan = compiled(deep, (64, 32))
    assert [slot.kind for slot in plan.slots].count("temporary") == 2


def test_folding_leaves_packed_weights_packed():
    packed = rng.integers(-128, 128, (64, 32), np.int8)
    gpu, plan = compiled(lambda x: x @ (tw.astype(tw.asarray(packed), tw.float32) * 0.5).T, (16, 32))
    assert [(data.array().dtype, data.array().shape) for data in plan.constants] == [(tw.int8, (32, 64))]
    x = rng.standard_normal((16, 32), np.float32)
    np.testing.assert_allclose(LoadedPlan(gpu, plan).run([x], {}, True)[0], x @ packed.T * 0.5, atol=1e-3)


def test_a_sum_of_more_tensors_than_can_be_bound(webgpu_limits):
    arrays = [rng.standard_normal(50, np.float32) for _ in range(30)]
    np.testing.assert_allclose(sum(map(tw.asarray, arrays)), sum(arrays), atol=1e-5)


def _tangled_sums(arrays, seed):
    """Each sum adds a new array or an earlier sum, so that kernels share much of what they compute."""
    random, sums, unread = np.random.default_rng(seed), list(arrays[:1]), list(arrays[1:])
    while unread:
        sums.append(sums[-1] + (unread.pop() if random.random() < 0.5 else sums[random.integers(len(sums))]))
    return [sums[-1], *(sums[at] * 2 for at in random.integers(len(sums), size=2))]


def test_sums_that_share_their_terms_stay_within_the_bindings(webgpu_limits):
    for seed in range(200):
        plan = plan_for(lambda *tensors, seed=seed: _tangled_sums(tensors, seed), *[(50,)] * 14)
        assert max(len(launch.bindings) for launch in plan.launches) <= 8
    arrays = [rng.integers(-9, 9, 50).astype(np.float32) for _ in range(14)]
    for seed in range(3):
        got = tw.jit(lambda *tensors, seed=seed: _tangled_sums(tensors, seed))(*map(tw.asarray, arrays))
        np.testing.assert_array_equal(np.stack(got), _tangled_sums(arrays, seed))


@pytest.mark.parametrize("groups", [1, 4, 16])
def test_group_norm_of_a_channels_last_image_stays_channels_last(groups):
    def normalised(xp, x):
        flat = xp.reshape(xp.permute_dims(x, (0, 3, 1, 2)), (2, groups, -1))
        centred = flat - xp.mean(flat, axis=-1, keepdims=True)
        unit = centred / xp.sqrt(xp.mean(centred**2, axis=-1, keepdims=True) + 1e-5) * 2.0
        return xp.permute_dims(xp.reshape(unit, (2, 16, 45, 48)), (0, 2, 3, 1))

    gpu, plan = compiled(lambda x: normalised(tw, x), (2, 45, 48, 16))
    assert set(families(plan)) == {"image_norm"}
    assert all(slot.sizes[0] < 2 * 45 * 48 for slot in plan.slots if slot.kind == "temporary")  # no copy of the image
    x = rng.standard_normal((2, 45, 48, 16), np.float32) + 3
    np.testing.assert_allclose(LoadedPlan(gpu, plan).run([x], {}, True)[0], normalised(np, x), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_recognised_attention_keeps_a_wholly_masked_row_uniform(dtype):
    x = rng.standard_normal((9, 16)).astype(dtype)
    mask = np.tri(9, k=-1, dtype=bool)

    def masked(x):
        return tw.nn.softmax(tw.where(tw.asarray(mask), x @ x.T, float(np.finfo(dtype).min))) @ x

    with tw.profile() as profile:
        got = np.asarray(tw.jit(masked)(tw.asarray(x)))
    assert "attention" in [event.name for event in profile.events]
    np.testing.assert_allclose(got[:2], [x.astype(float).mean(0), x[0]], atol=2e-3)


def test_decomposed_attention_after_a_fused_one():
    def attended(attention, x, wide):
        mixed = attention(x, x, x) @ wide
        return attention(mixed, (wide.T @ mixed[:, :8].T).T, mixed)

    def plain(q, k, v):
        weights = np.exp(q @ k.T / np.sqrt(q.shape[-1]))
        return weights / weights.sum(-1, keepdims=True) @ v

    x, wide = rng.standard_normal((9, 8), np.float32), rng.standard_normal((8, 600), np.float32) / 8
    got = attended(tw.nn.attention, tw.asarray(x), tw.asarray(wide))
    np.testing.assert_allclose(got, attended(plain, x, wide), atol=1e-4)


@pytest.mark.parametrize("softmax_shape", [(6, 9, 9), (2, 3, 9, 9)])
@pytest.mark.parametrize("keys", [1, 6])
def test_attention_is_recognised_where_heads_join_and_leave_the_batch(softmax_shape, keys):
    mask, k = rng.standard_normal((2, 1, 9, 9), np.float32), rng.standard_normal((keys, 8, 9), np.float32)

    def attend(xp, x):
        scores = xp.reshape(xp.reshape(x @ k * 0.5, (2, 3, 9, 9)) + mask, softmax_shape)
        weights = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
        return xp.reshape(weights / xp.sum(weights, axis=-1, keepdims=True), (6, 9, 9)) @ x

    gpu, plan = compiled(lambda x: attend(tw, x), (6, 9, 8))
    assert families(plan) == ["attention"]
    x = rng.standard_normal((6, 9, 8), np.float32)
    np.testing.assert_allclose(LoadedPlan(gpu, plan).run([x], {}, True)[0], attend(np, x), atol=1e-4)


def test_a_small_network_of_constants_is_folded_though_its_middle_is_wide():
    table, wide = rng.standard_normal((50, 2), np.float32), rng.standard_normal((2, 256), np.float32)

    def biased(xp, x):
        return x + xp.tanh(xp.asarray(table) @ wide) @ wide.T

    gpu, plan = compiled(lambda x: biased(tw, x), (50, 2))
    assert families(plan) == ["map"]
    np.testing.assert_allclose(LoadedPlan(gpu, plan).run([table], {}, True)[0], biased(np, table), atol=1e-3)


def test_half_precision_keeps_the_range_of_integers_that_are_scaled_later():
    built = model(
        """(int32[9, 8] sums, float[8, 9] other, float scale) => (y, z) {
            products = MatMul(sums, integers)
            floats = Cast<to = 1>(products)
            scaled = Mul(floats, scale)
            y = MatMul(scaled, other)
            z = Neg(floats)
        }""",
        integers=np.eye(8, dtype=np.int32),
    )
    feeds = {"sums": np.full((9, 8), 1 << 20, np.int32), "other": np.ones((8, 9), np.float32)}
    y, _ = tw.InferenceSession(built, precision="float16").run(None, feeds | {"scale": np.array(2.0**-20, np.float32)})
    assert (y == 8).all()
