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
        if fragments > _MOST_FRAGMENTS or fragments * self.depth // unit.k > 4 * _MOST_FRAGMENTS:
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


TILES = [
    Tile(128, 128, 8, 8, 8),
    Tile(128, 64, 16, 8, 8),
    Tile(64, 64, 16, 4, 4),
    Tile(32, 64, 16, 4, 4),
    Tile(32, 32, 32, 4, 4, slices=2),
    Tile(128, 32, 16, 4, 4),
    Tile(16, 32, 64, 4, 4, slices=4),
    Tile(128, 128, 32, 64, 64, 1, True),
    Tile(64, 64, 64, 32, 32, 1, True),
    Tile(32, 32, 32, 16, 16, 2, True),
    Tile(32, 32, 64, 16, 16, 2, True),
]


def _estimate(problem: Problem, variant: Variant, target: Target) -> float:
    tile, splits = variant
    cores = max(target.parallelism // 512, 1)
    groups = problem.batch * splits * math.ceil(problem.rows / tile.rows) * math.ceil(problem.columns / tile.columns)
    steps = math.ceil(problem.depth / splits / tile.depth)
    efficiency = 1 / (1 + 2 / tile.part_rows + 2 / tile.part_columns)
    step_time = tile.rows * tile.columns * tile.depth / (220e3 * efficiency * (5 if tile.on_units else 1))
    walk = (steps + 2) * max(math.ceil(groups / cores) * step_time, 0.6)
    return walk + (splits > 1) * (3 + splits * problem.batch * problem.rows * problem.columns * 8 / 2e6)


@functools.lru_cache(maxsize=1024)
def ranked_variants(problem: Problem, target: Target) -> list[Variant]:
    """All variants that the target can run, the likeliest winner first."""
    fewest = math.ceil(problem.depth / _LONGEST_WALK)
    splits = [n for n in (2, 3, 4, 6, 8, 9, 12, 16, 18) if n > fewest and problem.depth % (16 * n) == 0]
    splits += [n for n in (32, 128, 512) if n > fewest and problem.depth >= 256 * n]
    tiles = [tile for tile in TILES if tile.fits(target) and (problem.half or not tile.on_units)]
    variants = [Variant(tile, n) for tile in tiles for n in (fewest, *splits)]
    return sorted(variants, key=lambda variant: _estimate(problem, variant, target))
