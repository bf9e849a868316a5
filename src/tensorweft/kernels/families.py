"""Which family writes the kernel for each primitive. Any other node is computed by the general map kernel."""

from __future__ import annotations

from collections.abc import Callable

from tensorweft.kernels.attention import emit_attention
from tensorweft.kernels.concat import emit_concat
from tensorweft.kernels.gemm import emit_gemm
from tensorweft.kernels.launch import Launch
from tensorweft.kernels.reduce import emit_reduce
from tensorweft.kernels.rows import emit_rows
from tensorweft.kernels.task import Task

FAMILIES: dict[str, Callable[[Task], list[Launch]]] = {
    "attention": emit_attention,
    "concat": emit_concat,
    "gemm": emit_gemm,
    "normalize": emit_rows,
    "reduce": emit_reduce,
    "softmax": emit_rows,
}
# These store each element once, through `Kernel.writer`, so the steps that follow them can join their task.
TAKE_EPILOGUES = {"attention", "gemm", "normalize", "reduce", "softmax"}
