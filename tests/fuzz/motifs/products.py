"""Matrix products, their epilogues, and siblings that share a left factor."""

import numpy as np

from fuzz.motifs.elementwise import activate, operand_for
from fuzz.motifs.registry import motif
from fuzz.shaping import Channels, UpTo, as_tokens, fitted, swap_axes

WIDTHS = (1, 3, 4, 8, 12, 16, 20, 33, 64)


def matrix(g, rows, columns, dtype):
    """Weights that keep the size of what they multiply."""
    return g.normal(rows, columns, dtype=dtype, scale=rows**-0.5)


def project(g, x, width, biased=None):
    depth = x.shape[-1]
    if g.chance(0.2):
        y = x @ g.Transpose(g.normal(width, depth, dtype=x.dtype, scale=depth**-0.5))
    else:
        y = x @ matrix(g, depth, width, x.dtype)
    if not (g.chance(0.5) if biased is None else biased):
        return y
    bias = g.normal(*g.pick((width,), (width,), (width,), (1, width), (1,)), dtype=x.dtype)
    return y + bias if g.chance(0.5) else bias + y


@motif(2)
def linear(g, x):
    if g.chance(0.7):
        y = project(g, as_tokens(g, x), g.pick(*WIDTHS))
    else:
        x, width = fitted(g, x, UpTo(70), Channels()), g.pick(*WIDTHS)
        weights, bias = matrix(g, x.shape[1], width, x.dtype), g.normal(width, dtype=x.dtype)
        y = g.Gemm(x, weights.T.copy(), bias, transB=1, alpha=g.pick(1.0, 0.5), beta=g.pick(1.0, 2.0))
    y = activate(g, y) if g.chance(0.5) else y
    return y + operand_for(g, y) if g.chance(0.4) else y


@motif(2)
def siblings(g, x):
    x, width = as_tokens(g, x), g.pick(4, 8, 16)
    biased = g.pick(True, True, False, None)
    widths = [width if g.chance(0.7) else g.pick(*WIDTHS) for _ in range(g.between(2, 4))]
    branches = [project(g, x, size, biased) for size in widths]
    if g.chance(0.3):  # only one of them is scaled
        branches[0] = branches[0] * 0.5
    if g.chance(0.2):  # one of them is no weight
        branches.append(x @ g.input((x.shape[-1], width), x.dtype) * 0.25)
    if g.chance(0.2):  # two of them share their weights
        shared = g.constant(matrix(g, x.shape[-1], width, x.dtype))
        branches += [x @ shared + g.normal(width, dtype=x.dtype) for _ in range(2)]
    if branches[0].shape == branches[1].shape and g.chance(0.5):
        branches[:2] = [activate(g, branches[0]) * branches[1]]
    return g.Concat(*branches, axis=-1)


@motif(1.5)
def batched_product(g, x):
    """Both factors are computed, and their leading axes broadcast."""
    x = fitted(g, x, *[UpTo(3)] * g.between(0, 2), UpTo(35), UpTo(70))
    *batch, rows, depth = x.shape
    other_batch = [size if g.chance(0.6) else 1 for size in batch][g.between(0, len(batch)) :]
    width = g.pick(g.varying_size(35), *WIDTHS)
    forms = [
        lambda: x @ g.input((*other_batch, depth, width), x.dtype),
        lambda: g.input((*other_batch, width, rows), x.dtype) @ x,
        lambda: x @ swap_axes(g, x, -1, -2),
        lambda: x @ g.input((depth,), x.dtype),
        lambda: g.Einsum(x, g.input((*batch, width, depth), x.dtype), equation="...ik,...jk->...ji"),
    ]
    return g.pick(*forms)()


@motif(0.5)
def deep_product(g, x):
    """Few results and a long sum, which is split into partial sums."""
    x = fitted(g, x, UpTo(20), Channels())
    depth = g.pick(256, 576, 1000, 1024)
    return project(g, activate(g, project(g, x, depth)), g.pick(4, 12, 32))


@motif(0.4)
def beyond_half_range(g, x):
    """Values that float16 cannot hold, next to a product whose own factors and result it can."""
    x, scale = g.cast(as_tokens(g, x), np.float32), g.pick(1e6, 1e-9)
    if g.chance(0.5):
        return project(g, g.CumSum(x * scale, np.int64(2)) / scale, 16)
    y = project(g, x, 16) * scale
    return (y - g.ReduceMean(y, [2])) / scale


@motif()
def recurrent_layer(g, x):
    """With few sequences or many, which share a workgroup, and with each optional input."""
    x = fitted(g, x, UpTo(g.pick(5, 12)), UpTo(g.pick(3, 70)), Channels(most=16))
    op_type, gates = g.pick(("LSTM", 4), ("LSTM", 4), ("GRU", 3), ("GRU", 3), ("RNN", 1))
    direction, hidden = g.pick("forward", "reverse", "bidirectional"), g.pick(1, 3, 8, 21)
    count = 2 if direction == "bidirectional" else 1
    weights = [g.normal(count, gates * hidden, depth, scale=depth**-0.5) for depth in (x.shape[2], hidden)]
    bias = g.normal(count, 2 * gates * hidden) if g.chance(0.5) else None

    def draw_lengths(sizes, run):
        return g.numbers.integers(1, x.arrays[run].shape[0] + 1, sizes, np.int32)

    lengths = g.input_from(x.shape[1:2], draw_lengths) if g.chance(0.3) else None
    initial = g.input((count, x.shape[1], hidden), np.float32) if g.chance(0.3) else None
    peepholes = [None, g.normal(count, 3 * hidden)] if op_type == "LSTM" and g.chance(0.3) else []
    settings = {"linear_before_reset": g.between(0, 1)} if op_type == "GRU" else {}
    inputs = [g.cast(x, np.float32), *weights, bias, lengths, initial, *peepholes]
    results = g.add_node(op_type, *inputs, outputs=2, hidden_size=hidden, direction=direction, **settings)
    return g.cast(g.pick(*results), x.dtype)
