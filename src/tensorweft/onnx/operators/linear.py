"""Matrix products."""

from __future__ import annotations

from tensorweft import ops
from tensorweft.onnx.operators.arguments import one_type, widened
from tensorweft.onnx.registry import operator
from tensorweft.ops import linalg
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
    y = matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB and b.ndim > 1 else b)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
    return ops.astype(y, a.dtype)


operator("Einsum")(lambda *operands, equation: ops.einsum(equation, *operands))
operator("Det")(lambda x: ops.astype(linalg.det(widened(x)), x.dtype))
