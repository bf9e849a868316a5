"""ONNX's backend interface, for its test runner: `onnx.backend.test.BackendTest(tensorweft.onnx.backend)`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend.base import BackendRep, namedtupledict

from tensorweft.onnx.session import InferenceSession

__all__ = ["prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` are given by name, or in the model's order."""
        session = self._session
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            inputs = dict(zip((value.name for value in session.get_inputs()), values, strict=False))
        names = [value.name for value in session.get_outputs()]
        return namedtupledict("Outputs", names)(*session.run(None, inputs))


def supports_device(device: str) -> bool:
    """The interface knows only CPU and CUDA. "CPU" stands for tensorweft's default device, whichever it is."""
    return device == "CPU"


def prepare(model: ModelProto, device: str = "CPU", **_: Any) -> BackendRep:
    return _Prepared(InferenceSession(model))


def run_model(model: ModelProto, inputs: Any, device: str = "CPU", **_: Any) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: NodeProto, inputs: Sequence[Any], device: str = "CPU", *, opset_version: int | None = None, **_: Any
) -> tuple[Any, ...]:
    feeds = {name: np.asarray(value) for name, value in zip(filter(None, node.input), inputs, strict=True)}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = helper.make_opsetid(node.domain, opset_version or defs.onnx_opset_version())
    return run_model(
        helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset]), feeds
    )
