"""Symbolic sizes as JSON and as fast Python functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorweft.errors import ModelError
from tensorweft.graph import sym
from tensorweft.graph.guards import Guard
from tensorweft.graph.sym import Atom, Dim, Sym

Sizes = Mapping[str, int]


def to_json(value: Dim) -> Any:
    """An integer, a variable's name, or `[operator, *operands]` with `+`, `*` or the flooring `//`."""
    if not isinstance(value, Sym):
        return int(value)

    def joined(operator: str, operands: list[Any]) -> Any:
        return operands[0] if len(operands) == 1 else [operator, *operands]

    def factor(atom: Atom) -> Any:
        return atom.name or ["//", to_json(atom.numerator), to_json(atom.divisor)]

    terms = value.terms.items()
    return joined("+", [joined("*", [c] * (c != 1 or not m) + [factor(atom) for atom in m]) for m, c in terms])


def from_json(data: Any) -> Dim:
    match data:
        case int():
            return data
        case str():
            return sym.variable(data, -(2**63), 2**63)
        case ["+", *operands]:
            return sum(map(from_json, operands))
        case ["*", *operands]:
            return sym.product(map(from_json, operands))
        case ["//", numerator, divisor]:
            return from_json(numerator) // from_json(divisor)
    raise ModelError(f"{data!r} is not a size expression")


def _source(data: Any) -> str:
    if isinstance(data, list):
        return "(" + str(data[0]).join(map(_source, data[1:])) + ")"
    return f"sizes[{data!r}]" if isinstance(data, str) else str(data)


def _function(body: str) -> Any:
    # The text holds only integers, operators and quoted names.
    return eval(f"lambda sizes: {body}", {"__builtins__": {}})


def evaluator(values: Sequence[Dim]) -> Callable[[Sizes], list[int]]:
    """One function that computes all of `values`."""
    if not any(isinstance(value, Sym) for value in values):
        fixed = [int(value) for value in values]
        return lambda sizes: fixed
    return _function("[" + ",".join(_source(to_json(value)) for value in values) + "]")  # type: ignore[no-any-return]


def checker(guards: Sequence[Guard]) -> Callable[[Sizes], bool]:
    """One function that tests `guards` in order, so an earlier one protects a later one's division."""
    if not guards:
        return lambda sizes: True
    tests = (f"{_source(to_json(value))}{relation}0" for value, relation in guards)
    return _function(" and ".join(tests))  # type: ignore[no-any-return]
