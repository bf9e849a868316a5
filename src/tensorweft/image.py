"""Resampling of images, and the choice among detected boxes."""

from tensorweft.ops.image import *  # noqa: F403
from tensorweft.ops.image import __all__ as __all__
