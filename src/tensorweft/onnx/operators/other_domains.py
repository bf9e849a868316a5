"""The families that have no operator in the default domain. Most models need none, and are spared their import."""

from tensorweft.onnx.operators import (  # noqa: F401
    engram,
    grouped_query,
    linear_attention,
    microsoft,
    microsoft_attention,
    microsoft_quantized,
    packed,
    packed_layers,
    paged_attention,
)
from tensorweft.onnx.operators.ml import categories, dictionaries, features, linear, svm, trees  # noqa: F401
