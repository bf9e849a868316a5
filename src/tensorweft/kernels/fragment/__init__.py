"""Kernels as fragment shaders: the same `Body`, with an accessor for textures and a launcher that draws."""
