"""Compiles a graph to fragment passes. Simplification, patterns, layouts and fusion are the compute back end's."""
