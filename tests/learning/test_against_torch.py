"""Values and gradients of tw.nn, against PyTorch."""

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn

pytestmark = pytest.mark.long


def channels_first(function):
    """A PyTorch image function, for an image and filters in our layouts."""

    def adapted(x, *filters):
        return function(x.movedim(-1, 1), *(w.movedim((-1, -2), (0, 1)) for w in filters)).movedim(1, -1)

    return adapted


def pairs(torch):
    functional, image, sequences = torch.nn.functional, (2, 9, 8, 4), (2, 4, 5, 8)
    geometry = {"stride": (2, 3), "padding": (1, 2), "dilation": (2, 1), "groups": 2}
    pooling = {"stride": 2, "padding": 1, "ceil_mode": True}
    labels = np.array([3, 0, 3])
    return {
        "conv": (
            lambda x, w: nn.conv(x, w, **geometry),
            channels_first(lambda x, w: functional.conv2d(x, w, **geometry)),
            image,
            (3, 4, 2, 6),
        ),
        "conv_transpose": (
            lambda x, w: nn.conv_transpose(x, w, output_padding=1, **geometry),
            channels_first(lambda x, w: functional.conv_transpose2d(x, w, output_padding=1, **geometry)),
            image,
            (3, 4, 3, 4),
        ),
        "max_pool": (
            lambda x: nn.max_pool(nn.relu(x), 3, **pooling),
            channels_first(lambda x: functional.max_pool2d(x.relu(), 3, **pooling)),
            image,
        ),
        "avg_pool": (
            lambda x: nn.avg_pool(x, 3, count_padding=True, **pooling),
            channels_first(lambda x: functional.avg_pool2d(x, 3, **pooling)),
            image,
        ),
        "group_norm": (lambda x: nn.group_norm(x, 2), channels_first(lambda x: functional.group_norm(x, 2)), image),
        "layer_norm": (
            nn.layer_norm,
            lambda x, gain, bias: functional.layer_norm(x, [8], gain, bias),
            sequences,
            (8,),
            (8,),
        ),
        "attention": (
            lambda q, k, v: nn.attention(q, k, v, causal=True),
            lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
            sequences,
            (2, 2, 5, 8),
            (2, 2, 5, 3),
        ),
        "cross_entropy": (
            lambda x: nn.cross_entropy(x, labels, label_smoothing=0.2),
            lambda x: functional.cross_entropy(x, torch.tensor(labels), label_smoothing=0.2),
            (3, 5),
        ),
        "activations": (
            lambda x: nn.mish(nn.gelu(nn.selu(x))),
            lambda x: functional.mish(functional.gelu(functional.selu(x))),
            (50,),
        ),
        "spectrum": (lambda x: tw.abs(tw.fft.rfft(x)), lambda x: torch.fft.rfft(x).abs(), (3, 20)),
        "cumulative_prod": (lambda x: tw.cumulative_prod(x, axis=0), lambda x: x.cumprod(0), (9, 4)),
        "top_k": (lambda x: tw.top_k(x, 3).values, lambda x: x.topk(3).values, (4, 9)),
    }


@pytest.mark.parametrize("wrap", [lambda function: function, tw.jit], ids=["eager", "jit"])
def test_values_and_gradients(wrap):
    import torch

    rng = np.random.default_rng(0)
    for name, (ours, theirs, *shapes) in pairs(torch).items():
        inputs = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
        leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in inputs]
        expected = theirs(*leaves)
        weights = np.asarray(rng.normal(size=expected.shape), np.float32)
        expected.backward(torch.tensor(weights))

        def loss(tensors, ours=ours, weights=weights):
            result = ours(*tensors)
            return tw.sum(result * weights), result

        gradients, result = wrap(tw.grad(loss, has_aux=True))(inputs)
        for found, wanted in zip([result, *gradients], [expected.detach(), *(x.grad for x in leaves)], strict=True):
            np.testing.assert_allclose(found, wanted.numpy(), rtol=1e-4, atol=2e-5, err_msg=name)
