import math

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.graph.constant import scalar
from tensorweft.ops import random

COUNT = 20_000
erf = np.vectorize(math.erf)


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0), [0x6B200159, 0x99BA4EFE]),
        ((2**32 - 1,) * 2, (2**32 - 1,) * 2, [0x1CB996FC, 0xBB002BE7]),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), [0xC4923A9C, 0x483DF7A0]),
    ],
)
def test_the_published_answers_of_threefry(key, counter, expected):
    words = random._threefry(tw.asarray(key, dtype=tw.uint32), *(scalar(word, tw.uint32) for word in counter))
    assert [int(tw.Tensor(word)) for word in words] == expected


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: random.uniform(1, COUNT, low=-1, high=3), lambda x: (x + 1) / 4),
        (lambda: random.normal(2, COUNT, mean=1, std=2), lambda x: (1 + erf((x - 1) / 8**0.5)) / 2),
        (lambda: random.truncated_normal(3, COUNT), lambda x: (1 + erf(x / 2**0.5) / erf(2**0.5)) / 2),
        (lambda: random.exponential(4, COUNT), lambda x: 1 - np.exp(-x)),
        (lambda: random.gumbel(5, COUNT), lambda x: np.exp(-np.exp(-x))),
        (lambda: random.bits(6, COUNT), lambda x: x / 2**32),
        (lambda: random.randint(7, COUNT, -(2**40), 2**41), lambda x: (x / 2**40 + 1) / 3),
    ],
    ids=["uniform", "normal", "truncated_normal", "exponential", "gumbel", "bits", "randint"],
)
def test_distribution(draw, distribution):
    levels = distribution(np.asarray(draw()).astype(float))
    assert 0 <= levels.min() < levels.max() <= 1
    # Kolmogorov's bound for a chance of 1 in 1,000.
    assert np.abs(np.sort(levels) - np.arange(COUNT) / COUNT).max() < 1.95 / COUNT**0.5
    assert abs(np.corrcoef(levels[1:], levels[:-1])[0, 1]) < 3.3 / COUNT**0.5


@pytest.mark.parametrize(
    ("draw", "chances"),
    [
        (lambda: random.bernoulli(0, 0.2, COUNT), [0.8, 0.2]),
        (lambda: random.randint(0, COUNT, -2, 3, dtype=tw.int8) + 2, [0.2] * 5),
        (
            lambda: random.categorical(0, tw.log(tw.asarray([0.1, 0, 0.6, 0.3]) * tw.ones((COUNT, 1)))),
            [0.1, 0, 0.6, 0.3],
        ),
        (lambda: random.dropout(0, tw.ones(COUNT), 0.5), [0.5, 0, 0.5]),
    ],
    ids=["bernoulli", "randint", "categorical", "dropout"],
)
def test_frequencies(draw, chances):
    counts = np.bincount(np.asarray(draw()).astype(int))
    assert (np.abs(counts - COUNT * np.array(chances)) <= 4 * np.sqrt(COUNT * np.array(chances))).all()


def test_half_precision_never_rounds_up_to_the_limit():
    drawn = np.asarray(random.uniform(0, COUNT, low=100, high=101, dtype=tw.float16))
    assert (drawn.dtype, drawn.min(), drawn.max()) == (np.float16, 100, 100.9375)


def test_permutation():
    order = np.asarray(random.permutation(0, 500))
    assert sorted(order) == list(range(500))
    assert abs(np.corrcoef(order, np.arange(500))[0, 1]) < 0.15
    rows = np.arange(1000, dtype=np.int32).reshape(500, 2)
    np.testing.assert_array_equal(random.permutation(0, rows), rows[order])


def test_keys_decide_the_numbers():
    key = random.key(7)
    keys = [key, *random.split(key, 3), random.fold_in(key, 0), random.fold_in(key, tw.asarray(1)), 7 + 2**32]
    assert len({tuple(random.bits(each, 6).tolist()) for each in keys}) == len(keys)
    assert random.bits(7, (2, 2)).reshape(-1).tolist() == random.bits(key, 6).tolist()[:4]


def test_a_compiled_function_takes_new_keys_and_sizes():
    noise, before = tw.jit(lambda key, x: random.bits(key, x.shape)), tw.stats().traces
    for seed, size in [(1, 6), (2, 9)]:
        assert noise(random.key(seed), tw.zeros(size)).tolist() == random.bits(seed, size).tolist()
    assert tw.stats().traces == before + 1


@pytest.mark.parametrize("draw", [random.split, random.fold_in, random.uniform, random.normal])
def test_a_draw_is_one_dispatch(draw):
    before = tw.stats().dispatches
    tw.eval(draw(0, 100))
    assert tw.stats().dispatches == before + 1


def test_a_key_without_a_seed_is_new_in_each_run():
    draw = tw.jit(lambda: random.bits(random.key(), 6))
    assert draw().tolist() != draw().tolist()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: random.key(0.5), "integer"),
        (lambda: random.normal((3, 4)), "random key"),
        (lambda: random.normal(0, -1), "negative"),
        (lambda: random.normal(0, 3, mean=tw.zeros((2, 3))), "broadcast"),
        (lambda: random.uniform(0, dtype=tw.int32), "floating-point"),
        (lambda: random.randint(0, 3, 5, 5), "empty"),
        (lambda: random.dropout(0, tw.ones(2), 1), "rate"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(tw.Error, match=words):
        call()
