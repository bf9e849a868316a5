"""What `tw.image` offers beyond the TF.js kernels that are built on it."""

import numpy as np
import pytest
from PIL import Image
from tfjs.oracle import assert_matches
from tfjs.samples import f32, floats, i32, integers

import tensorweft as tw

PILLOW = {
    "bicubic": Image.Resampling.BICUBIC,
    "bilinear": Image.Resampling.BILINEAR,
    "nearest": Image.Resampling.NEAREST,
}


@pytest.mark.parametrize("method", PILLOW)
@pytest.mark.parametrize("size", [(5, 7), (19, 3)])
def test_antialiased_resize_is_pillows(method, size):
    picture = floats(12, 10)
    want = np.asarray(Image.fromarray(picture).resize(size[::-1], PILLOW[method]))
    assert_matches(tw.image.resize(picture[..., None], size, method=method, antialias=True), want[..., None])


def test_quarter_turn_is_anticlockwise():
    picture = integers(4, 4, 3, high=255).astype(np.uint8)
    assert_matches(tw.image.rotate(picture, np.pi / 2, center=1.5 / 4), np.rot90(picture))


def test_transform_shifts():
    images = floats(2, 4, 5, 2)
    shifted = tw.image.transform(images, [[1, 0, 2, 0, 1, 0, 0, 0], [1, 0, 0, 0, 1, 1, 0, 0]], size=(3, 3))
    assert_matches(shifted, np.stack([images[0, :3, 2:], images[1, 1:, :3]]))


@pytest.mark.parametrize("size", [(7, 13), (23, 30), (50, 11)])
def test_whole_image_as_a_box_is_a_resize(size):
    images = floats(2, 14, 28, 1)
    crops = tw.image.crop_and_resize(images, [[0, 0, 1, 1]] * 2, [0, 1], size, fill=np.nan)
    assert_matches(crops, np.asarray(tw.image.resize(images, size, align_corners=True)))


def test_suppression_in_a_trace_takes_any_number_of_boxes():
    best = tw.jit(lambda boxes, scores: tw.image.non_max_suppression(boxes, scores, 5, score_threshold=0).indices)
    boxes = f32([[0, 0, 1, 1], [1, 1, 0, 0.1], [2, 2, 3, 3]])
    assert_matches(best(boxes, f32([1, 2, 3])), i32([2, 1]))
    assert_matches(best(boxes[:2], f32([2, 1])), i32([0]))
    assert_matches(best(boxes, f32([-1, -1, np.nan])), i32([]))


def test_bincount():
    labels, weights = integers(3, 40, low=-2, high=9), floats(3, 40)
    hits = labels[..., None] == np.arange(6)
    assert_matches(tw.nn.bincount(labels, 6), hits.sum(axis=1, dtype=np.int32))
    assert_matches(tw.nn.bincount(labels, 6, weights), (hits * weights[..., None]).sum(axis=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.image.resize(floats(4, 4), (2, 2)), "images must be"),
        (lambda: tw.image.resize(floats(4, 4, 1), (2, 2), method="lanczos"), "lanczos"),
        (lambda: tw.image.resize(floats(4, 4, 1), (2, 2, 2)), "height and a width"),
        (lambda: tw.image.crop_and_resize(floats(4, 4, 1), floats(2, 4), [0], (2, 2)), "boxes must be"),
        (lambda: tw.image.transform(floats(4, 4, 1), floats(6)), "transforms must be"),
        (lambda: tw.image.non_max_suppression(floats(2, 4), floats(2), 1, iou_threshold=2), "iou_threshold"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tw.Error, match=message):
        call()
