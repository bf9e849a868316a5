"""Turns stored tensors into constants whose bytes are read only when a device needs them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from tensorweft.errors import MissingFileError, ModelError
from tensorweft.graph.constant import constant, deferred_constant
from tensorweft.graph.dtypes import DType, HostArray
from tensorweft.graph.node import Node
from tensorweft.onnx import elements
from tensorweft.onnx.strings import StringTable
from tensorweft.tensor.core import Tensor

_READ_AT_ONCE = 1024


class Weight(NamedTuple):
    stored: Node
    element: int

    def tensor(self) -> Tensor:
        if self.stored.dtype == elements.carrier(self.element):
            return elements.typed(self.stored, self.element)
        return elements.typed(constant(self.stored.data.array().astype(elements.carrier(self.element))), self.element)


class WeightReader:
    """Reads the tensors of one model. `path` is its file, beside which external data lies."""

    def __init__(self, path: Path | None) -> None:
        self.strings = StringTable()
        self._path = path
        self._files: dict[str, HostArray] = {}

    def dense(self, proto: TensorProto) -> Weight:
        shape, element = tuple(proto.dims), proto.data_type
        if min(shape, default=0) < 0:
            raise ModelError(f"tensor {proto.name!r} has the impossible shape {shape}")
        if element == elements.STRING:
            return self.array(_decoded(proto))
        dtype = elements.storage_dtype(element)
        load: Callable[[], HostArray] = functools.partial(_decoded, proto)
        if proto.data_location == TensorProto.EXTERNAL:
            load = functools.partial(_viewed, proto, self._external_bytes(proto), dtype)
        if math.prod(shape) <= _READ_AT_ONCE:
            return Weight(constant(load().astype(dtype)), element)
        return Weight(deferred_constant(shape, dtype, lambda: load().astype(dtype, copy=False)), element)

    def sparse(self, proto: SparseTensorProto) -> Weight:
        values, indices = self.dense(proto.values), self.dense(proto.indices).stored.data.array()
        dense = np.zeros(tuple(proto.dims), values.stored.dtype)
        np.put(
            dense,
            indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape),
            values.stored.data.array(),
        )
        return Weight(constant(dense), values.element)

    def array(self, values: HostArray) -> Weight:
        if values.dtype.kind in "OUS":
            return Weight(constant(self.strings.encode(values)), elements.STRING)
        return Weight(constant(values), elements.element_of(Tensor(constant(values))))

    def _external_bytes(self, proto: TensorProto) -> HostArray:
        fields = {entry.key: entry.value for entry in proto.external_data}
        location = fields.get("location", "")
        if location not in self._files:
            self._files[location] = self._map(location)
        data, offset = self._files[location], int(fields.get("offset", 0))
        length = int(fields.get("length", 0)) or len(data) - offset
        if not 0 <= offset <= offset + length <= len(data):
            raise ModelError(f"the external data file {location!r} is too short to hold tensor {proto.name!r}")
        return data[offset : offset + length]

    def _map(self, location: str) -> HostArray:
        if self._path is None:
            raise MissingFileError(f"the model keeps weights in {location!r}, so it must be loaded from its path")
        file = (self._path.parent / location).resolve()
        # A download cache links the model and its data into one other folder.
        if not any(file.is_relative_to(home) for home in (self._path.parent.resolve(), self._path.resolve().parent)):
            raise ModelError(f"the external data file {location!r} lies outside the model's folder")
        if not file.is_file():
            raise MissingFileError(f"the external data file {self._path.parent / location} does not exist")
        return np.asarray(np.memmap(file, np.uint8, "r")) if file.stat().st_size else np.empty(0, np.uint8)


def _decoded(proto: TensorProto) -> HostArray:
    try:
        return numpy_helper.to_array(proto)
    except (ValueError, TypeError) as error:
        raise ModelError(f"the data of tensor {proto.name!r} is damaged: {error}") from None


def _viewed(proto: TensorProto, data: HostArray, dtype: DType) -> HostArray:
    size = math.prod(proto.dims) * dtype.itemsize
    if dtype == elements.host_dtype(proto.data_type) and size <= len(data):
        return data[:size].view(dtype).reshape(tuple(proto.dims))
    return _decoded(TensorProto(name=proto.name, dims=proto.dims, data_type=proto.data_type, raw_data=data.tobytes()))
