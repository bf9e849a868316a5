"""The Array API's `linalg` extension."""

from tensorweft.ops.linalg import *  # noqa: F403
from tensorweft.ops.linalg import __all__ as __all__
