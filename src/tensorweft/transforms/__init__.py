"""Transformations of functions: `jit`, `grad`, and the table of gradient rules."""
