"""The operators, one family a file. Importing a family registers it."""

from tensorweft.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    casting,
    convolution,
    creation,
    indexing,
    linear,
    normalization,
    pooling,
    reduction,
    shapes,
)
