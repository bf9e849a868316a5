"""Data types, symbolic sizes, and the primitives with their shape rules and NumPy evaluation."""

# Importing a family registers its primitives.
from tensorweft.graph import composites, contraction, custom, elementwise, indexing, movement, reduction  # noqa: F401
