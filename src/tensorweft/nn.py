"""Neural-network operations. Images are `[batch, *space, channels]`."""

from tensorweft.ops.nn import *  # noqa: F403
from tensorweft.ops.nn import __all__ as __all__
