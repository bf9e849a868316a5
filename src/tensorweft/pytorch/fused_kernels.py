"""Replaces those of PyTorch's fused kernels that its exporter cannot handle as they are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_int
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_KEY_PADDING_MASK = 1  # one row for each sequence; the other kinds of mask already fit the scores


class ReplaceFusedKernels(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, arguments: Sequence[Any] = (), keywords: Mapping[str, Any] | None = None
    ) -> Any:
        return _REPLACEMENTS.get(function, function)(*arguments, **(keywords or {}))


def _attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *others: Any, enable_gqa: bool = False, **keywords: Any
) -> torch.Tensor:
    if enable_gqa:  # the exporter can do this only for fixed numbers of heads
        key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    result = functional.scaled_dot_product_attention(query, key, value, *others, **keywords)
    # The exporter's two stages may disagree on the result's strides, and a later view then fails. A copy agrees.
    return result.clone(memory_format=torch.contiguous_format)


def _repeat_heads(x: torch.Tensor, heads: int) -> torch.Tensor:
    *batch, own_heads, length, width = x.shape
    copies = guard_int(heads // own_heads)
    return x.unsqueeze(-3).expand(*batch, own_heads, copies, length, width).flatten(-4, -3)


def _encoder_layer(
    x: torch.Tensor,
    width: int,
    heads: int,
    qkv_weight: torch.Tensor,
    qkv_bias: torch.Tensor,
    output_weight: torch.Tensor,
    output_bias: torch.Tensor,
    uses_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_gain: torch.Tensor,
    first_bias: torch.Tensor,
    second_gain: torch.Tensor,
    second_bias: torch.Tensor,
    up_weight: torch.Tensor,
    up_bias: torch.Tensor,
    down_weight: torch.Tensor,
    down_bias: torch.Tensor,
    mask: torch.Tensor | None = None,
    mask_type: int | None = None,
) -> torch.Tensor:
    """What `nn.TransformerEncoderLayer` calls without gradients. Any nonzero entry of `mask` hides a key."""
    visible = None if mask is None else (mask[:, None, None] if mask_type == _KEY_PADDING_MASK else mask) == 0

    def attend(x: torch.Tensor) -> torch.Tensor:
        parts = functional.linear(x, qkv_weight, qkv_bias).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
        attended = _attention(q, k, v, visible)
        return functional.linear(attended.transpose(1, 2).flatten(2), output_weight, output_bias)

    def feed_forward(x: torch.Tensor) -> torch.Tensor:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, up_weight, up_bias)), down_weight, down_bias)

    for block, gain, bias in ((attend, first_gain, first_bias), (feed_forward, second_gain, second_bias)):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), gain, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), gain, bias, epsilon)
    return x


_REPLACEMENTS: dict[Any, Callable[..., torch.Tensor]] = {
    functional.scaled_dot_product_attention: _attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}
