"""Resampling of images, `[batch, height, width, channels]`, and the choice among detected boxes."""

from tensorweft.ops.image.resampling import crop_and_resize, resize, rotate, transform
from tensorweft.ops.image.suppression import non_max_suppression

__all__ = ["crop_and_resize", "non_max_suppression", "resize", "rotate", "transform"]
