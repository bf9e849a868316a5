"""Text generation with decoder-only language models."""

from tensorweft.generate.decoder import Decoder
from tensorweft.generate.text import LanguageModel, load

__all__ = ["Decoder", "LanguageModel", "load"]


def __dir__() -> list[str]:
    return __all__
