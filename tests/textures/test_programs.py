"""Each program against NumPy, packed and unpacked, at sizes with odd edges."""

import numpy as np
import pytest
from learning.samples import normal

import tensorweft as tw

pytestmark = pytest.mark.usefixtures("both_layouts")


def assert_as_on_numpy(function, *arrays):
    got = np.asarray(function(*map(tw.asarray, arrays)))
    with tw.use_device("cpu"):
        want = np.asarray(function(*map(tw.asarray, arrays)))
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5 * np.abs(want).max(), strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "int64", "float16", "float32", "complex64"])
def test_every_dtype_makes_the_round_trip(dtype):
    x = (normal(2, 3, 5) * 40).astype(np.int8).astype(dtype)
    np.testing.assert_array_equal(tw.flip(tw.asarray(x), axis=1), x[:, ::-1], strict=True)


def test_every_float16_is_widened_and_narrowed_exactly():
    x = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    wide = tw.astype(tw.asarray(x), tw.float32)
    np.testing.assert_array_equal(wide, x.astype(np.float32))
    np.testing.assert_array_equal(tw.astype(wide, tw.float16), x)


def test_integer_division_follows_numpy():
    a, b = np.int32([-7, 7, -7, 7, 5, 2**31 - 1]), np.int32([3, -3, -3, 3, 1, 10])
    np.testing.assert_array_equal(tw.asarray(a) % tw.asarray(b), a % b)
    np.testing.assert_array_equal(tw.asarray(a) // tw.asarray(b), a // b)


@pytest.mark.parametrize(("left", "right"), [((1, 1), (1, 1)), ((2, 1, 5, 7), (3, 7, 3)), ((18, 24), (24, 17))])
def test_matmul(left, right):
    a, b = normal(*left), normal(*right)
    np.testing.assert_allclose(tw.asarray(a) @ tw.asarray(b) + 1, a @ b + 1, atol=1e-5, strict=True)


def test_padding_lanes_never_reach_a_result():
    x = np.abs(normal(3, 5))
    inverse = 1 / tw.asarray(x)  # infinite in the padding
    tw.eval(inverse)
    np.testing.assert_allclose(inverse @ inverse.T, (1 / x) @ (1 / x).T, rtol=1e-5)
    np.testing.assert_allclose(tw.sum(inverse, axis=1), (1 / x).sum(1), rtol=1e-5)


def test_sums_longer_than_a_software_driver_loops():
    a = np.ones((3, 140_001), np.float32)
    assert (np.asarray(tw.asarray(a) @ tw.asarray(a.T)) == 140_001).all()
    assert (np.asarray(tw.sum(tw.asarray(a), axis=1)) == 140_001).all()


@pytest.mark.parametrize(
    ("channels", "filters", "window", "stride", "dilation", "groups"),
    [(3, 5, 3, 2, 1, 1), (8, 6, 1, 1, 1, 1), (6, 9, 2, 1, 2, 3), (5, 5, 3, 1, 1, 5), (3, 6, 3, 2, 1, 3)],
)
def test_convolution(channels, filters, window, stride, dilation, groups):
    def convolve(x, w):
        return tw.nn.conv(x, w, stride=stride, dilation=dilation, groups=groups, padding="same")

    assert_as_on_numpy(convolve, normal(2, 6, 7, channels), normal(window, window, channels // groups, filters))


@pytest.mark.parametrize(("pool", "window"), [(tw.nn.max_pool, 3), (tw.nn.avg_pool, 6)])
def test_pooling(pool, window):
    assert_as_on_numpy(lambda x: pool(x, window, stride=2, padding="same"), normal(2, 7, 9, 3))


def test_scan_sort_and_fft():
    x = normal(3, 70)
    np.testing.assert_allclose(tw.cumulative_sum(tw.asarray(x), axis=1), x.cumsum(1), atol=1e-5)
    np.testing.assert_array_equal(tw.argsort(tw.asarray(x.round())), np.argsort(x.round(), stable=True))
    np.testing.assert_allclose(tw.fft.rfft(tw.asarray(x)), np.fft.rfft(x), atol=1e-4)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_unstack(axis):
    x = normal(3, 2, 3)
    for got, want in zip(tw.unstack(tw.asarray(x), axis=axis), np.unstack(x, axis=axis), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(("count", "shape"), [(6, (3, 3)), (900, (41, 37))])
def test_sparse_to_dense_adds_duplicates_and_fills_only_the_rest(count, shape):
    indices = np.random.default_rng(0).integers(0, shape, (count, 2)).astype(np.int32)
    values, want = np.arange(count, dtype=np.float32), np.full(shape, -1, np.float32)
    want[*indices.T] = 0
    np.add.at(want, tuple(indices.T), values)
    np.testing.assert_array_equal(tw.sparse_to_dense(tw.asarray(indices), tw.asarray(values), shape, -1), want)
    indices[1, 1] = shape[1]
    with pytest.raises(tw.Error, match="out of range"):
        np.asarray(tw.sparse_to_dense(tw.asarray(indices), tw.asarray(values), shape))


def test_gather_gives_zero_out_of_range_even_beside_nan():
    x = np.float32([[np.nan, np.inf, 1], [2, 3, 4], [np.nan, 5, 6]])
    got = tw.gather(tw.asarray(x), tw.asarray([1, -1, 3, 0, 99]))
    np.testing.assert_array_equal(got, [x[1], [0] * 3, [0] * 3, x[0], [0] * 3])


@pytest.mark.parametrize("bad", [6, -7, 2**32])
def test_a_bad_index_is_reported_by_whatever_depends_on_it(bad):
    x = tw.asarray(normal(6))
    np.testing.assert_array_equal(tw.take(x, tw.asarray([-6, 5, 0, 1, 2])), normal(6)[[0, 5, 0, 1, 2]])
    taken = tw.take(x, tw.asarray([0, 1, bad, 2, 3]) * 1)  # computed, or the host would see it at once
    tw.eval(taken)
    with pytest.raises(IndexError, match="out of range"):
        np.asarray(taken + 1)


@pytest.mark.parametrize("axis", [0, 1])
def test_concat_of_more_inputs_than_texture_units(axis):
    parts = [np.swapaxes(normal(at % 4, 3) + at, 0, axis) for at in range(41)]
    np.testing.assert_array_equal(tw.concat(list(map(tw.asarray, parts)), axis=axis), np.concatenate(parts, axis))


def test_one_trace_serves_odd_and_even_sizes():
    attend = tw.jit(lambda x: tw.nn.softmax(x @ x.T) @ x)
    for rows, columns in [(6, 8), (5, 7), (7, 6)]:
        assert_as_on_numpy(attend, normal(rows, columns))
