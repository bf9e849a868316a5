"""A device that keeps tensors in textures and computes in fragment shaders."""
