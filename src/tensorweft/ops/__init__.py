"""Public functions, composed from primitives."""
