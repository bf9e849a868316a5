"""Symbolic sizes against Python's integers."""

import json
import operator
import random

import pytest

import tensorweft as tw
from tensorweft.graph import expressions, sym
from tensorweft.graph.guards import Assumptions
from tensorweft.kernels.indices import ravel, reshaped, unravel

OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]


@pytest.mark.parametrize("seed", range(20))
def test_expressions_agree_with_integers(seed):
    rng = random.Random(seed)
    for _ in range(40):
        values = {"a": rng.randint(1, 40), "b": rng.randint(1, 9)}
        a, b = sym.variable("a"), sym.variable("b")
        values |= {"i": rng.randrange(4 * values["a"]), "j": rng.randrange(6)}
        sizes = [(a, values["a"]), (b, values["b"]), (b + 1, values["b"] + 1), (4 * a, 4 * values["a"])]
        sizes += [(n, n) for n in (2, 3, 4, 12)]
        pool = [*sizes, (sym.index_variable("i", 4 * a), values["i"]), (sym.index_variable("j", 6), values["j"])]
        for _ in range(6):
            apply = rng.choice(OPERATORS)
            left, right = rng.choice(pool[-3:]), rng.choice(pool if apply in OPERATORS[:2] else sizes)
            symbolic, number = apply(left[0], right[0]), apply(left[1], right[1])
            low, high = sym.bounds(symbolic)
            restored = expressions.from_json(json.loads(json.dumps(expressions.to_json(symbolic))))
            assert sym.substitute(symbolic, values) == number
            assert expressions.evaluator([symbolic, restored])(values) == [number, number]
            assert low <= number <= high
            pool.append((symbolic, number))


def test_splitting_and_joining_an_index_cancels():
    batch, length = sym.variable("batch"), sym.variable("length") + 1
    flat = sym.index_variable("flat", batch * length * 768)
    heads = reshaped(unravel(flat, (batch, length, 768)), (batch, length, 768), (batch * length, 12, 64))
    assert sym.same(ravel(heads, (batch * length, 12, 64)), flat)


def test_comparisons_record_guards_that_hold_exactly_where_the_answer_does():
    n = sym.variable("n")
    assumptions = Assumptions({"n": 10})
    with assumptions.active():
        assert [n > 0, n < 16, n % 2 == 0, n != 4] == [True] * 4
    holds = expressions.checker(assumptions.guards)
    assert [size for size in range(1, 30) if holds({"n": size})] == [2, 6, 8, 10, 12, 14]


def test_equal_sizes_are_unified():
    a, b, c = map(sym.variable, "abc")
    assumptions = Assumptions({"a": 3, "b": 4, "c": 8})
    with assumptions.active():
        assert [b == a + 1, c == 2 * b] == [True, True]
    assert sym.same(assumptions.equalities()["c"], 2 * a + 2)


def test_a_size_outside_its_trace_is_an_error():
    with pytest.raises(tw.Error, match="outside the trace"):
        int(sym.variable("n"))
