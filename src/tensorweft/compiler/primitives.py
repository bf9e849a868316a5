"""Primitives that exist only between lowering and kernels."""

from __future__ import annotations

from tensorweft.graph import build, dtypes
from tensorweft.graph.dtypes import DType
from tensorweft.graph.movement import Ints, window_counts
from tensorweft.graph.node import PRIMITIVES, Node, Primitive, Type, apply


def narrowed(sums: Node, dtype: DType) -> Node:
    return apply("demote", sums) if (sums.dtype, dtype) == (dtypes.float32, dtypes.float16) else build.cast(sums, dtype)


def _infer_gemm(a: Node, b: Node, **_: object) -> Type:
    """`[batch, m, k] x [batch, k, n]`. Attributes: the `tile`, `half` factors, and whether the sums are `partial`."""
    return (*a.shape[:2], b.shape[2]), a.dtype


def _infer_direct_conv(x: Node, w: Node, strides: Ints, dilations: Ints, groups: int) -> Type:
    """A 2-D `conv` of an image that is padded already."""
    return (x.shape[0], *window_counts(x.shape[1:3], w.shape[:2], strides, dilations), w.shape[3]), x.dtype


PRIMITIVES.update(
    direct_conv=Primitive("kernel", _infer_direct_conv, None),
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
