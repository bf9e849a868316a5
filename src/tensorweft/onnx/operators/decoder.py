"""The fused operators of exported language models, but for grouped-query attention."""

from __future__ import annotations

from tensorweft import ops
from tensorweft.errors import UnsupportedError
from tensorweft.graph import dtypes
from tensorweft.onnx.operators.attention import merge_heads, rotary_embedding, split_heads
from tensorweft.onnx.operators.microsoft import key_mask, plus
from tensorweft.onnx.operators.normalization import rms_normalization
from tensorweft.onnx.operators.shapes import pieces
from tensorweft.onnx.registry import MICROSOFT, operator
from tensorweft.ops import nn
from tensorweft.tensor.core import Tensor


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    x: Tensor, skip: Tensor, gain: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = plus(x, bias, skip)
    y, inverse_deviation = rms_normalization(total, gain, epsilon=epsilon, outputs=2)
    return y, ops.zeros_like(inverse_deviation), inverse_deviation, total


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding_by_position(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A single position is that of the first token. onnxruntime ignores `scale` too."""
    if position_ids.ndim < 2:
        position_ids = ops.reshape(position_ids, (1, 1)) + ops.arange(x.shape[-2], dtype=position_ids.dtype)
    heads = num_heads or int(x.shape[-1] // (2 * cos.shape[-1]))
    settings = {"interleaved": interleaved, "num_heads": heads, "rotary_embedding_dim": rotary_embedding_dim}
    return rotary_embedding(x, cos, sin, position_ids, **settings)


def _projections(
    query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, heads: int
) -> list[Tensor]:
    """Queries, keys and values as `[batch, heads, length, depth]`, however they were packed."""
    if key is None:
        given = list(ops.unstack(query, axis=3))
    elif value is None:
        given = [query, *ops.unstack(key, axis=3)]
    else:
        given = [query, key, value]
    parts = [split_heads(x, heads) if x.ndim == 3 else ops.moveaxis(x, 2, 1) if value is None else x for x in given]
    if bias is None:
        return parts
    biases = pieces(bias, [heads * x.shape[3] for x in parts], 0)
    # Keys and values that come with their heads apart are a cache, and already have their bias.
    cached = value is not None and value.ndim == 4
    return [x if at and cached else x + ops.reshape(biases[at], (heads, 1, x.shape[3])) for at, x in enumerate(parts)]


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    if past_length is not None or cache_indirection is not None or outputs > 3:
        raise UnsupportedError("past_sequence_length, cache_indirection and the output qk are not supported")
    q, k, v = _projections(query, key, value, bias, num_heads)
    if past_key is not None and past_value is not None:
        k, v = ops.concat([past_key, k], axis=2), ops.concat([past_value, v], axis=2)
    if mask is not None:
        hidden = ops.asarray(max(mask_filter_value, ops.finfo(q.dtype).min), dtype=q.dtype)
        visible = key_mask(ops.astype(mask, dtypes.int32), q.shape[0], q.shape[2], k.shape[2])
        attention_bias = plus(ops.where(visible, 0, hidden), attention_bias)
    y = nn.attention(q, k, v, bias=attention_bias, causal=bool(unidirectional), scale=scale or None)
    return merge_heads(y), k, v
