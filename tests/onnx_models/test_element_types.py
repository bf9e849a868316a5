import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models.building import agree, assert_same, ints, model, normal, single

import tensorweft as tw

FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]


def element(name):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, name)))


@pytest.mark.parametrize("name", FLOATS)
def test_casts_round_on_the_device_at_every_tie(name):
    dtype, info = getattr(ml_dtypes, name), ml_dtypes.finfo(name)
    values = np.arange(2 ** (info.bits - 1), dtype=f"u{np.dtype(dtype).itemsize}").view(dtype).astype(np.float32)
    values = values[(values > 1e-30) & (values < 1e30)]
    ties = (values[1:] + values[:-1]) / 2
    x = np.concatenate([values, ties, -np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    built = model(f"(float[n] x) => (y) {{ narrow = Cast<to={element(name)}>(x)  y = Cast<to=1>(narrow) }}")
    assert_same(tw.InferenceSession(built).run(None, {"x": x}), [x.astype(dtype).astype(np.float32)], 0)


@pytest.mark.parametrize("name", ["int4", "uint4"])
def test_floats_out_of_range_keep_their_low_bits(name):
    built = model(f"(float[n] x) => (y) {{ narrow = Cast<to={element(name)}>(x)  y = Cast<to=6>(narrow) }}")
    agree(built, {"x": np.arange(-40, 40, dtype=np.float32)}, tolerance=0)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float4_e2m1fn", "int4", "uint4", "int2"])
def test_narrow_weights_stay_narrow_on_the_device(name):
    dtype = getattr(ml_dtypes, name)
    table = np.random.default_rng(0).integers(0 if name[0] == "u" else -2, 2, (1001, 65)).astype(dtype)
    built = model("(int64[n] i) => (y) { wide = Cast<to=1>(table)  y = Gather(wide, i) }", table=table)
    session, before = tw.InferenceSession(built), tw.memory().bytes_in_use
    assert_same(session.run(None, {"i": ints(0, 7, 1000)}), [table[[0, 7, 1000]].astype(np.float32)], 0)
    bits = (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(dtype).bits
    assert tw.memory().bytes_in_use - before < 1.5 * table.size * bits / 8 + 8192


def test_strings_move_compare_and_convert():
    text = """(string[n] x, int64[m] i) => (picked, same, numbers, spelled) {
        known = Constant<value_strings=["7"]>()  joined = Concat<axis=0>(x, known)  picked = Gather(joined, i)
        same = Equal(picked, known)  numbers = Cast<to=1>(picked)  spelled = Cast<to=8>(i) }"""
    feeds = [{"x": np.array(words, object), "i": ints(2, 0, 1)} for words in (["1.5", "7"], ["-2", "1e3", "8"])]
    agree(model(text), *feeds)


def test_quantising_rounds_as_a_true_division_does():
    scale = np.float32(0.0371)
    halves = ((np.arange(-128, 128) + 0.5) * scale).astype(np.float32)
    x = np.concatenate(
        [halves, np.nextafter(halves, np.inf), np.nextafter(halves, -np.inf), [np.inf, -np.inf]], dtype=np.float32
    )
    built, feed = single("QuantizeLinear", x, scale, np.int8(0))
    assert_same(tw.InferenceSession(built).run(None, feed), [np.clip(np.rint(x / scale), -128, 127).astype(np.int8)])


def test_integer_sums_are_exact_beyond_float32():
    rng = np.random.default_rng(0)
    a, b = rng.integers(200, 256, (3, 2001), np.uint8), rng.integers(100, 128, (2001, 5), np.int8)
    built, feed = single("MatMulInteger", a, b, np.uint8(3), ints(-128, -5, 0, 1, 2, dtype=np.int8))
    want = (a.astype(np.int32) - 3) @ (b.astype(np.int32) - feed["x3"])
    assert_same(tw.InferenceSession(built).run(None, feed), [want])


def test_dynamic_quantisation():
    samples = [normal(5, 7), abs(normal(5, 7)), -abs(normal(5, 7)), np.zeros((5, 7), np.float32)]
    agree(single("DynamicQuantizeLinear", samples[0], outputs=3)[0], *({"x0": x} for x in samples), tolerance=0)
