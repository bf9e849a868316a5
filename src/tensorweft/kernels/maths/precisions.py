"""What the `$names` in the generic WGSL files stand for in single and in double precision."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np


def _series(coefficient: Callable[[int], float], reach: float, epsilon: float) -> str:
    """The terms after the first of a power series, divided by its variable `s`, as many as matter for |s| <= reach."""
    orders = itertools.takewhile(lambda n: abs(coefficient(n)) * reach**n > epsilon / 4, itertools.count(1))
    *leading, last = map(coefficient, orders)
    return "".join(f"({value!r} + s * " for value in leading) + repr(last) + ")" * len(leading)


def _precision(bits: int, far_angle: float, half_pi: tuple[str, str, str]) -> dict[str, object]:
    """`half_pi` is a sum whose first two parts can be multiplied exactly by the quarter turns up to `far_angle`."""
    info, word = np.finfo(f"float{bits}"), f"u{bits}"
    epsilon, infinity = float(info.eps), (2**info.nexp - 1) << info.nmant
    eighth_turn = math.pi / 4
    return {
        "f": f"f{bits}",
        "u": word,
        "c": f"c{2 * bits}",
        "fraction_bits": f"{info.nmant}u",
        "exponent_bits": f"{info.nexp}u",
        "bias": info.maxexp - 1,
        "magnitude_mask": f"{word}({2 ** (bits - 1) - 1:#x})",
        "infinity_bits": f"{word}({infinity:#x})",
        "nan_bits": f"{word}({infinity | 1 << info.nmant - 1:#x})",
        "epsilon": epsilon,
        "ln2": math.log(2),
        "pi": math.pi,
        "far_angle": far_angle,
        **dict(zip(("half_pi_high", "half_pi_middle", "half_pi_low"), half_pi, strict=True)),
        "exp_series": _series(lambda n: 1 / math.factorial(n + 1), 0.7, epsilon),
        "artanh_series": _series(lambda n: 1 / (2 * n + 1), 0.172**2, epsilon),
        "arctan_series": _series(lambda n: (-1) ** n / (2 * n + 1), math.tan(eighth_turn / 2) ** 2, epsilon),
        "sin_series": _series(lambda n: (-1) ** n / math.factorial(2 * n + 1), eighth_turn**2, epsilon),
        "cos_series": _series(lambda n: (-1) ** n / math.factorial(2 * n), eighth_turn**2, epsilon),
    }


PRECISIONS = (
    _precision(32, 512.0, ("0x1.922p+0", "-0x1.2afp-18", "0x1.0b4612p-34")),
    _precision(64, 2.0**20, ("0x1.921fb544p+0", "0x1.0b4611a6p-34", "0x1.3198a2e037073p-69")),
)
