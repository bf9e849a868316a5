"""The tiles that each vendor's GPUs may use for a matrix product, and how fast each is expected to be."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tensorweft.gpu.target import Vendor
from tensorweft.kernels.tile_shapes import Tile


class Speed(NamedTuple):
    rate: float  # thousands of multiply-adds a microsecond, on one busy core
    latency: float  # microseconds for one step along the depth, on an idle core
    overhead: int  # the cost of starting and storing a tile, as extra depth


# Fitted on an H200. The timings were of the products inside 13 models, with each tile forced in turn, and of 56 bare
# shapes. Bare shapes alone mislead: their factors stay in the cache. The tiles on matrix units were fitted to 57
# products and convolutions of small and large models, with their epilogues and with weights that came from memory.
_NVIDIA = {
    Tile(128, 128, 16, 8, 16): Speed(230, 1.87, 66),
    Tile(128, 128, 8, 8, 8, stages=2): Speed(208, 0.59, 16),
    Tile(128, 64, 16, 8, 8): Speed(230, 1.08, 56),
    Tile(64, 128, 16, 8, 8): Speed(230, 1.07, 56),
    Tile(64, 96, 16, 4, 12): Speed(212, 0.91, 35),
    Tile(128, 32, 16, 8, 4): Speed(179, 0.68, 32),
    Tile(64, 64, 32, 8, 4, slices=2): Speed(136, 0.29, 44),
    Tile(64, 64, 16, 8, 4): Speed(189, 0.67, 24),
    Tile(32, 128, 16, 8, 4): Speed(191, 0.64, 28),
    Tile(48, 64, 32, 12, 4, slices=2): Speed(201, 0.98, 88),
    Tile(32, 64, 32, 8, 4, slices=2): Speed(184, 0.73, 60),
    Tile(32, 64, 32, 4, 4, slices=2): Speed(147, 0.4, 9),
    Tile(32, 32, 64, 8, 4, slices=8): Speed(108, 0.21, 80),
    Tile(32, 32, 32, 8, 4, slices=4): Speed(163, 0.43, 55),
    Tile(32, 32, 32, 4, 4, slices=2): Speed(144, 0.42, 31),
    Tile(16, 32, 64, 4, 4, slices=4): Speed(121, 0.45, 39),
    Tile(128, 256, 32, 64, 64, uses_subgroup_matrix=True): Speed(1319, 0.61, 163),
    Tile(128, 192, 32, 64, 48, uses_subgroup_matrix=True): Speed(1272, 0.6, 195),
    Tile(128, 128, 64, 64, 32, uses_subgroup_matrix=True): Speed(1158, 0.79, 153),
    Tile(128, 128, 32, 64, 64, uses_subgroup_matrix=True): Speed(1613, 0.86, 194),
    Tile(128, 128, 32, 64, 32, uses_subgroup_matrix=True): Speed(854, 0.37, 51),
    Tile(128, 96, 64, 32, 48, uses_subgroup_matrix=True): Speed(1160, 0.85, 165),
    Tile(128, 64, 64, 32, 32, uses_subgroup_matrix=True): Speed(1212, 0.7, 181),
    Tile(128, 160, 32, 64, 80, uses_subgroup_matrix=True): Speed(1686, 1.27, 180),
    Tile(96, 128, 64, 48, 64, uses_subgroup_matrix=True, slices=2): Speed(1061, 0.68, 181),
    Tile(96, 128, 32, 48, 64, uses_subgroup_matrix=True): Speed(1445, 0.74, 188),
    Tile(128, 64, 32, 64, 32, uses_subgroup_matrix=True): Speed(850, 0.56, 76),
    Tile(128, 32, 32, 32, 32, uses_subgroup_matrix=True): Speed(629, 0.48, 49),
    Tile(64, 64, 128, 32, 16, uses_subgroup_matrix=True): Speed(506, 0.51, 73),
    Tile(64, 64, 64, 32, 32, uses_subgroup_matrix=True): Speed(1373, 0.8, 204),
    Tile(64, 64, 64, 32, 16, uses_subgroup_matrix=True): Speed(675, 0.5, 87),
    Tile(64, 64, 32, 32, 32, uses_subgroup_matrix=True): Speed(796, 0.46, 60),
    Tile(32, 64, 128, 16, 16, uses_subgroup_matrix=True): Speed(521, 0.85, 72),
    Tile(32, 64, 64, 16, 32, uses_subgroup_matrix=True): Speed(566, 0.52, 55),
    Tile(32, 32, 128, 16, 16, uses_subgroup_matrix=True): Speed(426, 0.86, 131),
    Tile(32, 32, 64, 16, 16, uses_subgroup_matrix=True): Speed(356, 0.44, 10),
    Tile(16, 16, 16, 8, 8, uses_subgroup_matrix=True): Speed(200, 0.6, 16),  # for software drivers, and not fitted
}


class Core(NamedTuple):
    """The nominal peak of one core."""

    gigahertz: float
    lanes: int  # float32 multiply-adds in a cycle
    matrix_lanes: int  # multiply-adds in a cycle on matrix units


_STAGING_INSTRUCTIONS = 8  # to bring one element from memory into workgroup memory
_MEMORY_MICROSECONDS = 0.5  # until a load arrives
_SUBGROUP_SIZE = 32


def _model_speed(tile: Tile, core: Core) -> Speed:
    """For a GPU that nobody has timed: count the instructions that come with each multiply-add.

    That ranks tiles by how often they reuse what they load. The autotuner corrects it on the device.
    """
    reading = 1 / tile.part_rows + 1 / tile.part_columns  # elements of workgroup memory
    staging = _STAGING_INSTRUCTIONS * (1 / tile.rows + 1 / tile.columns)
    multiplying = core.lanes / core.matrix_lanes if tile.uses_subgroup_matrix else 1
    instructions = multiplying + reading + staging
    threads = tile.parts * (_SUBGROUP_SIZE if tile.uses_subgroup_matrix else tile.slices)
    cycles_a_step = instructions * tile.rows * tile.columns * tile.depth / threads
    passes_through_workgroup_memory = tile.uses_subgroup_matrix or tile.slices > 1
    return Speed(
        rate=core.gigahertz * core.lanes / instructions,
        latency=_MEMORY_MICROSECONDS + cycles_a_step / (1000 * core.gigahertz),
        overhead=64 if passes_through_workgroup_memory else 32,
    )


def _model_speeds(core: Core, tiles: Iterable[Tile]) -> dict[Tile, Speed]:
    return {tile: _model_speed(tile, core) for tile in tiles}


def _on_units(rows: int, columns: int, depth: int, part_rows: int, part_columns: int) -> Tile:
    return Tile(rows, columns, depth, part_rows, part_columns, uses_subgroup_matrix=True)


# At most 32 sums in a thread. The first is ggml's medium tile, the largest that it uses on these GPUs without units.
_MODEST_TILES = [
    Tile(64, 64, 16, 8, 4),
    Tile(64, 64, 16, 4, 4),
    Tile(128, 32, 16, 8, 4),
    Tile(32, 128, 16, 8, 4),
    Tile(32, 64, 32, 4, 4, slices=2),
    Tile(32, 32, 32, 4, 4, slices=2),
    Tile(16, 32, 64, 4, 4, slices=4),
]
# The first three are MLX's.
_APPLE_UNIT_TILES = [
    _on_units(64, 64, 16, 32, 32),
    _on_units(64, 32, 32, 32, 16),
    _on_units(32, 64, 16, 32, 32),
    _on_units(32, 32, 32, 16, 16),
    _on_units(16, 32, 32, 8, 16),
]
# A subgroup sums at most 32 by 32, as in ggml's tiles for Xe2 and its medium one elsewhere.
_HALF_UNIT_TILES = [
    _on_units(128, 64, 32, 32, 32),
    _on_units(64, 128, 32, 32, 32),
    _on_units(64, 64, 32, 32, 32),
    _on_units(128, 32, 32, 32, 32),
    _on_units(32, 64, 64, 16, 32),
    _on_units(32, 32, 64, 16, 16),
]
# With 64 sums in a thread, these still leave room for two waves on a SIMD.
_AMD_TILES = [Tile(128, 128, 8, 8, 8, stages=2), _on_units(128, 128, 32, 64, 32)]

TILE_SPEEDS: dict[Vendor, dict[Tile, Speed]] = {
    "nvidia": _NVIDIA,
    # Apple's matrix instructions run on its ordinary lanes; what they save is reads and registers.
    "apple": _model_speeds(Core(1.3, lanes=128, matrix_lanes=128), _MODEST_TILES + _APPLE_UNIT_TILES),
    "amd": _model_speeds(Core(2.2, lanes=128, matrix_lanes=512), _MODEST_TILES + _HALF_UNIT_TILES + _AMD_TILES),
    "intel": _model_speeds(Core(1.8, lanes=128, matrix_lanes=1024), _MODEST_TILES + _HALF_UNIT_TILES),
}
