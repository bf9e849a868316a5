"""Primitives of language models: a product with packed weights, and a cache that grows."""

from __future__ import annotations

import numpy as np

from tensorweft.errors import DTypeError, ShapeError
from tensorweft.graph import build, dtypes
from tensorweft.graph.node import PRIMITIVES, Node, Primitive, Type, apply
from tensorweft.graph.sym import product


def unpacked_fields(words: Node, bits: int) -> Node:
    """`[rows, n]` words as `[rows * 32 / bits, n]` unsigned fields, lowest bits first."""
    count = 32 // bits
    shifts = build.cast(build.binary("mul", apply("iota", size=count), bits), dtypes.uint32)
    rows, columns = words.shape
    shifted = apply("shr", build.reshape(words, (rows, 1, columns)), build.reshape(shifts, (count, 1)))
    return build.reshape(build.binary("and", shifted, 2**bits - 1), (rows * count, columns))


def dequantized(x: Node, words: Node, scales: Node, zeros: Node | None = None, *, bits: int) -> Node:
    """The matrix `(fields - zeros) * scales`, with the dtype and as many rows as `x` needs.

    Each row of `scales` and `zeros` serves a block of rows.
    """
    fields = build.cast(unpacked_fields(words, bits), dtypes.float32)
    blocks, columns = scales.shape

    def per_block(values: Node) -> Node:
        return build.cast(build.reshape(values, (blocks, 1, columns)), dtypes.float32)

    grouped = build.reshape(fields, (blocks, fields.shape[0] // blocks, columns))
    centred = build.binary("sub", grouped, per_block(zeros) if zeros else 2 ** (bits - 1))
    matrix = build.reshape(apply("mul", centred, per_block(scales)), fields.shape)
    return build.cast(build.narrow(matrix, 0, 0, x.shape[-1]), x.dtype)


def times_matrix(x: Node, matrix: Node) -> Node:
    rows = build.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
    return build.reshape(apply("matmul", rows, matrix), (*x.shape[:-1], matrix.shape[1]))


def _infer_packed_matmul(x: Node, words: Node, *per_block: Node, bits: int) -> Type:
    if x.dtype not in (dtypes.float16, dtypes.float32):
        raise DTypeError(f"packed weights multiply float16 or float32, not {x.dtype}")
    if not x.ndim or x.shape[-1] > words.shape[0] * 32 // bits:
        raise ShapeError(f"cannot multiply {x.shape} by {words.shape[0] * 32 // bits} rows of packed weights")
    return (*x.shape[:-1], words.shape[1]), x.dtype


def _packed_matmul(x: Node, *weights: Node, bits: int) -> Node:
    return times_matrix(x, dequantized(x, *weights, bits=bits))


def _infer_append(past: Node, rows: Node) -> Type:
    """Concatenation along the first axis. `past` is an input and the result an output, so they can share memory."""
    return PRIMITIVES["concat"].infer(past, rows, axis=0)


PRIMITIVES.update(
    packed_matmul=Primitive("kernel", _infer_packed_matmul, None, _packed_matmul),
    append=Primitive("kernel", _infer_append, lambda past, rows: np.concatenate([past, rows])),
)
