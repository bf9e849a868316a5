"""Which family writes the kernel for each primitive. Any other node is computed by the general map kernel."""

from __future__ import annotations

from collections.abc import Callable

from tensorweft.kernels.attention import emit_attention
from tensorweft.kernels.concat import emit_append, emit_concat
from tensorweft.kernels.custom import emit_custom
from tensorweft.kernels.decode_attention import emit_decode_attention
from tensorweft.kernels.direct_conv import emit_direct_conv
from tensorweft.kernels.expanding_conv import emit_expanding_conv
from tensorweft.kernels.fft import emit_short_fft
from tensorweft.kernels.gemm import emit_gemm
from tensorweft.kernels.launch import Launch
from tensorweft.kernels.packed_gemv import emit_packed_gemv
from tensorweft.kernels.reduce import emit_reduce
from tensorweft.kernels.rows import emit_rows
from tensorweft.kernels.scan import emit_scan
from tensorweft.kernels.scatter import emit_scatter
from tensorweft.kernels.sort import emit_argsort
from tensorweft.kernels.task import Task

FAMILIES: dict[str, Callable[[Task], list[Launch]]] = {
    "append": emit_append,
    "argsort": emit_argsort,
    "attention": emit_attention,
    "concat": emit_concat,
    "custom": emit_custom,
    "decode_attention": emit_decode_attention,
    "direct_conv": emit_direct_conv,
    "expanding_conv": emit_expanding_conv,
    "gemm": emit_gemm,
    "normalize": emit_rows,
    "packed_gemv": emit_packed_gemv,
    "reduce": emit_reduce,
    "reserve": lambda task: [],
    "scan": emit_scan,
    "scatter": emit_scatter,
    "short_fft": emit_short_fft,
    "softmax": emit_rows,
}
# These store each element once, through `Kernel.writer`, so the steps that follow them can join their task.
TAKE_EPILOGUES = {"argsort", "attention", "custom", "gemm", "normalize", "reduce", "scan", "short_fft", "softmax"}
TAKE_EPILOGUES |= {"direct_conv", "expanding_conv", "packed_gemv"}
TAKE_EPILOGUES |= {"conv", "matmul"}  # only the texture back end leaves these unlowered
# How many bindings these need for passing data between their launches.
SCRATCH_BINDINGS = {"argsort": 2, "scan": 1}
