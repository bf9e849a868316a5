"""The Array API's `fft` extension."""

from tensorweft.ops.fft import *  # noqa: F403
from tensorweft.ops.fft import __all__ as __all__
