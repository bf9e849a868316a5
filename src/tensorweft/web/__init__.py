"""Compiles a model into files that run it in a browser."""

from tensorweft.web.exporting import Export, export

__all__ = ["Export", "export"]


def __dir__() -> list[str]:
    return __all__
