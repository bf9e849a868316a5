"""Layers models: Keras's configuration of layers, as TF.js saves and converts it."""

from tensorweft.tfjs.layers import core, recurrent, spatial  # noqa: F401  (they fill the table)
from tensorweft.tfjs.layers.registry import register_layer

__all__ = ["register_layer"]
