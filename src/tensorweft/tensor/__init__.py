"""The lazy Tensor with its promotion, broadcasting, indexing and operators."""
