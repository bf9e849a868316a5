"""How a matrix product is dealt out to workgroups and threads, and whether a device has room for that."""

from __future__ import annotations

from typing import NamedTuple

from tensorweft.gpu.target import Target
from tensorweft.kernels import subgroup_matrix

_MOST_FRAGMENTS = 20  # of sums, which a subgroup holds in registers
_MOST_THREADS = 256


class Tile(NamedTuple):
    """A workgroup's share of the result, and a thread's part of that (on matrix units, a subgroup's)."""

    rows: int
    columns: int
    depth: int
    part_rows: int
    part_columns: int
    stages: int = 1
    uses_subgroup_matrix: bool = False
    slices: int = 1

    def __str__(self) -> str:
        form = f"{self.rows}x{self.columns}x{self.depth}/{self.part_rows}x{self.part_columns}"
        return form + "d" * (self.stages == 2) + "u" * self.uses_subgroup_matrix + f"s{self.slices}" * (self.slices > 1)

    @property
    def parts(self) -> int:
        return self.rows * self.columns // (self.part_rows * self.part_columns)

    def workgroup_bytes(self, target: Target) -> int:
        if self.uses_subgroup_matrix and (unit := target.matrix_unit):
            left = subgroup_matrix.padded_bytes(self.rows, self.depth, unit.component_type)
            right = subgroup_matrix.padded_bytes(self.depth, self.columns, unit.component_type)
            strips = subgroup_matrix.padded_bytes(self.parts * self.slices * unit.m, self.part_columns + 4, "f32")
            return max(left + right, strips)
        slice_sums = 4 * self.parts * self.slices * self.part_columns if self.slices > 1 else 0
        left, right = (self.stages * self.depth * (side + 4) for side in (self.rows, self.columns))
        return 4 * (left + max(right, slice_sums))

    def fits(self, target: Target) -> bool:
        if self.uses_subgroup_matrix and not self._suits_units(target):
            return False
        return self.workgroup_bytes(target) <= target.workgroup_bytes

    def _suits_units(self, target: Target) -> bool:
        unit = target.matrix_unit
        if unit is None or self.part_rows % unit.m or self.part_columns % unit.n:
            return False
        if self.depth % (self.slices * unit.k):
            return False
        fragments = self.part_rows * self.part_columns // (unit.m * unit.n)
        instructions = fragments * self.depth // (self.slices * unit.k)
        if fragments > _MOST_FRAGMENTS or instructions > (4 * _MOST_FRAGMENTS if target.unrolls else 2):
            return False
        team = self.slices * unit.subgroup_size
        if unit.m * self.part_columns % (4 * team):  # its threads store a strip in whole vec4s
            return False
        threads = self.parts * team
        return threads <= _MOST_THREADS and subgroup_matrix.allows_threads(target, threads)
