"""What a device can do and what it is given to run, as plain data for the compiler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

NEEDS_BOUNDS_CHECKS = "// needs bounds checks"  # a line in shaders that hold a user's own code


class Shader(NamedTuple):
    """Binding 0 is the uniform block; storage bindings follow, each writable or not."""

    source: str
    writable: tuple[bool, ...]


class MatrixUnit(NamedTuple):
    """A subgroup instruction for `[m, k] x [k, n]` with float16 factors and float32 sums."""

    m: int
    n: int
    k: int
    subgroup_size: int


@dataclass(frozen=True)
class Target:
    """The defaults are what WebGPU guarantees everywhere."""

    compiler: Literal["naga", "tint"] = "tint"
    binding_bytes: int = 128 << 20
    storage_bindings: int = 8
    workgroup_bytes: int = 16 << 10
    f16: bool = False
    f64: bool = False
    subgroups: bool = False
    matrix_unit: MatrixUnit | None = None
    # Whether a thread may store at any address. A fragment shader can write only its own texel.
    stores_anywhere: bool = True
    # Whether inner loops are spelled out. Software drivers would take seconds to compile them.
    unrolls: bool = False
    # How many threads it takes to keep the device busy; small problems are split to approach it.
    parallelism: int = 1 << 14
