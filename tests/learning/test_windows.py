"""Convolution and pooling, against sums over the taps in NumPy."""

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn
from tensorweft.graph.node import topological
from tensorweft.tensor.core import node_of


def geometry(seed):
    rng = np.random.default_rng(seed)
    rank = seed % 3 + 1
    window, stride, dilation = (rng.integers(1, limit, rank).tolist() for limit in (5 - rank // 3, 4, 3))
    sizes = [(k - 1) * d + 1 + int(rng.integers(0, 5)) for k, d in zip(window, dilation, strict=True)]
    return rng, sizes, window, stride, dilation, [rng.integers(0, k, 2).tolist() for k in window]


def tap_slices(tap, counts, stride, dilation):
    axes = zip(tap, counts, stride, dilation, strict=True)
    return (slice(None), *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, n, s, d in axes))


def window_counts(sizes, window, stride, dilation):
    return [(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in zip(sizes, window, stride, dilation, strict=True)]


def block_diagonal(w, groups):
    return np.concatenate([w * (np.arange(w.shape[-1]) * groups // w.shape[-1] == g) for g in range(groups)], -2)


def direct_conv(x, w, stride, dilation, padding, groups):
    x, dense = np.pad(x, [(0, 0), *padding, (0, 0)]), block_diagonal(w, groups)
    counts = window_counts(x.shape[1:-1], w.shape[:-2], stride, dilation)
    return sum(x[tap_slices(tap, counts, stride, dilation)] @ dense[tap] for tap in np.ndindex(w.shape[:-2]))


def direct_conv_transpose(x, w, stride, dilation, padding, groups, extra):
    dense, axes = block_diagonal(w, groups), zip(x.shape[1:], w.shape, stride, dilation, extra, strict=False)
    sizes = [(n - 1) * s + (k - 1) * d + 1 + e for n, k, s, d, e in axes]
    full = np.zeros((len(x), *sizes, dense.shape[-2]))
    for tap in np.ndindex(w.shape[:-2]):
        full[tap_slices(tap, x.shape[1:-1], stride, dilation)] += x @ dense[tap].T
    return full[(slice(None), *(slice(a, n - b) for n, (a, b) in zip(sizes, padding, strict=True)))]


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(9))
def test_conv(seed):
    rng, sizes, window, stride, dilation, padding = geometry(seed)
    groups = seed % 2 + 1
    x, w, bias = normal(rng, 2, *sizes, 3 * groups), normal(rng, *window, 3, 2 * groups), normal(rng, 2 * groups)
    found = nn.conv(x, w, bias, stride=stride, dilation=dilation, padding=padding, groups=groups)
    assert_close(found, direct_conv(x, w, stride, dilation, padding, groups) + bias)


@pytest.mark.parametrize("seed", range(12))
def test_conv_transpose(seed):
    rng, sizes, window, stride, dilation, padding = geometry(seed)
    groups, extra = seed % 2 + 1, [int(rng.integers(step)) for step in stride]
    x, w = normal(rng, 2, *sizes, 2 * groups), normal(rng, *window, 3, 2 * groups)
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    assert_close(
        nn.conv_transpose(x, w, output_padding=extra, **options), direct_conv_transpose(x, w, extra=extra, **options)
    )


def test_conv_transpose_multiplies_no_inserted_zeros():
    result = nn.conv_transpose(tw.zeros((1, 100, 6)), tw.zeros((16, 5, 6)), stride=8, padding=4)
    [conv] = [node for node in topological([node_of(result)]) if node.op == "conv"]
    products = conv.size * conv.inputs[1].size // conv.shape[-1]
    assert result.shape == (1, 800, 5)
    assert products <= 1.01 * 100 * 16 * 5 * 6


@pytest.mark.parametrize(
    ("padding", "widths"), [("same", (1, 2)), ("same_lower", (2, 1)), ("valid", (0, 0)), (2, (2, 2))]
)
def test_named_padding(padding, widths):
    rng = np.random.default_rng(0)
    x, w = normal(rng, 1, 8, 2), normal(rng, 5, 2, 2)
    assert_close(nn.conv(x, w, stride=2, padding=padding), direct_conv(x, w, [2], [1], [widths], 1))
    expected = direct_conv_transpose(x, w, [2], [1], [widths], 1, [0])
    assert_close(nn.conv_transpose(x, w, stride=2, padding=padding), expected)


def pooling_patches(x, window, stride, dilation, padding, ceil_mode, fill):
    """Taps that only the ceil mode reaches are NaN."""
    padded = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    counts = window_counts(padded.shape[1:-1], window, stride, dilation)
    if ceil_mode:
        more = window_counts(np.add(padded.shape[1:-1], stride) - 1, window, stride, dilation)
        axes = zip(more, stride, x.shape[1:-1], padding, strict=True)
        counts = [count - ((count - 1) * step >= size + before) for count, step, size, (before, _) in axes]
    padded = np.pad(padded, [(0, 0), *((0, step) for step in stride), (0, 0)], constant_values=np.nan)
    return np.stack([padded[tap_slices(tap, counts, stride, dilation)] for tap in np.ndindex(*window)])


@pytest.mark.parametrize("seed", range(8))
def test_pooling(seed):
    rng, sizes, window, stride, dilation, padding = geometry(seed)
    x = normal(rng, 2, *sizes, 3)
    options = {"stride": stride, "dilation": dilation, "padding": padding, "ceil_mode": seed % 2 == 0}
    left_out, zeros = (pooling_patches(x, window, fill=fill, **options) for fill in (np.nan, 0))
    assert_close(nn.max_pool(x, window, **options), np.nanmax(left_out, 0))
    assert_close(nn.avg_pool(x, window, **options), np.nanmean(left_out, 0))
    assert_close(nn.avg_pool(x, window, count_padding=True, **options), np.nanmean(zeros, 0))


def test_one_trace_serves_every_image_size():
    rng = np.random.default_rng(0)
    w = tw.asarray(normal(rng, 3, 3, 2, 2))

    def network(x):
        small = nn.avg_pool(nn.conv(x, w, stride=2, padding="same"), 3, stride=2, padding=1, ceil_mode=True)
        return nn.group_norm(nn.conv_transpose(small, w, stride=2, padding=1), 2)

    compiled, before = tw.jit(network), tw.stats().traces
    for shape in [(2, 12, 9, 2), (3, 17, 20, 2)]:
        x = normal(rng, *shape)
        assert_close(compiled(x), np.asarray(network(x)))
    assert tw.stats().traces == before + 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: nn.conv(x, tw.zeros((3, 3, 4, 1))), "cannot convolve"),
        (lambda x: nn.conv(x, tw.zeros((3, 2, 1))), "do not fit"),
        (lambda x: nn.conv(x, tw.zeros((3, 3, 2, 1)), stride=0), "stride must be positive"),
        (lambda x: nn.conv(x, tw.zeros((3, 3, 2, 1)), padding="full"), "padding must be"),
        (lambda x: nn.conv_transpose(x, tw.zeros((1, 1, 1, 2)), padding=9), "leaves the sizes"),
        (lambda x: nn.max_pool(x, (2, 2, 2)), "window must be"),
        (lambda x: nn.max_pool(x, 1.5), "window must be"),
        (lambda x: nn.avg_pool(x[0, 0], 2), "batch"),
    ],
)
def test_bad_geometry(call, words):
    with pytest.raises(tw.Error, match=words):
        call(tw.zeros((1, 5, 5, 2)))
