import numpy as np
import pytest
from learning.samples import assert_same, sample, skip_unless_supported

import tensorweft as tw

# Powers of two, mixed radices, small and large primes, and lengths beyond workgroup memory.
LENGTHS = [1, 2, 3, 8, 30, 127, 131, 400, 1024, 2 * 521, 44_100]


@pytest.mark.parametrize("length", LENGTHS)
def test_lengths(length, webgpu_limits):
    x = sample("complex64", 5 if length < 2000 else 1, length)
    assert_same(tw.fft.fft(x), np.fft.fft(x.astype(complex)).astype(x.dtype))


@pytest.mark.parametrize("length", [30, 131, 4096])
def test_inverse(length):
    x = sample("complex64", 2, length)
    assert_same(tw.fft.ifft(x), np.fft.ifft(x.astype(complex)).astype(x.dtype))


@pytest.mark.parametrize("length", [12, 139, 1000])
def test_double_precision(length):
    skip_unless_supported("complex128")
    x = sample("complex128", 2, length)
    assert_same(tw.fft.fft(x), np.fft.fft(x))


def test_every_axis_of_a_volume():
    x = sample("complex64", 6, 35, 9)
    assert_same(tw.fft.fftn(x), np.fft.fftn(x.astype(complex)).astype(x.dtype))


def test_new_sizes_in_one_trace():
    compiled = tw.jit(tw.fft.fft)
    for shape in [(3, 16), (70, 16), (2, 15)]:
        assert_same(compiled(x := sample("complex64", *shape)), np.fft.fft(x))
