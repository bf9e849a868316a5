"""Attention, rotary embedding and the cache update of the default domain."""

from __future__ import annotations

import functools
import math

from tensorweft import ops
from tensorweft.graph import dtypes
from tensorweft.graph.sym import Dim
from tensorweft.onnx.operators.arguments import along, narrow, plus, positions, widened
from tensorweft.onnx.registry import operator
from tensorweft.ops import nn
from tensorweft.ops.arguments import as_axis
from tensorweft.tensor.core import Tensor


def split_heads(x: Tensor, heads: int) -> Tensor:
    """`[batch, length, heads * depth]` as `[batch, heads, length, depth]`."""
    return ops.moveaxis(ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, depth = x.shape
    return ops.reshape(ops.moveaxis(x, 1, 2), (batch, length, heads * depth))


def spelled_out_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    visible: Tensor | None,
    bias: Tensor | None,
    scale: float,
    softcap: float,
    sinks: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """For what the fused kernel lacks: the result, and the scores at each stage that a model may ask for.

    `sinks` holds a further score for each head, which belongs to no value.
    """
    *rows, depth = q.shape
    keys, grouped_rows = k.shape[2], (rows[0], k.shape[1], rows[1] // k.shape[1] * rows[2])
    scores = ops.reshape(ops.reshape(widened(q), (*grouped_rows, depth)) @ widened(k).mT * scale, (*rows, keys))
    capped = ops.tanh(scores / softcap) * softcap if softcap > 0 else scores
    biased = plus(capped, bias)
    biased = biased if visible is None else ops.where(visible, biased, -math.inf)
    if sinks is None:
        weights = ops.where(ops.max(biased, axis=-1, keepdims=True) == -math.inf, 0, nn.softmax(biased))
    else:
        further = ops.broadcast_to(along(widened(sinks), 1, 4), (*rows, 1))
        weights = narrow(nn.softmax(ops.concat([biased, further], axis=3)), 3, 0, keys)
    y = ops.reshape(ops.reshape(weights, (*grouped_rows, keys)) @ widened(v), (*rows, v.shape[3]))
    # ONNX's reference gives the capped scores for the first stage too.
    return ops.astype(y, q.dtype), [capped, capped, biased, weights]


@operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    q, k, v = query, key, value
    if query.ndim == 3:
        q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    offset: Dim | Tensor = 0
    if past_key is not None and past_value is not None:
        k, v, offset = ops.concat([past_key, k], axis=2), ops.concat([past_value, v], axis=2), past_key.shape[2]
    keys, bias, conditions = ops.arange(k.shape[2], dtype=dtypes.int32), None, []
    if key_lengths is not None:
        lengths = along(ops.astype(key_lengths, dtypes.int32), 0, 4)
        offset, conditions = lengths - q.shape[2], [keys < lengths]
    if mask is not None:
        widths = [(0, 0)] * (mask.ndim - 1) + [(0, k.shape[2] - mask.shape[-1])]
        if mask.dtype == dtypes.bool_:
            conditions.append(ops.pad(mask, widths))
        else:
            bias = ops.pad(ops.astype(mask, q.dtype), widths, constant_values=-math.inf)
    ahead = keys - (ops.arange(q.shape[2], dtype=dtypes.int32)[:, None] + offset)
    if is_causal or right_window_size >= 0:
        conditions.append(ahead <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        conditions.append(ahead >= -left_window_size)
    visible = functools.reduce(ops.logical_and, conditions) if conditions else None
    scale = 1 / math.sqrt(q.shape[3]) if scale is None else scale
    scores = []
    if softcap > 0 or outputs > 3:
        y, stages = spelled_out_attention(q, k, v, visible, bias, scale, softcap)
        scores = [ops.astype(stages[qk_matmul_output_mode], q.dtype)]
    else:
        y = nn.attention(q, k, v, mask=visible, bias=bias, scale=scale)
    return ops.astype(merge_heads(y) if query.ndim == 3 else y, q.dtype), k, v, *scores


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """The leading pairs of the last axis of `x`, each turned by its angle; the rest of the axis stays."""
    half = cos.shape[-1]
    pairs = ops.reshape(x[..., : 2 * half], (*x.shape[:-1], *((half, 2) if interleaved else (2, half))))
    axis = -1 if interleaved else -2
    cos, sin = (ops.expand_dims(table, axis=axis) for table in (cos, sin))
    signs = ops.astype(2 * positions(pairs.shape, axis) - 1, x.dtype)
    turned = ops.reshape(pairs * cos + ops.flip(pairs, axis=axis) * (sin * signs), (*x.shape[:-1], 2 * half))
    return turned if 2 * half == x.shape[-1] else ops.concat([turned, x[..., 2 * half :]], axis=-1)


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads) if x.ndim == 3 else x
    half = (rotary_embedding_dim or heads.shape[-1]) // 2
    cos, sin = (
        (table if position_ids is None else ops.take(table, position_ids, axis=0))[:, None, :, :half]
        for table in (cos, sin)
    )
    y = rotated(heads, cos, sin, bool(interleaved))
    return merge_heads(y) if x.ndim == 3 else y


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = as_axis(axis, cache.ndim)
    *leading, places = (positions(update.shape[: axis + 1], at) for at in range(axis + 1))
    places = places if starts is None else places + along(starts, 0, axis + 1)
    return ops.scatter(
        cache, (*leading, places % cache.shape[axis] if mode == "circular" else places), update, mode="strict"
    )
