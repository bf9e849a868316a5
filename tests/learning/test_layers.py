"""Activations, norms, attention and losses, against their formulas in float64."""

import math

import numpy as np
import pytest
from learning.samples import normal

import tensorweft as tw
from tensorweft import nn


def assert_close(found, expected):
    assert (found.shape, found.dtype) == (np.shape(expected), np.float32)
    np.testing.assert_allclose(np.asarray(found), expected, rtol=2e-5, atol=2e-6)


def softmax(x, axis=-1):
    weights = np.exp(x.astype(float))
    return weights / np.maximum(weights.sum(axis, keepdims=True), 1e-300)


def standardised(x, axis):
    return (x - x.mean(axis, float, keepdims=True)) / np.sqrt(x.var(axis, float, keepdims=True) + 1e-5)


FORMULAS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "selu": lambda x: 1.050700987 * np.where(x > 0, x, 1.673263242 * (np.exp(x) - 1)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2,
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "log_sigmoid": lambda x: -np.log(1 + np.exp(-x)),
    "softsign": lambda x: x / (1 + abs(x)),
    "mish": lambda x: x * np.tanh(np.log(1 + np.exp(x))),
    "hard_sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_activation(name):
    x = np.array([-200, -7, -2.5, -0.3, 0, 1e-3, 1, 4, 6.5, 200, np.nan], np.float32)
    assert_close(getattr(nn, name)(x), FORMULAS[name](x.astype(float)))


def test_approximate_gelu():
    x = np.linspace(-12, 12, 31, dtype=np.float32)
    assert_close(nn.gelu(x, approximate=True), x / (1 + np.exp(-1.5957691216 * (x + 0.044715 * x.astype(float) ** 3))))


def test_saturated_activations_have_finite_gradients():
    found = tw.grad(lambda x: tw.sum(nn.softplus(x) + nn.elu(x)))(tw.asarray([-200.0, 0.0, 200.0]))
    assert_close(found, [0, 1.5, 2])


@pytest.mark.parametrize("axis", [0, -1, (0, 2)])
def test_softmax_and_norms_on_any_axis(axis):
    x, gain, bias = normal(3, 4, 5), normal(5), normal(4, 1)
    assert_close(nn.softmax(x, axis), softmax(x, axis))
    assert_close(nn.log_softmax(x, axis), np.log(softmax(x, axis)))
    assert_close(nn.layer_norm(x, gain, bias, axis=axis), standardised(x, axis) * gain + bias)
    assert_close(nn.rms_norm(x, gain, axis=axis), x / np.sqrt((x * x).mean(axis, float, keepdims=True) + 1e-5) * gain)


def test_group_and_batch_norm():
    x, (mean, spread, gain, bias) = normal(2, 3, 5, 6), normal(4, 6)
    grouped = standardised(x.reshape(2, 15, 3, 2), (1, 3)).reshape(x.shape)
    assert_close(nn.group_norm(x, 3, gain, bias), grouped * gain + bias)
    variance = spread**2 + 0.5
    assert_close(nn.batch_norm(x, mean, variance, gain, bias), (x - mean) / np.sqrt(variance + 1e-5) * gain + bias)


@pytest.mark.parametrize("key_heads", [1, 2, 6])
def test_attention_with_shared_heads_masks_and_bias(key_heads):
    q, k, v, bias = normal(2, 6, 3, 8), normal(2, key_heads, 5, 8), normal(2, key_heads, 5, 4), normal(6, 1, 5)
    mask = np.array([[0, 0, 0, 1, 1], [1, 0, 1, 1, 1]], bool)[:, None, None]
    keys, values = (x.repeat(6 // key_heads, 1) for x in (k, v))
    scores = np.where(mask & np.tri(3, 5, 2, bool), q @ keys.mT / 8**0.5 + bias, -np.inf)
    assert_close(nn.attention(q, k, v, mask=mask, bias=bias, causal=True), softmax(scores) @ values)


def test_attention_with_an_offset_for_each_sequence():
    q, k, offsets = normal(2, 3, 4), normal(2, 6, 4), np.array([0, 2])[:, None, None]
    scores = np.where(np.arange(6) <= np.arange(3)[:, None] + offsets, q @ k.mT * 0.3, -np.inf)
    assert_close(nn.attention(q, k, k, causal=True, query_offset=offsets, scale=0.3), softmax(scores) @ k)


def test_one_hot():
    labels = np.array([[2, 0], [-1, 3]])
    assert_close(nn.one_hot(labels, 3, axis=1), labels[:, None] == np.arange(3)[:, None])


def test_losses():
    x, labels, chances = normal(4, 3), np.array([2, 0, 1, 1]), softmax(normal(3, 4)).T.astype(np.float32)
    scores = np.log(softmax(x))
    assert_close(nn.cross_entropy(x, labels, reduction="none"), -scores[range(4), labels])
    assert_close(
        nn.cross_entropy(x, labels, label_smoothing=0.3), -(scores * (0.7 * np.eye(3)[labels] + 0.1)).sum() / 4
    )
    assert_close(nn.cross_entropy(x, chances, reduction="sum"), -(scores * chances).sum())
    p = FORMULAS["sigmoid"](x.astype(float))
    assert_close(nn.binary_cross_entropy(x, chances), -(chances * np.log(p) + (1 - chances) * np.log(1 - p)).mean())
    error = abs(x - chances)
    assert_close(nn.mse_loss(x, chances), (error**2).mean())
    assert_close(nn.huber_loss(x, chances, delta=0.5), np.where(error < 0.5, error**2 / 2, error / 2 - 0.125).mean())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: nn.softmax(x, 3), "axis 3"),
        (lambda x: nn.group_norm(x, 3), "groups"),
        (lambda x: nn.attention(x, x[:2], x[:2]), "heads"),
        (lambda x: nn.attention(x, x, x, mask=x), "must be bool"),
        (lambda x: nn.one_hot(x, 3), "integers"),
        (lambda x: nn.mse_loss(x, x, reduction="max"), "reduction"),
        (lambda x: nn.cross_entropy(x, tw.asarray([1, 2])), "do not match"),
        (lambda x: float(nn.cross_entropy(x[0], tw.asarray([1, -1]))), "out of range"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(tw.Error, match=words):
        call(tw.ones((3, 2, 4)))


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_float_labels_are_not_taken_for_probabilities(shape):
    with pytest.raises(tw.ShapeError, match="labels must be integers"):
        nn.cross_entropy(normal(4, 3), np.ones(shape, np.float32))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("loss", [nn.binary_cross_entropy, nn.huber_loss, nn.mse_loss])
def test_a_column_against_a_vector_warns(loss):
    for targets in (normal(4, 1), normal(4, 3), 0.5):
        loss(normal(4, 1), targets)
    with pytest.warns(UserWarning, match=r"broadcast to \(4, 4\)"):
        loss(normal(4, 1), normal(4))


def test_a_whole_float_counts_classes_and_one_number_is_every_class_s_probability():
    logits = np.float32([[1, 2, 4], [0, 0, 3]])
    np.testing.assert_array_equal(tw.nn.one_hot(tw.asarray([2, 0]), 3.0), np.eye(3)[[2, 0]])
    expected = (np.log(np.exp(logits).sum(1)) - logits.mean(1)).mean()
    np.testing.assert_allclose(tw.nn.cross_entropy(tw.asarray(logits), tw.asarray(1 / 3)), expected, rtol=1e-5)
