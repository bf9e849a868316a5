"""The table of kernels.

A kernel is a function over Tensors whose parameters are TF.js's inputs and attributes, in snake case. Where
TensorFlow has an operator of the same meaning, the positional parameters are that operator's inputs, so sizes
may arrive as Tensors and a graph model can call the kernel as it is.
"""

from tensorweft.tfjs.calls import Table

KERNELS = Table()
kernel = KERNELS.define
