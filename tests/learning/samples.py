"""Seeded arrays of any dtype, and comparison at that dtype's precision."""

import numpy as np
import pytest

import tensorweft as tw


def sample(dtype, *shape):
    """Integers cover their whole range."""
    rng, dtype = np.random.default_rng(shape), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.normal(size=shape)
    return (
        values > 0 if dtype.kind == "b" else values + 1j * rng.normal(size=shape) if dtype.kind == "c" else values
    ).astype(dtype)


def normal(*shape):
    return sample(np.float32, *shape)


def assert_same(found, expected):
    """Floats may differ by a few roundings of the largest value."""
    found = np.asarray(found)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        roundings = 1 if expected.dtype == np.float16 else 8
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=0, atol=roundings * np.finfo(expected.dtype).eps * largest)
    else:
        np.testing.assert_array_equal(found, expected)


def skip_unless_supported(dtype):
    if not tw.default_device().supports(np.dtype(dtype)):
        pytest.skip(f"this adapter has no {dtype}")
