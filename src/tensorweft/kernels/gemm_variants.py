"""The ways to tile a matrix product, and an estimate of each one's time."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from tensorweft.gpu.target import Target

_MOST_FRAGMENTS = 16  # of sums, which a subgroup holds in registers
_LONGEST_WALK = 1 << 14  # software drivers end loops silently after 65,535 turns


class Tile(NamedTuple):
    """A workgroup's share of the result, and a thread's part of that (on matrix units, a subgroup's)."""

    rows: int
    columns: int
    depth: int
    part_rows: int
    part_columns: int
    stages: int = 1
    on_units: bool = False
    slices: int = 1

    def __str__(self) -> str:
        form = f"{self.rows}x{self.columns}x{self.depth}/{self.part_rows}x{self.part_columns}"
        return form + "d" * (self.stages == 2) + "u" * self.on_units + f"s{self.slices}" * (self.slices > 1)

    @property
    def parts(self) -> int:
        return self.rows * self.columns // (self.part_rows * self.part_columns)

    def fits(self, target: Target) -> bool:
        if not self.on_units:
            slice_sums = 4 * self.parts * self.slices * self.part_columns if self.slices > 1 else 0
            left, right = (self.stages * self.depth * (side + 4) for side in (self.rows, self.columns))
            return 4 * (left + max(right, slice_sums)) <= target.workgroup_bytes
        unit = target.matrix_unit
        if unit is None or self.part_rows % unit.m or self.part_columns % unit.n or self.depth % unit.k:
            return False
        fragments = self.part_rows * self.part_columns // (unit.m * unit.n)
        instructions = fragments * self.depth // unit.k
        if fragments > _MOST_FRAGMENTS or instructions > (4 * _MOST_FRAGMENTS if target.unrolls else 2):
            return False
        halves = self.rows * (self.depth + 8) + self.depth * (self.columns + 8)
        needed = max(2 * self.stages * halves, 4 * self.parts * unit.m * (self.part_columns + 4))
        return self.parts * unit.subgroup_size <= 256 and needed <= target.workgroup_bytes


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

    def __str__(self) -> str:
        return f"{'f16' if self.half else 'f32'} {self.batch}x{self.rows}x{self.columns}x{self.depth}"


class Speed(NamedTuple):
    """Fitted to timings of 45 shapes and of whole models on an NVIDIA H200. Elsewhere the autotuner corrects it."""

    rate: float  # thousands of multiply-adds a microsecond, on one busy core
    latency: float  # microseconds for one step along the depth, on an idle core
    overhead: int  # the cost of starting and storing a tile, as extra depth


TILES = {
    Tile(128, 128, 16, 8, 16): Speed(190, 1.9, 60),
    Tile(128, 128, 8, 8, 8, stages=2): Speed(170, 0.4, 13),
    Tile(128, 64, 16, 8, 8): Speed(172, 0.72, 17),
    Tile(64, 128, 16, 8, 8): Speed(176, 0.67, 16),
    Tile(128, 32, 16, 8, 4): Speed(138, 0.33, 10),
    Tile(64, 64, 16, 8, 4): Speed(144, 0.38, 8),
    Tile(64, 64, 32, 8, 4, slices=2): Speed(138, 0.3, 37),
    Tile(32, 64, 32, 8, 4, slices=2): Speed(132, 0.39, 20),
    Tile(32, 32, 64, 8, 4, slices=8): Speed(102, 0.19, 86),
    Tile(32, 32, 32, 4, 4, slices=2): Speed(97, 0.23, 20),
    Tile(16, 32, 64, 4, 4, slices=4): Speed(87, 0.3, 39),
    Tile(128, 256, 32, 64, 64, on_units=True): Speed(860, 1, 220),
    Tile(128, 128, 32, 64, 64, on_units=True): Speed(880, 0.9, 150),
    Tile(128, 128, 64, 64, 32, on_units=True): Speed(829, 0.8, 82),
    Tile(128, 64, 64, 32, 32, on_units=True): Speed(680, 0.6, 102),
    Tile(128, 32, 32, 32, 32, on_units=True): Speed(481, 0.52, 64),
    Tile(64, 64, 128, 32, 16, on_units=True): Speed(519, 0.6, 118),
    Tile(64, 64, 64, 32, 32, on_units=True): Speed(617, 0.9, 75),
    Tile(64, 64, 32, 32, 32, stages=2, on_units=True): Speed(545, 0.34, 80),
    Tile(32, 64, 128, 16, 16, on_units=True): Speed(400, 0.6, 100),
    Tile(32, 64, 64, 16, 32, on_units=True): Speed(500, 0.72, 105),
    Tile(32, 32, 128, 16, 16, on_units=True): Speed(317, 0.76, 110),
    Tile(32, 32, 64, 16, 16, on_units=True): Speed(335, 0.6, 99),
    Tile(16, 16, 16, 8, 8, on_units=True): Speed(200, 0.6, 16),  # for software drivers, and not fitted
}
_SPLIT_MICROSECONDS = 3.0  # one more launch, on the device and on the host
_PARTIAL_SUMS_A_MICROSECOND = 7e5


def estimate(problem: Problem, variant: Variant, target: Target) -> float:
    """Microseconds: a blend of the time that the busiest core computes and the time that one tile waits."""
    tile, splits = variant
    speed, cores = TILES[tile], max(target.parallelism // 496, 1)
    groups = problem.batch * splits * math.ceil(problem.rows / tile.rows) * math.ceil(problem.columns / tile.columns)
    steps = math.ceil(problem.depth / splits / tile.depth)
    work = math.ceil(groups / cores) * (steps * tile.depth + speed.overhead) * tile.rows * tile.columns
    partial_sums = splits * problem.batch * problem.rows * problem.columns
    adding = _SPLIT_MICROSECONDS + partial_sums / _PARTIAL_SUMS_A_MICROSECOND if splits > 1 else 0
    return math.hypot(work / speed.rate / 1e3, steps * speed.latency) + adding


def expected_microseconds(problem: Problem, target: Target) -> float:
    return estimate(problem, ranked_variants(problem, target)[0], target)


@functools.lru_cache(maxsize=1024)
def ranked_variants(problem: Problem, target: Target) -> list[Variant]:
    """All variants that the target can run, the likeliest winner first."""
    fewest = math.ceil(problem.depth / _LONGEST_WALK)
    splits = [n for n in (2, 3, 4, 6, 8, 9, 12, 16, 18) if n > fewest and problem.depth % (32 * n) == 0]
    splits += [n for n in (32, 128, 512) if n > fewest and problem.depth >= 256 * n]
    tiles = [tile for tile in TILES if tile.fits(target) and (problem.half or not tile.on_units)]
    variants = [Variant(tile, n) for tile in tiles for n in (fewest, *splits)]
    return sorted(variants, key=lambda variant: estimate(problem, variant, target))
