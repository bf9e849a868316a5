"""Seeded programs of views, joins, products and reductions, fused by the compiler, against NumPy."""

import numpy as np
import pytest

import tensorweft as tw


def softmax(xp, x):
    weights = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


def steps(xp, axis):
    def along(index):
        return (slice(None),) * axis + (index,)

    return [
        lambda x: xp.permute_dims(x, (1, 2, 0)),
        lambda x: xp.permute_dims(x, (0, 2, 1)),
        lambda x: xp.reshape(x, (x.shape[0] * x.shape[1], 1, x.shape[2])),
        lambda x: xp.reshape(x, (x.shape[2], x.shape[0], x.shape[1])),
        lambda x: x[along(slice(None, None, -2))],
        lambda x: xp.concat([x, x * 2], axis=axis),
        lambda x: xp.pad(x, [(4, 1) if other == axis else (0, 0) for other in range(3)]),
        lambda x: xp.tanh(x) + x,
        lambda x: x - xp.mean(x, axis=axis, keepdims=True) * 0.5,
        lambda x: x + xp.flip(x, axis=axis),
        lambda x: x @ (xp.matrix_transpose(x) @ x) / x.shape[1] / x.shape[2],
        lambda x: xp.take(x, xp.asarray([0, -1, 0, 0, -1]), axis=axis),
        lambda x: softmax(xp, x),
        lambda x: xp.where(x > 0, x, xp.roll(x, 1, axis=axis) * 0 + x / 2),
    ]


def program(xp, seed, x):
    rng = np.random.default_rng(seed)
    results = []
    for _ in range(7):
        choices = steps(xp, int(rng.integers(3)))
        x = choices[rng.integers(len(choices))](x)
        results.append(x)
    return [results[rng.integers(6)], x]


def check(seed):
    rng = np.random.default_rng(seed)
    jitted = tw.jit(lambda x: program(tw, seed, x))
    for run in (lambda x: program(tw, seed, x), jitted, jitted):
        x = rng.standard_normal(rng.choice([1, 3, 4, 8, 12, 17], 3)).astype(np.float32)
        for got, want in zip(run(tw.asarray(x)), program(np, seed, x.astype(np.float64)), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4 * np.abs(want).max() + 1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_random_programs(seed):
    check(seed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(10, 210))
def test_many_random_programs(seed):
    check(seed)
