"""Seeded sweeps over the attributes and sizes of operators, against onnxruntime. Later seeds are long tests."""

import numpy as np
import pytest
from onnx_models.building import agree, ints, normal, single

GENERATORS = []


def sweep(generator):
    GENERATORS.append(generator)
    return generator


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def each(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def window(rng, rank, dilated=True):
    kernel, auto_pad = each(rng, 1, 3, rank), pick(rng, "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    attributes = {"kernel_shape": kernel, "strides": each(rng, 1, 3, rank), "auto_pad": auto_pad}
    if auto_pad == "NOTSET":
        attributes["pads"] = [int(rng.integers(width)) for width in kernel * 2]
        if dilated:
            attributes["dilations"] = each(rng, 1, 2, rank)
    elif auto_pad != "VALID":
        # Beyond this, onnxruntime pads by a negative width.
        attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
    return attributes


@sweep
def convolution(rng):
    rank, group = pick(rng, 1, 2, 3), pick(rng, 1, 2, 4)
    geometry = window(rng, rank)
    x, w = normal(2, 4, *each(rng, 5, 9, rank)), normal(group * 3, 4 // group, *geometry["kernel_shape"])
    return single("Conv", x, w, normal(group * 3), group=group, **geometry)


@sweep
def transposed_convolution(rng):
    rank, group = pick(rng, 1, 2), pick(rng, 1, 2, 4)
    geometry = window(rng, rank)
    if geometry["auto_pad"] == "NOTSET":
        geometry["output_padding"] = [int(rng.integers(step)) for step in geometry["strides"]]
    x, w = normal(2, 4, *each(rng, 5, 9, rank)), normal(4, 3, *geometry["kernel_shape"])
    return single("ConvTranspose", x, w, normal(group * 3), group=group, **geometry)


@sweep
def pooling(rng):
    rank = pick(rng, 1, 2, 3)
    geometry, x = window(rng, rank), normal(2, 3, *each(rng, 5, 9, rank)) - 3
    geometry["ceil_mode"] = pick(rng, 0, 1) if geometry["auto_pad"] == "NOTSET" else 0
    return pick(
        rng,
        single("MaxPool", x, outputs=2, storage_order=pick(rng, 0, 1), **geometry),
        single("AveragePool", x, count_include_pad=pick(rng, 0, 1), **geometry),
        single("LpPool", x, p=pick(rng, 1, 2, 3), **geometry),
    )


@sweep
def resize(rng):
    mode = pick(rng, "nearest", "linear", "cubic")
    how = {
        "mode": mode,
        "nearest_mode": pick(rng, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "coordinate_transformation_mode": pick(rng, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
        "exclude_outside": pick(rng, 0, 1) if mode == "cubic" else 0,
    }
    x = normal(1, 2, *each(rng, 4, 12, 2))
    # Scales and sizes whose source positions float32 holds exactly, since onnxruntime's ties are arbitrary.
    if mode == "nearest":
        return single(
            "Resize", normal(1, 2, 8, 5), None, None, ints(1, 2, pick(rng, 2, 4, 16), pick(rng, 2, 10)), **how
        )
    scales = np.float32([1, 1, *(pick(rng, 0.5, 0.6, 1.3, 2, 3) for _ in range(2))])
    return pick(
        rng,
        single("Resize", x, None, scales, **how),
        single("Resize", x, None, None, ints(1, 2, *each(rng, 1, 20, 2)), **how),
    )


@sweep
def old_resize(rng):
    op, opset = pick(rng, ("Upsample", 9), ("Resize", 10))
    scales = np.float32(
        [1, 1, pick(rng, 1, 2, 2.5), pick(rng, 3, 0.5 if opset == 10 else 1.5, 0.75 if opset == 10 else 4)]
    )
    return single(op, normal(1, 2, 5, 8), scales, mode=pick(rng, "nearest", "linear"), opset=opset)


@sweep
def slicing(rng):
    starts, ends = ([pick(rng, *each(rng, -9, 9, 4), 2**62, -(2**63)) for _ in range(2)] for _ in range(2))
    steps = [pick(rng, 1, 1, -1, -1, 2, -3, 2**40) for _ in range(2)]
    return single("Slice", normal(3, 7, 6), ints(*starts), ints(*ends), ints(-1, 1), ints(*steps))


@sweep
def padding(rng):
    mode = pick(rng, "constant", "reflect", "edge", "wrap")
    widths = each(rng, -2 if mode == "constant" else 0, 3, 4)
    return single("Pad", normal(2, 6, 5), ints(*widths), np.float32(7), ints(1, -1), mode=mode)


@sweep
def grid_sampling(rng):
    rank = pick(rng, 2, 2, 3)
    how = {"mode": pick(rng, "nearest", "linear", "cubic" if rank == 2 else "linear"), "align_corners": pick(rng, 0, 1)}
    x, grid = normal(2, 3, *each(rng, 3, 6, rank)), normal(2, *each(rng, 2, 4, rank), rank) * 1.5
    return single("GridSample", x, grid, padding_mode=pick(rng, "zeros", "border", "reflection"), **how)


@sweep
def regions(rng):
    corners = np.sort(rng.uniform(-2, 24, (5, 2, 2)), axis=1).reshape(5, 4).astype(np.float32)
    x, images = normal(2, 3, 9, 11), rng.integers(0, 2, 5)
    how = {"mode": pick(rng, "avg", "max"), "sampling_ratio": pick(rng, 0, 2), "output_height": 2, "output_width": 3}
    how["coordinate_transformation_mode"] = pick(rng, "half_pixel", "output_half_pixel")
    rois = np.column_stack([images, corners]).astype(np.float32)
    return pick(
        rng,
        single("RoiAlign", x, corners, images, spatial_scale=0.5, **how),
        single("MaxRoiPool", x, rois, pooled_shape=[2, 4], spatial_scale=0.5),
    )


@sweep
def suppression(rng):
    boxes, scores = rng.random((2, 40, 4), np.float32), rng.random((2, 3, 40), np.float32)
    limits = ints(pick(rng, 3, 2**63 - 1)), np.float32([0.3]), np.float32([0.4])
    return single("NonMaxSuppression", boxes, scores, *limits, center_point_box=pick(rng, 0, 1))


@sweep
def reduction(rng):
    op = pick(rng, "Sum", "Mean", "Max", "Min", "Prod", "L1", "SumSquare")
    x = (normal(3, 2, 5) * 3).astype(pick(rng, np.float32, np.int32, np.int64))
    axes = rng.permutation(3)[: rng.integers(1, 4)] - pick(rng, 0, 3)
    return single(f"Reduce{op}", x, axes, keepdims=pick(rng, 0, 1))


@sweep
def determinant(rng):
    size = pick(rng, 1, 2, 3, 6)
    return single("Det", rng.integers(-1, 2, (9, size, size)).astype(np.float32))


@sweep
def distinct_values(rng):
    axis = pick(rng, {}, {"axis": 0}, {"axis": -1})
    return single("Unique", rng.integers(0, 2, (7, 3)).astype(np.float32), outputs=4, sorted=pick(rng, 0, 1), **axis)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 40))])
@pytest.mark.parametrize("generator", GENERATORS, ids=lambda generator: generator.__name__)
def test_variant(generator, seed):
    agree(*generator(np.random.default_rng(seed)))


X = normal(2, 3, 4)
OLD_MEANINGS = {
    "Softmax": single("Softmax", X, opset=11),
    "Hardmax": single("Hardmax", X, opset=11),
    "Clip": single("Clip", X, min=-0.5, opset=7),
    "Pad": single("Pad", X, pads=[0, 1, 0, 0, 0, 2], value=2.0, opset=7),
    "Slice": single("Slice", X, starts=[1], ends=[-1], axes=[2], opset=7),
    "Split": single("Split", X, split=[1, 3], axis=2, outputs=2, opset=7),
    "TopK": single("TopK", X, k=2, outputs=2, opset=7),
    "Unsqueeze": single("Unsqueeze", X, axes=[0, 4], opset=7),
    "ReduceMean": single("ReduceMean", X, axes=[1], opset=7),
    "Upsample": single("Upsample", X, scales=[1.0, 1.0, 2.0], opset=7),
    "BatchNormalization": single("BatchNormalization", X, *[abs(normal(3, 4))] * 4, spatial=0, opset=7),
}


@pytest.mark.parametrize("op", OLD_MEANINGS)
def test_old_opsets_keep_their_meaning(op):
    agree(*OLD_MEANINGS[op])
