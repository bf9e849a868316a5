"""Describes a TensorFlow.js model."""

from __future__ import annotations

import math
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorweft import tfjs
from tensorweft.cli.models import Feeds, Model, Predict, named_arrays
from tensorweft.runtime.signature import Port, named_axes
from tensorweft.tfjs.files import ModelFile, stored_dtype
from tensorweft.tfjs.model import network_of


def read(path: Path) -> Model:
    file = ModelFile(path)
    network = network_of(file)
    with file.reading():
        entries = [entry for group in file.groups for entry in group["weights"]]
        return Model(
            path,
            f"TensorFlow.js {'graph' if file.is_graph else 'layers'} model",
            [_port(port) for port in network.inputs],
            [_port(port) for port in network.outputs],
            Counter(network.operators()),
            sum(math.prod(entry["shape"]) for entry in entries),
            sum(math.prod(entry["shape"]) * stored_dtype(entry).itemsize for entry in entries),
            partial(_open, path),
        )


def _port(port: tfjs.Port) -> Port:
    dtype = np.dtype(object if port.dtype == "string" else port.dtype or "float32")
    return Port(port.name, dtype, named_axes(port.name, port.shape or ()), is_ranked=port.shape is not None)


def _open(path: Path, precision: Any) -> Predict:
    model = tfjs.load_model(path, precision=precision)
    names = [port.name for port in model.outputs]

    def predict(feeds: Feeds) -> Feeds:
        results = model.execute(feeds, names)
        return named_arrays(names, results if len(names) > 1 else [results])

    return predict
