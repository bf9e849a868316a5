"""Ranks the ways to tile a matrix product by an estimate of each one's time."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from tensorweft.gpu.target import Target
from tensorweft.kernels import subgroup_matrix
from tensorweft.kernels.tile_shapes import Tile
from tensorweft.kernels.tile_speeds import TILE_SPEEDS
from tensorweft.kernels.vendor_defaults import defaults_vendor, relative_bandwidth

_LONGEST_WALK = 1 << 14  # software drivers end loops silently after 65,535 turns
_SPLIT_MICROSECONDS = 3.0  # one more launch, on the device and on the host
_PARTIAL_SUMS_A_MICROSECOND = 7e5  # on an H200


class Variant(NamedTuple):
    tile: Tile
    splits: int  # parts of the depth that are summed apart and added afterwards

    def __str__(self) -> str:
        return f"{self.tile} split {self.splits}"


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int
    half: bool  # whether the factors may be rounded to float16
    integers: bool = False


def list_tiles(target: Target) -> list[Tile]:
    return [tile for tile in TILE_SPEEDS[defaults_vendor(target)] if tile.fits(target)]


def estimate(problem: Problem, variant: Variant, target: Target) -> float:
    """Microseconds: a blend of the time that the busiest core computes and the time that its tiles wait."""
    tile, splits = variant
    speed = TILE_SPEEDS[defaults_vendor(target)][tile]
    groups = problem.batch * splits * math.ceil(problem.rows / tile.rows) * math.ceil(problem.columns / tile.columns)
    steps = math.ceil(problem.depth / splits / tile.depth)
    on_a_core = math.ceil(groups / target.cores)
    waves = math.ceil(on_a_core / max(target.core_workgroup_bytes // tile.workgroup_bytes(target), 1))
    work = on_a_core * (steps * tile.depth + speed.overhead) * tile.rows * tile.columns
    partial_sums = splits * problem.batch * problem.rows * problem.columns
    adding_rate = _PARTIAL_SUMS_A_MICROSECOND * relative_bandwidth(target)
    adding = _SPLIT_MICROSECONDS + partial_sums / adding_rate if splits > 1 else 0
    return math.hypot(work / speed.rate / 1e3, waves * steps * speed.latency) + adding


def expected_microseconds(problem: Problem, target: Target) -> float:
    return estimate(problem, ranked_variants(problem, target)[0], target)


@functools.lru_cache(maxsize=1024)
def ranked_variants(problem: Problem, target: Target) -> list[Variant]:
    """All variants that the target can run, the likeliest winner first."""
    fewest = math.ceil(problem.depth / _LONGEST_WALK)
    splits = [n for n in (2, 3, 4, 6, 8, 9, 12, 16, 18) if n > fewest and problem.depth % (32 * n) == 0]
    splits += [n for n in (32, 128, 512) if n > fewest and problem.depth >= 256 * n]
    may_use_units = not problem.integers and subgroup_matrix.can_multiply(target, problem.half)
    tiles = [tile for tile in list_tiles(target) if may_use_units or not tile.uses_subgroup_matrix]
    variants = [Variant(tile, n) for tile in tiles for n in (fewest, *splits)]
    return sorted(variants, key=lambda variant: estimate(problem, variant, target))
