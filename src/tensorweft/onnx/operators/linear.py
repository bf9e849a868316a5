"""Matrix products."""

from __future__ import annotations

from tensorweft import ops
from tensorweft.onnx.operators.arguments import one_type
from tensorweft.onnx.registry import operator
from tensorweft.tensor.core import Tensor


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    one_type(a, b)
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = matmul(a.mT if transA else a, b.mT if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
    return ops.astype(y, a.dtype)
