"""Random numbers from explicit keys."""

from tensorweft.ops.random import *  # noqa: F403
from tensorweft.ops.random import __all__ as __all__
