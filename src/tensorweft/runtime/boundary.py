"""The last net under a model's run: a file can be wrong in more ways than its operators test for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tensorweft.errors import Error, ModelError, OutOfMemoryError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
# What Python and NumPy raise when an operator meets inputs or settings that break its contract.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def raising_own_errors(run: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    @functools.wraps(run)
    def guarded(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            return run(*arguments, **keywords)
        except Error:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(f"the host has no room for what the model asks: {error}") from error
        except MALFORMED as error:
            raise ModelError(f"the model cannot be run on these inputs ({type(error).__name__}: {error})") from error

    return guarded
