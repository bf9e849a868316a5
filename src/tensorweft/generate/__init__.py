"""Text generation with decoder-only language models."""

import importlib
from typing import TYPE_CHECKING, Any

from tensorweft.generate.loading import load

if TYPE_CHECKING:
    from tensorweft.generate.decoder import Decoder
    from tensorweft.generate.requests import Token
    from tensorweft.generate.scheduler import Request
    from tensorweft.generate.text.completion import Completion, Piece
    from tensorweft.generate.text.model import LanguageModel

__all__ = ["Completion", "Decoder", "LanguageModel", "Piece", "Request", "Token", "load"]
# These load on first use, so that `load` can start the device first.
_MODULES = {
    "Completion": "text.completion",
    "Decoder": "decoder",
    "LanguageModel": "text.model",
    "Piece": "text.completion",
    "Request": "scheduler",
    "Token": "requests",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
