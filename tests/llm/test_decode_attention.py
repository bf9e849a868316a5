import dataclasses

import numpy as np
import pytest
from onnx_models.building import normal

import tensorweft as tw
from tensorweft.runtime.devices import gpu_of


@pytest.mark.parametrize("seed", range(6))
def test_single_queries_of_random_sizes(seed, monkeypatch):
    """Odd seeds take the tiles and splits of a large GPU."""
    gpu, generator = gpu_of(tw.default_device()), np.random.default_rng(seed)
    if seed % 2:
        monkeypatch.setattr(gpu, "target", dataclasses.replace(gpu.target, unrolls=True, parallelism=1 << 16))
    depth, width, keys = *generator.integers(1, 140, 2).tolist(), (3, 1100, 70)[seed % 3]
    q, k, v = normal(2, 4, 1, depth), normal(2, 2, keys, depth), normal(2, 2, keys, width)
    mask = generator.random((2, 4, 1, keys)) < 0.7
    mask[0, 1] = False
    weights = np.exp(q.astype(float) @ k.repeat(2, axis=1).mT / depth**0.5) * mask
    expected = weights @ v.repeat(2, axis=1) / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    found = tw.nn.attention(*map(tw.asarray, (q, k, v)), mask=tw.asarray(mask))
    np.testing.assert_allclose(np.asarray(found), expected, atol=1e-5)
