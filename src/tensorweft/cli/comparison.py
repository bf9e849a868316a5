"""Compares an ONNX model's results with onnxruntime's, and looks for the node at which they part."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]

from tensorweft.cli.models import Feeds, named_arrays
from tensorweft.errors import Error
from tensorweft.graph.dtypes import HostArray
from tensorweft.onnx import InferenceSession


class ReferenceFailed(Error):
    """onnxruntime cannot run the model."""


@dataclass(frozen=True)
class Difference:
    node: str
    operator: str
    output: str
    error: float


@dataclass(frozen=True)
class Comparison:
    ok: bool
    errors: dict[str, float]
    first_difference: Difference | None


def relative_error(actual: HostArray | None, expected: HostArray) -> float:
    """The relative L2 error of floats. Everything else, NaN and infinities too, matches exactly or not at all."""
    if actual is None or actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True) or not np.isfinite(actual[finite]).all():
        return math.inf
    wanted = expected[finite].astype(np.float64)
    return float(np.linalg.norm(actual[finite] - wanted) / (np.linalg.norm(wanted) or 1))


def _reference(model: Path | bytes, feeds: Feeds) -> Feeds:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return named_arrays([output.name for output in session.get_outputs()], session.run(None, feeds))
    except Exception as error:  # its exceptions share no base class
        raise ReferenceFailed(str(error)) from error


def _first_difference(file: Path, feeds: Feeds, tolerance: float) -> Difference | None:
    model = onnx.load_model(file, "protobuf")
    nodes = {name: node for node in model.graph.node for name in node.output if name and node.op_type != "Constant"}
    declared = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in nodes if name not in declared)
    expected = _reference(model.SerializeToString(), feeds)
    actual = named_arrays(list(nodes), InferenceSession(model).run(list(nodes), feeds))
    for name, node in nodes.items():
        if name in expected and (error := relative_error(actual.get(name), expected[name])) > tolerance:
            return Difference(node.name or name, node.op_type, name, error)
    return None


def compare(file: Path, feeds: Feeds, outputs: Feeds, tolerance: float) -> Comparison:
    errors = {name: relative_error(outputs.get(name), array) for name, array in _reference(file, feeds).items()}
    ok = all(error <= tolerance for error in errors.values())
    try:
        return Comparison(ok, errors, None if ok else _first_difference(file, feeds, tolerance))
    except (Error, ValueError, onnx.checker.ValidationError) as error:  # such as a model of over 2 GB
        warnings.warn(f"cannot keep every node's output: {error}", stacklevel=1)
        return Comparison(ok, errors, None)
