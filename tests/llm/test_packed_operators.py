import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models.building import agree, ints, model, normal, single

import tensorweft as tw


def as_weights(built, feeds, *kept):
    """Turns all feeds but `kept` into initializers."""
    for value in [value for value in built.graph.input if value.name not in kept]:
        built.graph.input.remove(value)
        built.graph.initializer.append(onnx.numpy_helper.from_array(feeds[value.name], value.name))
    return built


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def packed_product(depth, columns, bits, block, zeros=None, groups=False, bias=False):
    blocks = -(-depth // block)
    points = {None: None, "packed": random_bytes(columns, -(-blocks * bits // 8)), "float": normal(columns, blocks) + 7}
    return single(
        "com.microsoft.MatMulNBits",
        normal(1, 1, depth),
        random_bytes(columns, blocks, block * bits // 8),
        normal(columns, blocks) / 2**bits,
        points[zeros],
        (np.arange(depth, dtype=np.int32) % blocks) if groups else None,
        normal(columns) if bias else None,
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
    )


@pytest.mark.parametrize(
    ("depth", "columns", "bits", "block", "options"),
    [
        (2100, 40, 4, 32, {}),
        (70, 7, 4, 16, {"zeros": "packed", "bias": True}),
        (300, 18, 4, 128, {"zeros": "float"}),
        (96, 12, 2, 16, {"zeros": "packed"}),
        (128, 33, 8, 64, {"zeros": "packed"}),
        (64, 8, 8, 32, {}),
        (64, 8, 4, 16, {"groups": True}),
    ],
)
def test_packed_products_of_few_rows_and_many(depth, columns, bits, block, options):
    built = as_weights(*packed_product(depth, columns, bits, block, **options), "x0")
    agree(built, {"x0": normal(1, 3, depth)}, {"x0": normal(2, 9, depth)}, tolerance=2e-4)


def test_packed_weights_may_be_inputs(webgpu_limits):
    agree(*packed_product(64, 8, 4, 32, zeros="packed"))


def test_packed_weights_stay_packed_and_all_plans_share_them():
    built, feeds = packed_product(1024, 512, 4, 32)
    before, session = tw.memory().bytes_in_use, tw.InferenceSession(as_weights(built, feeds, "x0"))
    for rows in (1, 12):
        session.run(None, {"x0": normal(1, rows, 1024)})
    assert tw.memory().bytes_in_use - before < 1.1 * (feeds["x1"].nbytes + feeds["x2"].nbytes)


def test_weights_that_do_not_fit_are_refused():
    built, feeds = packed_product(64, 8, 4, 32)
    with pytest.raises(tw.Error, match=r"MatMulNBits.*do not fit K=64"):
        tw.InferenceSession(built).run(None, feeds | {"x0": normal(1, 1, 32)})


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("with_zeros", [False, True])
def test_gather_from_packed_bytes(bits, with_zeros):
    weights = {"data": random_bytes(50, 48 * bits // 8), "scales": normal(50, 3)}
    weights |= {"zeros": random_bytes(50, -(-3 * bits // 8))} if with_zeros else {}
    node = f"com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>(data, at, scales{', zeros' * with_zeros})"
    agree(model(f"(int64[n] at) => (y) {{ y = {node} }}", **weights), {"at": ints(3, 49, -2, 0)})


@pytest.mark.parametrize(("dtype", "axis"), [(ml_dtypes.int4, 1), (ml_dtypes.uint4, 0)])
def test_gather_from_four_bit_types(dtype, axis):
    shape = (3, 40) if axis == 0 else (40, 3)
    data, zeros = ((random_bytes(*sizes) % 8).astype(dtype) for sizes in ((40, 40), shape))
    node = f"com.microsoft.GatherBlockQuantized<quantize_axis={axis}, block_size=16>(data, at, scales, zeros)"
    built = model(f"(int64[n] at) => (y) {{ y = {node} }}", data=data, scales=normal(*shape), zeros=zeros)
    agree(built, {"at": ints(39, 17, 0)})
