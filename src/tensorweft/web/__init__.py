"""Compiles a model into files that run it in a browser."""

from tensorweft.web.exporting import Export, export

__all__ = ["Export", "export"]
