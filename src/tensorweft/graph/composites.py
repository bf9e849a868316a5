"""Named composites. A fused kernel runs them; their decomposition is their meaning, gradient and fallback."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweft.errors import DTypeError, ShapeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.elementwise import joint_shape
from tensorweft.graph.node import PRIMITIVES, Node, Primitive, Type, apply
from tensorweft.graph.sym import Shape


def _infer_row(x: Node, **_: object) -> Type:
    if x.ndim == 0:
        raise ShapeError("softmax and normalisation need at least one axis")
    if x.dtype.kind != "f":
        raise DTypeError(f"softmax and normalisation are not defined for {x.dtype}")
    return x.shape, x.dtype


def _softmax(x: Node, log: bool) -> Node:
    """Along the last axis."""
    wide = build.widened(x)
    shifted = apply("sub", wide, build.reduce(wide, "max", [-1]))
    weights = apply("exp", shifted)
    if not log:
        return build.cast(apply("div", weights, build.reduce(weights, "add", [-1])), x.dtype)
    # The peak's weight of 1 stays out of the sum, or it would swallow a log-probability near zero.
    is_peak = build.binary("eq", shifted, 0)
    ones = build.cast(is_peak, wide.dtype)
    others, peaks = (build.reduce(terms, "add", [-1]) for terms in (apply("sub", weights, ones), ones))
    return build.cast(
        apply("sub", shifted, apply("log1p", apply("add", others, build.binary("sub", peaks, 1)))), x.dtype
    )


def normalized(x: Node, centre: bool, epsilon: float, axes: Sequence[int] = (-1,)) -> Node:
    """Layer norm, or without `centre` RMS norm, before any gain or bias. The composite takes the last axis."""
    wide = build.widened(x)
    if centre:
        wide = apply("sub", wide, build.mean(wide, *axes))
    variance = build.mean(apply("mul", wide, wide), *axes)
    return build.cast(apply("mul", wide, apply("rsqrt", build.binary("add", variance, epsilon))), x.dtype)


def score_shape(q: Node, k: Node, v: Node) -> Shape:
    return (*joint_shape(q.shape[:-2], k.shape[:-2], v.shape[:-2]), q.shape[-2], k.shape[-2])


def _infer_attention(q: Node, k: Node, v: Node, bias: Node | None = None, **_: object) -> Type:
    if q.dtype.kind != "f" or k.dtype != q.dtype or v.dtype != q.dtype:
        raise DTypeError(f"attention needs floats of one type, not {q.dtype}, {k.dtype} and {v.dtype}")
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(f"queries {q.shape}, keys {k.shape} and values {v.shape} do not fit together")
    scores = score_shape(q, k, v)
    if bias is not None:
        if dtypes.accumulator(bias.dtype) != dtypes.accumulator(q.dtype):
            raise DTypeError(f"attention in {q.dtype} cannot take a bias of {bias.dtype}")
        build.broadcast(bias, scores)
    return (*scores[:-1], v.shape[-1]), q.dtype


def _attention(q: Node, k: Node, v: Node, bias: Node | None = None, *, scale: float, zero_masked: bool) -> Node:
    """`softmax(q kᵀ scale + bias) v`. With `zero_masked`, a row whose scores are all -inf gives zero, not NaN."""
    scores = build.binary("mul", apply("matmul", build.widened(q), build.swap_last(build.widened(k))), scale)
    weights = apply("softmax", scores if bias is None else apply("add", scores, build.widened(bias)), log=False)
    if zero_masked:
        weights = apply("where", apply("isnan", weights), build.number(0, weights.dtype), weights)
    return build.cast(apply("matmul", weights, build.widened(v)), q.dtype)


def decomposed(node: Node) -> Node:
    decompose = PRIMITIVES[node.op].decompose
    assert decompose is not None
    return decompose(*node.inputs, **node.attrs)


PRIMITIVES.update(
    softmax=Primitive("kernel", _infer_row, None, _softmax),
    normalize=Primitive("kernel", _infer_row, None, normalized),
    attention=Primitive("kernel", _infer_attention, None, _attention),
)
