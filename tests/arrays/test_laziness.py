"""Unjitted code fuses, reuses its plans and keeps its pending work bounded."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorweft as tw
from tensorweft.tensor import pending


def test_a_chain_of_ten_operators_is_one_dispatch():
    def chain(xp, x):
        return xp.sqrt(xp.abs(xp.tanh(x * 0.5 + 1.0) * x - 0.25) + 2.0) * 3.0 - x

    x = np.linspace(-3, 3, 4096, dtype=np.float32)
    before = tw.stats().dispatches
    assert_allclose(chain(tw, tw.asarray(x)), chain(np, x), rtol=1e-5)
    assert tw.stats().dispatches - before == 1


def test_a_loop_of_100_000_steps_stays_bounded_and_reuses_its_plans():
    def advance(x, steps):
        for _ in range(steps):
            x = x + 1
        return x

    plans = tw.stats().plans_compiled
    x = advance(tw.asarray(np.zeros(8, np.int32)), 94_000)
    tracemalloc.start()
    x = advance(x, 6000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20
    assert x.tolist() == [100_000] * 8
    assert tw.stats().plans_compiled - plans <= 3


def test_pending_work_does_not_retain_every_input(monkeypatch):
    monkeypatch.setattr(pending, "_MAX_RETAINED_BYTES", 1 << 20)
    chunk, total = np.ones(1 << 16, np.float32), tw.zeros(1 << 16)
    for _ in range(8):
        total += chunk
    tracemalloc.start()
    for _ in range(92):
        total += chunk
    retained, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained < 30 * chunk.nbytes
    assert_array_equal(total, 100 * chunk)


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i] * 2,
        lambda x, i: x[:, i],
        lambda x, i: x[4 * (i // 2) : 4 * (i // 2) + 8, i : i + 4].sum(axis=0),
        lambda x, i: x[i : i + 16] @ x[:, 63 - i : 55 - i : -1],
    ],
)
def test_moving_slices_share_a_plan(pick):
    host = np.random.default_rng(0).integers(-9, 9, (64, 64)).astype(np.float32)
    x, plans = tw.asarray(host), tw.stats().plans_compiled
    for i in [0, 4, 8, *range(28)]:
        assert_array_equal(pick(x, i), pick(host, i))
    assert tw.stats().plans_compiled - plans <= 5


def test_moving_assignments_share_a_plan():
    host = np.zeros((30, 8), np.float32)
    x, plans = tw.asarray(host), tw.stats().plans_compiled
    for i in range(30):
        x[i, 2:] = host[i, 2:] = np.arange(6) + i
        assert_array_equal(x, host)
    assert tw.stats().plans_compiled - plans <= 4


def test_eval_computes_nested_tensors_once():
    x = tw.asarray(np.arange(8.0, dtype=np.float32))
    state = {"a": [x + 1], "b": (x * 2, None)}
    tw.eval(state)
    before = tw.stats().dispatches
    assert (state["a"][0].tolist()[3], state["b"][0].tolist()[3]) == (4, 6)
    assert tw.stats().dispatches == before


def test_a_long_chain_of_long_functions_is_split_for_the_driver():
    def iterate(x):
        for _ in range(40):
            x = (x + 1) ** 0.75
        return x

    x, before = np.linspace(0, 9, 8, dtype=np.float32), tw.stats().dispatches
    assert_allclose(iterate(tw.asarray(x)), iterate(x), rtol=1e-5)
    assert 2 <= tw.stats().dispatches - before <= 4


def test_eval_reaches_into_dataclasses():
    @dataclass
    class Layer:
        weight: tw.Tensor

    layer = Layer(tw.arange(50.0) * 2)
    before = tw.stats().dispatches
    tw.eval(layer)
    assert tw.stats().dispatches == before + 1
