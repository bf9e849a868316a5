"""Convolution and pooling. Most become a view of patches under a matrix product or a reduction.

That is their definition, so the sums are the same. Added channels are zero on both sides of the product.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorweft.compiler.lowering.base import UNROLLED_TAPS, Lowering
from tensorweft.compiler.lowering.upsampling import conv_before_upsampling, upsampling_folds
from tensorweft.compiler.lowering.winograd import winograd, winograd_wins
from tensorweft.graph import build, dtypes
from tensorweft.graph.contraction import padded_image
from tensorweft.graph.guards import bucketed_value, example_value
from tensorweft.graph.node import Node, apply
from tensorweft.graph.reduction import identity
from tensorweft.graph.sym import Dim, product, same
from tensorweft.kernels.primitives import narrowed


def _patches(x: Node, node: Node, window: Sequence[Dim], fill: object) -> Node:
    return patches_of(padded_image(x, node, fill), node, window)


def patches_of(padded: Node, node: Node, window: Sequence[Dim]) -> Node:
    """The windows that the convolution or pooling `node` sees in an image which already has its padding."""
    attrs = node.attrs
    if all(same(size, 1) for size in (*window, *attrs["strides"])):
        return build.reshape(padded, (*padded.shape[:-1], *window, padded.shape[-1]))
    return apply("windows", padded, window=tuple(window), strides=attrs["strides"], dilations=attrs["dilations"])


def _over_windows(lowering: Lowering, terms: Node, combine: str, node: Node) -> Node:
    axes = range(node.ndim - 1, 2 * node.ndim - 3)
    return narrowed(build.reshape(lowering.reduction(terms, combine, axes, UNROLLED_TAPS), node.shape), node.dtype)


def lower_conv(lowering: Lowering, node: Node) -> Node:
    if upsampling_folds(node):
        return conv_before_upsampling(node, lowering.matrix_product)
    if not lowering.options.half_precision and not lowering.options.every_size and winograd_wins(node, lowering.target):
        return winograd(node, lowering.matrix_product)
    return conv_by_patches(lowering, node)


def conv_by_patches(lowering: Lowering, node: Node) -> Node:
    x, w = node.inputs
    window, (depth, filters), groups = w.shape[:-2], w.shape[-2:], node.attrs["groups"]
    rows, taps = product(node.shape[:-1]), product(window)
    if same(depth, 1) and groups > 1:
        x, w = (build.cast(operand, dtypes.accumulator(x.dtype)) for operand in (x, w))
        patches = _patches(x, node, window, 0)
        copies = filters // groups
        if not same(copies, 1):
            repeated = build.broadcast(build.reshape(patches, (*patches.shape, 1)), (*patches.shape, copies))
            patches = build.reshape(repeated, (*patches.shape[:-1], filters))
        return _over_windows(lowering, apply("mul", patches, build.reshape(w, (*window, filters))), "add", node)
    if groups == 1 and isinstance(depth, int) and depth % 4 and depth > 2 and bucketed_value(taps) > 1:
        # An image's three channels: one small copy with a fourth makes every load of a patch four wide.
        none, extra = [0] * x.ndim, -depth % 4
        x = apply("keep", build.pad(x, none, [*none[1:], extra]))
        w, depth = build.pad(w, none, [*none[2:], extra, 0]), depth + extra
    patches = build.reshape(_patches(x, node, window, 0), (rows, taps, groups, depth))
    a = build.reshape(build.transpose(patches, (2, 0, 1, 3)) if groups > 1 else patches, (groups, rows, taps * depth))
    b = build.reshape(w, (taps * depth, groups, filters // groups))
    b = build.transpose(b, (1, 0, 2)) if groups > 1 else build.reshape(b, (1, taps * depth, filters))
    result = lowering.matrix_product(a, b)
    return build.reshape(build.transpose(result, (1, 0, 2)) if groups > 1 else result, node.shape)


def lower_pool(lowering: Lowering, node: Node) -> Node:
    node = _without_idle_taps(node)
    combine = node.attrs["combine"]
    patches = _patches(node.inputs[0], node, node.attrs["window"], identity(combine, node.dtype))
    return _over_windows(lowering, patches, combine, node)


def _without_idle_taps(pool: Node) -> Node:
    """Some models pool a whole image with a window far larger than it. Taps that only meet padding are dropped."""
    attrs, x = pool.attrs, pool.inputs[0]
    window, high = list(attrs["window"]), list(attrs["high"])
    for axis, (size, low, dilation) in enumerate(zip(x.shape[1:-1], attrs["low"], attrs["dilations"], strict=True)):
        if (
            dilation == 1
            and example_value(window[axis]) > 2 * example_value(low + size) > 0
            and window[axis] > low + size > 0
        ):
            window[axis], high[axis] = low + size, high[axis] - (window[axis] - low - size)
    return Node(pool.op, pool.inputs, attrs | {"window": tuple(window), "high": tuple(high)}, pool.shape, pool.dtype)
