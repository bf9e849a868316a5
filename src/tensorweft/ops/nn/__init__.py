"""Neural-network operations. Images are `[batch, *space, channels]`."""

from tensorweft.ops.elementwise import erf
from tensorweft.ops.nn.activations import (
    elu,
    gelu,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    log_sigmoid,
    mish,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softplus,
    softsign,
)
from tensorweft.ops.nn.convolution import conv, conv_transpose
from tensorweft.ops.nn.counting import bincount, one_hot
from tensorweft.ops.nn.dot_attention import attention
from tensorweft.ops.nn.losses import binary_cross_entropy, cross_entropy, huber_loss, mse_loss
from tensorweft.ops.nn.normalization import batch_norm, group_norm, layer_norm, log_softmax, rms_norm, softmax
from tensorweft.ops.nn.pooling import avg_pool, max_pool

__all__ = [
    "attention",
    "avg_pool",
    "batch_norm",
    "binary_cross_entropy",
    "bincount",
    "conv",
    "conv_transpose",
    "cross_entropy",
    "elu",
    "erf",
    "gelu",
    "group_norm",
    "hard_sigmoid",
    "hard_swish",
    "huber_loss",
    "layer_norm",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "max_pool",
    "mish",
    "mse_loss",
    "one_hot",
    "relu",
    "relu6",
    "rms_norm",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
]
