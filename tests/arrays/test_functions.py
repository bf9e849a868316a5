"""The array functions against NumPy, unjitted and with symbolic sizes. A case is one expression for both libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorweft as tw

# Each takes a float32 tensor of shape [n, 4, m], with ties among its values.
SIZE_FREE = {
    "arange": lambda xp, x: xp.arange(x.shape[0] * 3, 1, -2),
    "linspace": lambda xp, x: xp.linspace(-1.0, 2.0, x.shape[2]),
    "spaced integers": lambda xp, x: xp.linspace(1, x.shape[2] - 1, x.shape[2] - 1, dtype=xp.int32),
    "sizes in a list": lambda xp, x: x[[0, x.shape[0] - 1], :2, 0] * [x.shape[0], x.shape[2]],
    "a size beyond a type": lambda xp, x: xp.astype(x, xp.int8) < 27 * x.shape[0],
    "a bound beyond a type": lambda xp, x: xp.clip(xp.astype(x, xp.int8), -1, 27 * x.shape[0]),
    "far diagonal": lambda xp, x: xp.tril(x, k=x.shape[0] * 2**32),
    "eye": lambda xp, x: xp.eye(x.shape[0], x.shape[2], k=1),
    "triangles": lambda xp, x: xp.tril(x, k=-1) - xp.triu(x, k=2),
    "meshgrid": lambda xp, x: xp.stack(xp.meshgrid(x[:, 0, 0], x[0, 0])),
    "reshape": lambda xp, x: xp.reshape(x, (-1, 2, x.shape[2])),
    "axes": lambda xp, x: xp.squeeze(xp.moveaxis(xp.expand_dims(x, axis=(0, 2)), (0, 1), (-1, 2)), axis=(0, 4)),
    "slices": lambda xp, x: x[1:, ::-2, :-1] + x[-1, 0, 1::1],
    "flip": lambda xp, x: xp.flip(x, axis=(0, 2)),
    "roll": lambda xp, x: xp.roll(x, (1, -2), axis=(0, 2)) + xp.roll(x, 3),
    "tile": lambda xp, x: xp.tile(x, (2, 1, 1, 2)),
    "repeat": lambda xp, x: xp.repeat(x, 3, axis=2),
    "repeat each": lambda xp, x: xp.repeat(x, xp.asarray([2, 0, 1, 3]), axis=1),
    "concat": lambda xp, x: xp.concat([x, x[:1], x], axis=0),
    "broadcast": lambda xp, x: xp.broadcast_arrays(x[:, :1], x[0])[0],
    "where": lambda xp, x: xp.where(x > 0, xp.clip(x, 0.5, 1.5), xp.logaddexp(x, x[0])),
    "sum": lambda xp, x: xp.sum(x > 0, axis=(0, 2)),
    "prod": lambda xp, x: xp.prod(x, axis=1, keepdims=True),
    "moments": lambda xp, x: xp.mean(x, axis=0) + xp.var(x, axis=0, correction=1) + xp.std(x),
    "extremes": lambda xp, x: xp.max(x, axis=-1) - xp.min(x),
    "truth": lambda xp, x: xp.any(x > 1, axis=0) ^ xp.all(x > -2, axis=0),
    "arg extremes": lambda xp, x: xp.argmax(x, axis=2) + xp.argmin(x),
    "cumulative": lambda xp, x: xp.cumulative_sum(x, axis=0, include_initial=True),
    "diff": lambda xp, x: xp.diff(x, axis=2, n=2, prepend=x[..., :1]),
    "sort": lambda xp, x: xp.sort(x, axis=0) + xp.argsort(x, axis=2, stable=True),
    "searchsorted": lambda xp, x: xp.searchsorted(xp.sort(x[0, :, 0]), x, side="right"),
    "isin": lambda xp, x: xp.isin(x, x[0, :, 0]),
    "nonzero": lambda xp, x: xp.stack(xp.nonzero(x > 0)),
    "mask": lambda xp, x: x[x > 0],
    "unique": lambda xp, x: xp.concat([xp.astype(part, xp.float32) for part in xp.unique_all(x)], axis=None),
    "take_along_axis": lambda xp, x: xp.take_along_axis(x, xp.argmax(x, axis=1, keepdims=True), axis=1),
    "matmul": lambda xp, x: x.mT @ x[0] @ x[0, 0],
    "tensordot": lambda xp, x: xp.tensordot(x, x, axes=((0, 2), (0, 2))),
    "vecdot": lambda xp, x: xp.vecdot(x + 1j, x[0] * 1j, axis=-2),
    "einsum": lambda xp, x: xp.einsum("bim,bjm,bi->jb", x, x, x[..., 0]),
    "pad": lambda xp, x: xp.pad(x, ((1, 2), (0, 0), (x.shape[0], 0)), constant_values=5),
    "pad by reflection": lambda xp, x: xp.pad(x, ((1, 9), (0, 0), (2, 0)), "reflect"),
    "norms": lambda xp, x: xp.linalg.vector_norm(x, axis=(1, 2), ord=3) + xp.linalg.matrix_norm(x, ord=1),
    "trace": lambda xp, x: xp.linalg.trace(x, offset=1),
    "cross": lambda xp, x: xp.linalg.cross(x[:, :3], x[:1, 1:], axis=-2),
    "solve": lambda xp, x: xp.linalg.solve(x @ x.mT + xp.eye(4), x),
}
MORE = {
    "whole floats count exactly": lambda xp, x: xp.arange(2.0**24, 2**24 + 4, dtype=xp.int32) - 2**24,
    "integers between numbers": lambda xp, x: xp.concat([xp.linspace(1, n, n, dtype=xp.int32) for n in range(2, 30)]),
    "tensors in a list": lambda xp, x: xp.arange(2) + [xp.astype(x[0, 0, 0], xp.int8), 1000],  # noqa: RUF005
    "widths in arrays": lambda xp, x: xp.pad(x[0], [np.array([1, 0]), np.array([0, 2])]),
    "matrix_power": lambda xp, x: xp.linalg.matrix_power(x[..., :4] / 2, 5),
    "pinv": lambda xp, x: xp.linalg.pinv(x),
    "matrix_rank": lambda xp, x: xp.linalg.matrix_rank(xp.concat([x[:, :2], x[:, :2]], axis=1)),
    "nuclear norm": lambda xp, x: xp.linalg.matrix_norm(x, ord="nuc"),
    "cholesky": lambda xp, x: xp.linalg.cholesky(x @ x.mT + xp.eye(4), upper=True),
    "fft": lambda xp, x: xp.fft.ifft(xp.fft.fft(x, n=8, norm="ortho"), axis=0),
    "real fft": lambda xp, x: xp.fft.irfft(xp.fft.rfft(x) * 1j, n=7),
    "hermitian fft": lambda xp, x: xp.fft.hfft(xp.fft.ihfft(x, axis=1) + 1, axis=1, norm="forward"),
    "fftn": lambda xp, x: xp.fft.fftshift(xp.fft.fftn(x, s=(2, 6), axes=(0, 2))),
    "real fftn": lambda xp, x: xp.fft.irfftn(xp.fft.rfftn(x) + 1),
    "frequencies": lambda xp, x: xp.concat([xp.fft.fftfreq(5, d=0.5), xp.fft.rfftfreq(6)]),
}


def sample(n=3, m=5):
    return np.random.default_rng(n).integers(-4, 5, (n, 4, m)).astype(np.float32) / 2


def assert_matches(actual, expected):
    assert (actual.shape, actual.dtype.kind) == (expected.shape, expected.dtype.kind)
    assert_allclose(np.asarray(actual), expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("name", SIZE_FREE | MORE)
def test_unjitted(name):
    function = (SIZE_FREE | MORE)[name]
    assert_matches(function(tw, tw.asarray(sample())), function(np, sample()))


@pytest.mark.parametrize("name", SIZE_FREE)
def test_other_sizes_need_no_new_trace(name):
    jitted = tw.jit(lambda x: SIZE_FREE[name](tw, x))
    jitted(tw.asarray(sample(5, 7)))
    traces = tw.stats().traces
    assert_matches(jitted(tw.asarray(sample(6, 8))), SIZE_FREE[name](np, sample(6, 8)))
    assert tw.stats().traces == traces


@pytest.mark.parametrize(
    "mode", ["constant", "edge", "reflect", "symmetric", "wrap", "maximum", "minimum", "mean", "median", "linear_ramp"]
)
def test_pad(mode):
    options = {"constant": {"constant_values": (1, 2)}, "linear_ramp": {"end_values": ((1, 2), (3, 4))}}.get(mode, {})
    x, widths = sample()[0], ((2, 9), (1, 0))
    assert_matches(tw.pad(x, widths, mode, **options), np.pad(x, widths, mode, **options))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("iji->j", [(3, 2, 3)]),
        ("ba", [(2, 3)]),
        ("i,j", [(2,), (3,)]),
        (",i->i", [(), (3,)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        ("a...b,b->...a", [(2, 3, 4), (4,)]),
        ("ab,cd,bc,de->ae", [(2, 3), (4, 5), (3, 4), (5, 2)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [np.random.default_rng(at).integers(-3, 4, shape, np.int32) for at, shape in enumerate(shapes)]
    assert_array_equal(tw.einsum(equation, *operands), np.einsum(equation, *operands), strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64", "float16", "float64", "complex64"])
def test_sums_and_products_in_every_kind_of_dtype(dtype):
    x = (np.arange(2 * 70).reshape(2, 70) % 5).astype(dtype)
    x = x + 1j * x[::-1] if dtype == "complex64" else x
    assert_array_equal(tw.sum(x, axis=1), x.sum(1), strict=True)
    assert_array_equal(tw.asarray(x) @ x.T, x @ x.T, strict=True)
    assert_array_equal(tw.cumulative_sum(x, axis=1), x.cumsum(1), strict=True)


def test_nan_is_the_extreme_value():
    x = np.float32([1, np.nan, 3, np.nan, -np.inf])
    assert (int(tw.argmax(x)), int(tw.argmin(x))) == (1, 1)
    assert_array_equal(tw.sort(x), np.sort(x))
    assert_array_equal(tw.searchsorted(np.sort(x), x), np.searchsorted(np.sort(x), x))
    assert_array_equal(tw.unique_values(x), np.unique(x, equal_nan=False))


@pytest.mark.parametrize(("k", "largest"), [(0, True), (1, True), (3, True), (2, False)])
def test_top_k_prefers_the_earlier_of_ties(k, largest):
    x = sample()
    expected = np.argsort(-x if largest else x, axis=1, stable=True)[:, :k]
    values, indices = tw.top_k(x, k, axis=1, largest=largest)
    assert_array_equal(indices, expected, strict=True)
    assert_array_equal(values, np.take_along_axis(x, expected, 1))


def test_gather_nd():
    x, indices = sample(), np.array([[[0, 1], [3, -1]]] * 3)
    assert_array_equal(tw.gather_nd(x, indices, 1), x[:, [0, 3], [1, -1]])
    assert_array_equal(tw.gather_nd(x, [[2], [7]], mode="zero"), [x[2], 0 * x[2]])
    assert_array_equal(tw.gather_nd(x, np.zeros((2, 0), int)), [x, x])


@pytest.mark.parametrize(
    ("combine", "ufunc", "segments", "start"),
    [
        ("add", np.add, tw.segment_sum, 0),
        ("mul", np.multiply, tw.segment_prod, 1),
        ("max", np.maximum, tw.segment_max, -np.inf),
        ("min", np.minimum, tw.segment_min, np.inf),
    ],
)
def test_scatter_and_segments(combine, ufunc, segments, start):
    data, ids = sample(5)[:, 0], np.array([2, 0, 2, 9, 0])
    expected = np.full((4, 5), start, np.float32)
    ufunc.at(expected, ids[ids < 4], data[ids < 4])
    assert_array_equal(segments(data, ids, 4), expected)
    scattered = tw.scatter(tw.full((4, 5), float(start)), ids[:, None], data, combine=combine, mode="zero")
    assert_array_equal(scattered, expected)


def test_segment_mean():
    assert tw.segment_mean([1, 2, 4, 9], [0, 2, 0, -1], 3).tolist() == [2.5, 0, 2]


def test_the_moments_of_nothing_are_nan():
    assert np.isnan([float(moment(tw.zeros(0))) for moment in (tw.mean, tw.var, tw.std)]).all()


@pytest.mark.parametrize("signed", ["int8", "int64"])
def test_uint64_meets_signed_integers_exactly(signed):
    a = np.array([-(2**63), -1, 0, 5, 2**40, 2**40 + 1, 2**63 - 1]).astype(signed)
    b = np.array([0, 5, 2**40 + 1, 2**63, 2**64 - 1], np.uint64)
    for x, y in ((np.sort(a), b), (b, np.sort(a))):
        exact_x, exact_y = x.astype(object), y.astype(object)
        for name in ("equal", "not_equal", "less", "greater_equal"):
            assert_array_equal(getattr(tw, name)(x[:, None], y), getattr(np, name)(exact_x[:, None], exact_y))
        assert_array_equal(tw.isin(x, y, invert=True), [value not in exact_y.tolist() for value in exact_x])
        for side in ("left", "right"):
            assert_array_equal(tw.searchsorted(x, y, side=side), np.searchsorted(exact_x, exact_y, side))


@pytest.mark.parametrize("wrap", [np.int64, np.array, tw.asarray, lambda bound: bound * np.inf])
@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_bounds_beyond_a_type_clip_nothing(wrap, dtype):
    x = np.array([0, 1, 100], dtype)
    assert_array_equal(np.asarray(tw.clip(x, wrap(-65_600), wrap(65_600))), x, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x[[[0], [0, 1]]],
        lambda x: tw.tensordot(x, x, axes=[[0]]),
        lambda x: tw.image.non_max_suppression(x[:, 0, :4], x[:, 0, 0], [1, 2]),
    ],
)
def test_malformed_arguments_raise_own_errors(call):
    with pytest.raises(tw.Error):
        call(tw.asarray(sample()))


@pytest.mark.parametrize("counts", [[2**32 + 1, 1], [2**31 - 1, 2**31 - 1, 3], [1 - 2**32, 1]])
def test_counts_beyond_32_bits_are_refused_and_do_not_wrap(counts):
    with pytest.raises(tw.Error):
        tw.eval(tw.repeat(tw.ones(len(counts)), tw.asarray(counts)))
