"""Attention, spelled out as exporters write it and as one operator."""

import numpy as np

from fuzz.motifs import masks
from fuzz.motifs.norms import softmax
from fuzz.motifs.products import project
from fuzz.motifs.registry import motif
from fuzz.shaping import UpTo, as_tokens, fitted, reshaped, size_of, sizes_of, swap_axes

HEAD_DEPTHS = (3, 4, 8, 8, 16, 20, 32, 64)


def split_heads(g, x, heads):
    return g.Transpose(g.Reshape(x, [0, 0, heads, x.shape[2] // heads]), perm=[0, 2, 1, 3])


def merge_heads(g, x):
    return g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])


def repeat_heads(g, x, heads):
    """Keys or values of grouped heads, once for each query head."""
    if x.shape[1] == heads or (x.shape[1] == 1 and g.chance(0.5)):
        return x
    repeated = g.Expand(g.Unsqueeze(x, [2]), [1, 1, heads // x.shape[1], 1, 1])
    return reshaped(g, repeated, 0, heads, -1, x.shape[3])


def queries_keys_values(g, x):
    """Each is `[batch, heads, length, depth]`. Keys and values may have fewer heads."""
    heads, key_heads = g.pick((1, 1), (2, 2), (3, 3), (4, 2), (2, 1))
    depth = g.pick(*HEAD_DEPTHS)
    width = depth if g.chance(0.8) else g.pick(*HEAD_DEPTHS)
    if g.chance(0.35):
        x = as_tokens(g, x)
        parts = ((heads, depth), (key_heads, depth), (key_heads, width))
        return [split_heads(g, project(g, x, count * size), count) for count, size in parts]
    q = fitted(g, x, UpTo(2), heads, g.pick(1, UpTo(9), UpTo(9), UpTo(70)), depth)
    keys = g.varying_size(g.pick(9, 70, 130))
    return [q, *(g.input((q.shape[0], key_heads, keys, size), q.dtype) for size in (depth, width))]


def attend(g, q, k, v):
    """`softmax(q kᵀ scale + mask) v`, with its steps in one of many orders. Fully masked rows may be NaN."""
    scale = q.shape[-1] ** -0.5
    scaling = g.pick("queries", "both", "product", "product", "quotient", "computed", "after mask", "negative")
    heads_join_batch = q.ndim == 4 and q.shape[1] == k.shape[1] == v.shape[1] and g.chance(0.2)
    batch = sizes_of(g, q, (0, 1)) if heads_join_batch else []

    def join(x):
        return reshaped(g, x, -1, *sizes_of(g, x, (2, 3))) if heads_join_batch else x

    def separate(x):
        return reshaped(g, x, *batch, *sizes_of(g, x, (1, 2))) if heads_join_batch else x

    transposed_keys = swap_axes(g, join(k), -1, -2)
    if scaling == "both":
        q, transposed_keys = q * scale**0.5, transposed_keys * scale**0.5
    scores = separate(join(q * scale if scaling == "queries" else q) @ transposed_keys)
    if scaling in ("product", "negative"):
        scores = scores * (scale if scaling == "product" else -scale)
    elif scaling == "quotient":
        scores = scores / (1 / scale)
    elif scaling == "computed":
        scores = scores / g.Sqrt(g.cast(size_of(g, q, -1), q.dtype))
    if g.chance(0.1):  # a soft cap
        scores = g.Tanh(scores / 4.0) * 4.0
    if g.chance(0.3):
        scores = g.cast(scores, np.float32)
    scores = masks.apply_masks(g, scores)
    if scaling == "after mask":
        scores = scores * scale

    zeroes_nans = g.chance(0.25)
    if is_spoiled := zeroes_nans and g.chance(0.3):
        scores = masks.spoil_some_scores(g, scores)
    axis = -2 if g.chance(0.05) else -1
    # ONNX does not say what ReduceMax makes of NaN: onnxruntime may pass over it, where NumPy and tensorweft keep it.
    weights = softmax(g, scores, axis) if g.chance(0.15) and not is_spoiled else g.Softmax(scores, axis=axis)
    if zeroes_nans:
        weights = g.Where(g.IsNaN(weights), g.pick(0.0, 0.0, 0.0, 0.125), weights)
    return separate(join(g.cast(weights, v.dtype)) @ join(v))


def without_nans(g, y):
    """NaNs are compared here and go no further, since ONNX does not say how every operator treats them."""
    if y.is_finite():
        return y
    g.output(y)
    return g.Where(g.IsNaN(y), 0.0, y)


@motif(7)
def spelled_out_attention(g, x):
    q, k, v = queries_keys_values(g, x)
    k, v = repeat_heads(g, k, q.shape[1]), repeat_heads(g, v, q.shape[1])
    if q.dtype == np.float32 and g.chance(0.12):
        # Softmax ignores the keys' offset, unless they are rounded to the values' type.
        k, v = k + g.pick(0.0, 200.0), g.cast(v, np.float16)
    if q.shape[1] == 1 and g.chance(0.5):
        return without_nans(g, attend(g, *(g.Squeeze(part, [1]) for part in (q, k, v))))
    y = without_nans(g, attend(g, q, k, v))
    return merge_heads(g, y) if g.chance(0.6) else y


@motif(1.5)
def attention_operator(g, x):
    """Each query keeps a key, since releases of onnxruntime disagree about the others."""
    q, k, v = queries_keys_values(g, x)
    shape = (q.shape[2], k.shape[2])
    forms = [
        lambda: None,
        lambda: g.input(shape, q.dtype),
        lambda: g.input_from(shape, lambda sizes, _: (g.numbers.random(sizes) < 0.6) | (np.arange(sizes[1]) == 0)),
    ]
    settings = {"is_causal": g.between(0, 1), "scale": g.pick(None, 0.2)}
    mask = g.pick(*forms)()
    if mask is None and not settings["is_causal"]:
        settings["softcap"] = g.pick(0.0, 2.0)
    return merge_heads(g, g.Attention(q, k, v, mask, **settings))
