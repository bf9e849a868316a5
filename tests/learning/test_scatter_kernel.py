import numpy as np
import pytest
from learning.gradient_cases import primitive
from learning.samples import assert_same, sample, skip_unless_supported

import tensorweft as tw

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
COMBINATIONS = [
    *((dtype, how) for dtype in ("float32", "int32", "uint32", "int64") for how in ("set", *UFUNCS)),
    *((dtype, how) for dtype in ("int8", "uint16", "float16", "float64", "complex64") for how in ("set", "add", "mul")),
    *[("bool", "set"), ("bool", "max"), ("int16", "min"), ("uint64", "max"), ("float64", "min"), ("complex128", "add")],
]


def scatter(x, updates, *indices, combine, mode="raise"):
    return primitive("scatter", *map(tw.asarray, (x, updates, *indices)), combine=combine, mode=mode)


def expected(x, updates, *indices, combine):
    result = x.astype(np.float32 if x.dtype == np.float16 else x.dtype)
    if combine == "set":
        result[indices] = updates
    else:
        UFUNCS[combine].at(result, indices, updates)
    return result.astype(x.dtype)


@pytest.mark.parametrize(("dtype", "combine"), COMBINATIONS)
def test_rows_with_repeated_indices(dtype, combine):
    skip_unless_supported(dtype)
    x, updates = sample(dtype, 7, 3), sample(dtype, 2, 6, 3)
    rows = np.array([[5, 0, 5, -2, 3, 0], [-7, 5, 6, 3, 5, 1]])
    assert_same(scatter(x, updates, rows, combine=combine), expected(x, updates, rows, combine=combine))


@pytest.mark.parametrize(
    ("dtype", "combine"), [("float32", "add"), ("float32", "max"), ("int32", "min"), ("int64", "add"), ("uint8", "set")]
)
def test_thousands_of_updates_meet_in_few_cells(dtype, combine, both_limits):
    rng = np.random.default_rng(0)
    x, updates = np.zeros((3, 2), dtype), rng.integers(0, 100, (1201, 5)).astype(dtype)
    indices = rng.integers(0, 3, (1201, 1)), rng.integers(0, 2, 5).astype(np.uint8)
    np.testing.assert_array_equal(
        scatter(x, updates, *indices, combine=combine), expected(x, updates, *indices, combine=combine)
    )


@pytest.mark.parametrize(("dtype", "combine"), [("float32", "add"), ("float32", "set"), ("int64", "add")])
def test_bad_indices(dtype, combine):
    x, updates, rows = sample(dtype, 5), sample(dtype, 6), np.array([-1, 2, 5, 2**40, -6, 0])
    assert_same(
        scatter(x, updates, rows, combine=combine, mode="zero"), expected(x, updates[[1, 5]], [2, 0], combine=combine)
    )
    assert_same(
        scatter(x, updates, rows, combine=combine, mode="clip"), expected(x, updates, rows.clip(0, 4), combine=combine)
    )
    for mode, bad in [("raise", 5), ("raise", -6), ("strict", -1)]:
        with pytest.raises(IndexError, match="scatter: an index is out of range"):
            np.asarray(scatter(x, updates, [0, 1, 2, bad, 3, 4], combine=combine, mode=mode))


@pytest.mark.parametrize("combine", UFUNCS)
def test_nan_and_infinity(combine):
    x, updates = np.float32([1, np.nan, -np.inf, 2, 0]), np.float32([np.nan, 3, 4, np.inf, np.inf, -np.inf])
    rows = np.array([0, 0, 1, 2, 3, 3])
    with np.errstate(invalid="ignore"):
        assert_same(scatter(x, updates, rows, combine=combine), expected(x, updates, rows, combine=combine))


@pytest.mark.parametrize(("dtype", "combine"), [("float32", "add"), ("int16", "set"), ("int64", "max")])
def test_new_sizes_in_one_trace(dtype, combine):
    compiled = tw.jit(lambda x, updates, rows: scatter(x.T, updates, rows, combine=combine))
    for cells, count in [(4, 7), (9, 5), (1, 1), (3, 0)]:
        x, updates, rows = sample(dtype, 2, cells), sample(dtype, count, 2), np.arange(count) * 3 % cells
        assert_same(compiled(x, updates, rows), expected(x.T, updates, rows, combine=combine))
