"""Hash tables, such as vocabularies. They are filled from constants, and searched on the device."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorweft import ops
from tensorweft.errors import ShapeError
from tensorweft.graph.constant import constant
from tensorweft.graph.node import Node
from tensorweft.tensor.core import Tensor
from tensorweft.tfjs.files import tensor_of
from tensorweft.tfjs.graphs.registry import operator


@dataclass(eq=False)
class LookupTable:
    entries: tuple[Node, Node] | None = None  # sorted keys and their values


@operator("HashTable", "HashTableV2")
def hash_table(*, name: str, resources: dict[str, LookupTable], shared_name: str = "") -> LookupTable:
    return resources.setdefault(shared_name or name, LookupTable())


@operator("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")
def fill(table: LookupTable, keys: Tensor, values: Tensor) -> LookupTable:
    if keys.ndim != 1 or values.shape[:1] != keys.shape:
        raise ShapeError(f"keys of shape {keys.shape} do not match values of shape {values.shape}")
    # Reversed, so that the last of equal keys wins.
    ordered, chosen = np.unique(np.asarray(keys)[::-1], return_index=True)
    table.entries = (constant(ordered), constant(np.asarray(values)[::-1][chosen])) if keys.size else None
    return table


@operator("LookupTableFind", "LookupTableFindV2")
def find(table: LookupTable, wanted: Tensor, default: Tensor) -> Tensor:
    if table.entries is None:
        return ops.broadcast_to(default, wanted.shape + default.shape)
    keys, values = map(tensor_of, table.entries)
    places = ops.searchsorted(keys, wanted)
    found = (ops.take(keys, places, mode="clip") == wanted).reshape(wanted.shape + (1,) * (values.ndim - 1))
    return ops.where(found, ops.take(values, places, axis=0, mode="clip"), default)


@operator("LookupTableSize", "LookupTableSizeV2")
def size(table: LookupTable) -> Tensor:
    return ops.asarray(table.entries[0].size if table.entries else 0, dtype=ops.int32)
