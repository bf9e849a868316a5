"""What a kernel family hands back: shader text and what to bind to it, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tensorweft.gpu.target import Shader
from tensorweft.graph.sym import Dim

STATUS_SLOT = -1


class Binding(NamedTuple):
    slot: int
    part: int  # which buffer of a tensor that spans several
    writable: bool


@dataclass(frozen=True)
class Launch:
    name: str
    source: str
    bindings: tuple[Binding, ...]
    uniforms: tuple[Dim, ...]  # each is taken modulo 2**32; the last is the first workgroup, zero unless split
    workgroups: Dim  # the runtime folds them into two dimensions where one is too short
    nodes: tuple[str, ...] = ()
    bytes_moved: Dim = 0
    flops: Dim = 0

    @property
    def shader(self) -> Shader:
        return Shader(self.source, tuple(binding.writable for binding in self.bindings))
