"""Reading and assigning through keys, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorweft as tw

HOST = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
KEYS = [
    np.s_[...],
    np.s_[-1, 2, 0],
    np.s_[::-1, 1::2, 4:0:-3],
    np.s_[None, 1, ..., None],
    np.s_[2:1],
    np.s_[-9:9, -9::-1],
    np.s_[[2, 0]],
    np.s_[[]],
    np.s_[:, [[0], [3]], [1, -1]],
    np.s_[[0, 1], :, [4, 2]],
    np.s_[0, :, [1, 2]],
    np.s_[1:, 0, [1, 2]],
    np.s_[:, [0, 1], ..., [2, 3]],
    np.s_[:, [0, 1], None, 2],
    np.s_[np.array(1), ::2],
    np.s_[HOST % 7 == 0],
    np.s_[HOST[..., 0] > 20, ::-2],
    np.s_[:, np.array([True, False, True, False]), [0, 4]],
    np.s_[HOST < 0],
    np.s_[True],
    np.s_[:, False],
]


def random_key(seed):
    rng = np.random.default_rng(seed)

    def bound():
        return None if rng.random() < 0.5 else int(rng.integers(-6, 7))

    def item(size):
        choices = [int(rng.integers(-size, size)), slice(bound(), bound(), int(rng.choice([1, -1, 2, -3])))]
        return [*choices, rng.permutation(size)[:2]][rng.integers(3)]

    key = [item(size) for size in HOST.shape[: rng.integers(1, 4)]]
    key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


@pytest.mark.parametrize("key", [*KEYS, *map(random_key, range(20))])
def test_reading_and_assigning(key):
    x, expected = tw.asarray(HOST), HOST.copy()
    assert_array_equal(x[key], HOST[key], strict=True)
    x[key] = expected[key] = -HOST[key] - 1
    assert_array_equal(x, expected, strict=True)


def test_tensors_as_keys_and_broadcast_values():
    x, expected = tw.asarray(HOST), HOST.copy()
    for array, xp in ((x, tw), (expected, np)):
        array[array % 2 == 0] = 7
        array[xp.argmax(array[:, 0, 1]), xp.arange(2)] += xp.arange(5, dtype=xp.int32)
        array[..., 0] = xp.asarray([[[1, 2, 3, 4]]])
    assert_array_equal(x, expected, strict=True)


def test_tensors_are_values():
    source = np.zeros((2, 5), np.float32)
    x = alias = tw.asarray(source)
    row, doubled = x[0], x * 2
    source += 9
    x[0] = 1
    x += 1
    assert (row.tolist(), doubled.tolist()[0], alias.tolist()) == ([0] * 5, [0] * 5, [[2] * 5, [1] * 5])


@pytest.mark.parametrize(
    "key",
    [3, -4, (0, 0, 0, 0), (..., ...), 1.0, "a", [0.5], [0, 3], ([0, 1], [0, 1, 2]), np.ones(4, bool), np.s_[:1.5]],
)
def test_bad_keys_raise_at_once(key):
    with pytest.raises(IndexError) as caught:
        tw.asarray(HOST)[key]
    assert isinstance(caught.value, tw.Error)
