"""A TensorFlow.js layers model as its converter saves one, with the same arithmetic in NumPy."""

import json

import numpy as np

_random = np.random.default_rng(0)
_WEIGHTS = {"dense/kernel": _random.standard_normal((6, 3), np.float32), "dense/bias": np.float32([0.5, -1, 2])}


def save(folder):
    config = {"name": "dense", "units": 3, "activation": "softmax", "batch_input_shape": [None, 6], "dtype": "float32"}
    layers = [{"class_name": "Dense", "config": config}]
    entries = [{"name": name, "shape": array.shape, "dtype": "float32"} for name, array in _WEIGHTS.items()]
    content = {
        "format": "layers-model",
        "modelTopology": {"class_name": "Sequential", "config": {"name": "net", "layers": layers}},
        "weightsManifest": [{"paths": ["group1-shard1of1.bin"], "weights": entries}],
    }
    (folder / "model.json").write_text(json.dumps(content))
    (folder / "group1-shard1of1.bin").write_bytes(b"".join(array.tobytes() for array in _WEIGHTS.values()))
    return folder / "model.json"


def predict(x):
    scores = np.exp(x @ _WEIGHTS["dense/kernel"] + _WEIGHTS["dense/bias"])
    return scores / scores.sum(axis=1, keepdims=True)
