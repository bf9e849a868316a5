"""Primitives that exist only between lowering and kernels."""

from __future__ import annotations

from tensorweft.graph import dtypes
from tensorweft.graph.node import PRIMITIVES, Node, Primitive, Type


def _infer_gemm(a: Node, b: Node, **_: object) -> Type:
    """`[batch, m, k] x [batch, k, n]`. Attributes: the `tile`, `half` factors, and whether the sums are `partial`."""
    return (*a.shape[:2], b.shape[2]), a.dtype


PRIMITIVES.update(
    gemm=Primitive("kernel", _infer_gemm, lambda a, b, **_: a @ b),
    # A Fourier transform along the last axis, given the roots of unity and the `radices` of its stages.
    short_fft=Primitive("kernel", lambda x, roots, radices: (x.shape, x.dtype), None),
    # A float32 sum as the float16 result that it stands for. It is rounded only if it is stored.
    demote=Primitive("elementwise", lambda x: (x.shape, dtypes.float16), lambda x: x),
    # Its operand; whatever is stored from it lies row-major.
    row_major=Primitive("view", lambda x: (x.shape, x.dtype), lambda x: x),
    # Its operand, stored row-major whatever fusion would prefer.
    keep=Primitive("elementwise", lambda x: (x.shape, x.dtype), lambda x: x),
)
