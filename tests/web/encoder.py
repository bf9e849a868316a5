"""A small attention model in ONNX, whose reshapes and positions are worked out from the input's shape."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

LONGEST = 40
_TEXT = """
<ir_version: 9, opset_import: ["": 17]>
encoder (int64[batch, length] ids) => (float[batch, length, 16] states, int64[batch, length] best)
<int64[1] zero = {0}, int64[2] heads = {2, 8}> {
    words = Gather(table, ids)
    sizes = Shape(ids)
    length = Shape<start = 1>(ids)
    places = Slice(positions, zero, length)
    [add_positions] x = Add(words, places)
    projected = MatMul(x, weight)
    split = Concat<axis = 0>(sizes, heads)
    by_head = Reshape<allowzero = 1>(projected, split)
    q = Transpose<perm = [0, 2, 1, 3]>(by_head)
    k = Transpose<perm = [0, 2, 3, 1]>(by_head)
    scores = MatMul(q, k)
    weights = Softmax(scores)
    mixed = MatMul(weights, q)
    by_place = Transpose<perm = [0, 2, 1, 3]>(mixed)
    whole = Shape(x)
    joined = Reshape<allowzero = 1>(by_place, whole)
    states = LayerNormalization(joined, gain)
    best = ArgMax<axis = 2, keepdims = 0>(words)
}"""


def encoder():
    model, random = onnx.parser.parse_model(_TEXT), np.random.default_rng(0)
    for name, shape in {"table": (50, 16), "positions": (LONGEST, 16), "weight": (16, 16), "gain": (16,)}.items():
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, np.float32) / 2, name))
    return model.SerializeToString()
