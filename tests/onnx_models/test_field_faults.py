"""Kinds of fault that are reported against GPU runtimes, each under the adapter's limits and WebGPU's own."""

import numpy as np
import pytest
from onnx_models.building import agree, assert_same, ints, model, normal, single

import tensorweft as tw

pytestmark = pytest.mark.usefixtures("both_limits")


def test_more_inputs_than_bindings():
    agree(*single("Sum", *(normal(3) + at for at in range(40))))


def test_more_workgroups_than_one_dimension_holds():
    agree(*single("Softmax", normal(70_000, 3)))


@pytest.mark.long
def test_a_weight_larger_than_one_binding():
    w, x = normal(1024, 1) + normal(1, 33_000), normal(1, 1024)
    agree(model("(float[n, 1024] x) => (y) { y = MatMul(x, w) }", w=w), {"x": x}, tolerance=1e-3)


def test_empty_tensors_between_full_ones():
    text = "(float[n, 4] x) => (y, z) { y = MatMul(x, w)  t = Transpose(x)  z = MatMul(t, x) }"
    agree(model(text, w=normal(4, 3)), *({"x": normal(n, 4)} for n in (0, 3, 0)))


def test_int64_keeps_all_its_bits():
    text = (
        "(int64[n] a, int64[n] b) => (q, r, m, s) { q = Div(a, b)  r = Mod(a, b)  m = Max(a, b)  s = CumSum(a, axis) }"
    )
    agree(model(text, axis=np.int64(0)), {"a": ints(2**60 + 1, -(2**40) - 3, 7), "b": ints(3, 2**33, -(2**35))})


def test_bytes_in_rows_of_odd_length():
    text = "(uint8[3, 5] x) => (y) { t = Transpose(x)  p = Pad(t, pads)  y = Concat<axis=1>(p, p) }"
    agree(model(text, pads=ints(1, 0, 1, 2)), {"x": np.arange(15, dtype=np.uint8).reshape(3, 5)})


def test_activations_saturate():
    text = "(float[n] x) => (a, b, c, d) { a = Sigmoid(x)  b = Softplus(x)  c = Mish(x)  d = Elu(x) }"
    agree(model(text), {"x": np.float32([-1e4, -90, -20, 0, 20, 90, 1e4])})


def test_float16_squares_do_not_overflow_in_a_spelled_out_rms_norm():
    text = """(float16[2, 64] x) => (y) {
        squares = Mul(x, x)  mean = ReduceMean(squares, last)  padded = Add(mean, epsilon)
        root = Sqrt(padded)  y = Div(x, root) }"""
    x = normal(2, 64, dtype=np.float16) * 400
    wide = x.astype(np.float64)
    session = tw.InferenceSession(model(text, last=ints(-1), epsilon=np.float16(1e-3)))
    assert_same(
        session.run(None, {"x": x}), [(wide / np.sqrt((wide**2).mean(-1, keepdims=True))).astype(x.dtype)], 2e-3
    )


def test_equal_shapes_with_other_values_get_their_own_result():
    built, _ = single("Reshape", normal(12), ints(3, 4))
    agree(built, *({"x0": normal(12), "x1": ints(*shape)} for shape in [(3, 4), (4, 3), (-1, 6), (0, 1), (3, 4)]))


def test_nearest_resize_of_a_long_signal_repeats_every_sample():
    x = np.arange(50_001, dtype=np.float32)
    built, feed = single(
        "Resize", x, None, None, ints(3 * x.size), nearest_mode="floor", coordinate_transformation_mode="asymmetric"
    )
    assert_same(tw.InferenceSession(built).run(None, feed), [np.repeat(x, 3)], 0)


def test_the_phase_of_a_silent_bin_is_zero():
    text = """(float[1, n, 1] x) => (phase, plain) {
        z = STFT(x, eight, "", eight)  t = Transpose<perm=[0, 2, 1, 3]>(z)
        real = Gather<axis=3>(t, zero)  imaginary = Gather<axis=3>(t, one)
        slope = Div(imaginary, real)  phase = Atan(slope)  q = Div(x, x)  plain = Atan(q) }"""
    x = np.concatenate([normal(8), np.zeros(8, np.float32)])
    session = tw.InferenceSession(model(text, eight=np.int64(8), zero=np.int64(0), one=np.int64(1)))
    phase, plain = session.run(None, {"x": x.reshape(1, 16, 1)})
    spectrum = np.fft.rfft(x[:8])
    assert_same(phase[0], np.stack([np.arctan(spectrum.imag / spectrum.real), np.zeros(5, np.float32)], 1))
    assert np.isnan(plain[0, 8:]).all()
