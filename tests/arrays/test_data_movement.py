"""Stacking, uniforms, sparse_to_dense, gather and concat, with the adapter's own limits and with WebGPU's lowest."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorweft as tw

pytestmark = pytest.mark.usefixtures("both_limits")
DTYPES = ["bool", "int8", "uint16", "int32", "int64", "float16", "float32", "complex64"]


def counting(shape, dtype="float32"):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return values % 3 == 0 if dtype == "bool" else values.astype(dtype)


def resident(array):
    """A tensor that a kernel has written."""
    tensor = tw.flip(tw.asarray(np.flip(array)))
    tw.eval(tensor)
    return tensor


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_unstack_and_stack(dtype, axis):
    x = counting((2, 3, 5), dtype)
    parts = tw.unstack(x, axis=axis)
    for part, expected in zip(parts, np.unstack(x, axis=axis), strict=True):
        assert_array_equal(part, expected, strict=True)
    assert_array_equal(tw.stack(parts, axis=axis), x, strict=True)


def test_unstack_and_stack_release_their_intermediates():
    x = resident(counting((8, 1024)))
    before = tw.memory().bytes_in_use
    parts = [part + 1 for part in tw.unstack(x)]
    tw.eval(parts)
    stacked = tw.stack(parts, axis=1)
    del parts
    assert_array_equal(stacked, counting((8, 1024)).T + 1)
    assert tw.memory().bytes_in_use == 2 * before
    del stacked
    assert tw.memory().bytes_in_use == before


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(), (4,), (2, 1)])
def test_tiny_host_tensors_need_no_buffer_and_no_new_shader(dtype, shape):
    host = counting((2, 4), dtype)
    x = resident(host)
    np.asarray(x + tw.asarray(counting(shape, dtype)))
    shaders, in_use = tw.stats().shaders_compiled, tw.memory().bytes_in_use
    for value in (0, 1, -3, 100):
        tiny = np.asarray(counting(shape, dtype) + value)
        held = tw.asarray(tiny)
        assert_array_equal(x + held, host + tiny, strict=True)
        assert tw.memory().bytes_in_use == in_use
    assert tw.stats().shaders_compiled == shaders


def test_a_new_python_scalar_needs_no_new_shader():
    x = resident(counting((9,)))
    np.asarray(x * 7.0 + 2.0)
    shaders = tw.stats().shaders_compiled
    for factor, offset in [(0.0, 0.0), (1.0, 1.0), (2.0, 2.0), (-0.5, np.inf)]:
        assert_array_equal(x * factor + offset, counting((9,)) * factor + offset)
    assert tw.stats().shaders_compiled == shaders


def test_a_tiny_tensor_on_the_device_is_not_taken_for_a_uniform():
    x = counting((3, 2))
    for tiny in (np.float32([5, 6]), np.float32([7, 8])):
        for operand in (tw.asarray(tiny), resident(tiny), tw.asarray(tiny)):
            assert_array_equal(tw.asarray(x) * operand, x * tiny)


def test_tiny_tensors_feed_matrix_products_and_packed_kernels():
    tiny, x = np.float32([[1, 2], [3, 4]]), counting((64, 2))
    assert_array_equal(tw.asarray(x) @ tiny, x @ tiny)
    assert_array_equal(tw.asarray(tiny) @ tiny, tiny @ tiny)
    lanes, packed = np.uint8([1, 2, 3, 250]), counting((512, 4), "uint8")
    assert_array_equal(tw.asarray(packed) + lanes, packed + lanes, strict=True)
    assert_array_equal(tw.sort(lanes[::-1]), lanes, strict=True)


@pytest.mark.parametrize(
    ("indices", "values", "shape", "default", "expected"),
    [
        (2, 5, [4], 0, [0, 0, 5, 0]),
        ([0, 3, 3], 2, [4], -1, [2, -1, -1, 4]),
        ([1, 1, 2], [1.5, -1.5, 4.0], [3], 9.0, [9, 0, 4]),
        ([[0, 1], [1, 0], [0, 1]], [1, 2, 3], [2, 2], 7, [[7, 4], [2, 7]]),
        ([[1, 1]], True, [2, 2], False, [[False, False], [False, True]]),
        (np.zeros((0, 2), int), 1.0, [1, 2], 3.0, [[3, 3]]),
    ],
)
def test_sparse_to_dense(indices, values, shape, default, expected):
    assert tw.sparse_to_dense(indices, values, shape, default).tolist() == expected


def test_sparse_to_dense_adds_many_duplicates():
    indices = np.random.default_rng(0).integers(0, 5, 3000)
    assert_array_equal(tw.sparse_to_dense(indices, 1.0, [5]), np.bincount(indices))


@pytest.mark.parametrize("bad", [[0, 3], [2, 0], [-1, 0], [0, 2**32]])
@pytest.mark.parametrize("place", [tw.asarray, resident])
def test_sparse_to_dense_checks_each_axis(bad, place):
    with pytest.raises(IndexError, match="out of range"):
        np.asarray(tw.sparse_to_dense(place(np.array([[0, 0], bad])), 1.0, [2, 3]))


@pytest.mark.parametrize(("axis", "batch_dims"), [(0, 0), (2, 0), (1, 1), (2, 1), (2, 2), (-1, -1)])
def test_gather_with_batch_dims(axis, batch_dims):
    x = counting((2, 3, 4))
    indices = np.random.default_rng(1).integers(0, x.shape[axis], (2, 3, 5))
    shared = batch_dims % 3
    picked = [x[at].take(indices[at], axis % 3 - shared) for at in np.ndindex(x.shape[:shared])]
    expected = np.reshape(picked, x.shape[:shared] + picked[0].shape)
    assert_array_equal(tw.gather(x, indices, axis, batch_dims), expected, strict=True)


def test_gather_out_of_range_gives_zero_beside_nan():
    table = np.full((5, 2), np.nan, np.float32)
    table[2] = np.inf
    picked = np.asarray(tw.gather(table, [-1, 5, 2**40, -(2**32) + 2, 2]))
    assert picked[:4].tobytes() == bytes(32)
    assert_array_equal(picked[4], table[2])


def test_another_table_size_reuses_the_gather_shader():
    indices = np.int32([0, 6, 11, 40, 3])
    np.asarray(tw.gather(counting((7, 3)), indices))
    shaders = tw.stats().shaders_compiled
    for rows in (12, 41, 500):
        table = counting((rows, 3))
        assert_array_equal(tw.gather(table, indices), table.take(indices, 0, mode="clip") * (indices < rows)[:, None])
    assert tw.stats().shaders_compiled == shaders


def test_take_counts_from_the_end_and_raises():
    x = counting((5,))
    assert tw.take(x, [-1, -5]).tolist() == [4, 0]
    with pytest.raises(IndexError, match="out of range"):
        tw.take(x, [5])
    with pytest.raises(IndexError, match="out of range"):
        np.asarray(tw.take(x, resident(np.array([0, -6]))) + 1)
    assert tw.take(x, resident(np.array([0, -2]))).tolist() == [0, 3]


@pytest.mark.parametrize(("dtype", "axis"), [("float32", 0), ("float32", 1), ("uint8", 1), ("int64", 0)])
def test_concat_of_more_inputs_than_bindings(dtype, axis):
    rng = np.random.default_rng(2)
    parts = [np.moveaxis(rng.integers(0, 99, (at % 4 * 2, 3)).astype(dtype), 0, axis) for at in range(70)]
    dispatches = tw.stats().dispatches
    assert_array_equal(tw.concat(parts, axis=axis), np.concatenate(parts, axis), strict=True)
    assert tw.stats().dispatches - dispatches <= 10


def test_concat_writes_straight_into_its_result():
    parts = [resident(counting((4096,)) + at) for at in range(40)]
    with tw.profile() as profile:
        joined = tw.concat(parts)
        tw.eval(joined)
    groups = [event for event in profile.events if event.category == "kernel"]
    assert 1 < len(groups) <= 7
    assert all(event.name == "concat" for event in groups)
    assert_array_equal(joined, np.concatenate([counting((4096,)) + at for at in range(40)]))


def test_concat_of_only_empty_inputs():
    assert np.asarray(tw.concat([tw.zeros((0, 3))] * 20)).shape == (0, 3)


def test_many_tiny_host_tensors_are_joined_with_few_shaders():
    parts = [counting((at * at % 5,)) + at for at in range(600)]
    parts[300] = counting((9,))
    shaders = tw.stats().shaders_compiled
    assert_array_equal(tw.concat(parts), np.concatenate(parts))
    assert_array_equal(tw.stack([tw.asarray([at, 0]) for at in range(600)], axis=1), [range(600), [0] * 600])
    assert tw.stats().shaders_compiled - shaders <= 3
