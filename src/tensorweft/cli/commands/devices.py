from __future__ import annotations

from tensorweft.cli import display
from tensorweft.cli.options import JsonOption
from tensorweft.errors import DeviceError
from tensorweft.gpu.adapters import Adapter
from tensorweft.runtime.devices import default_device, usable_adapters

_FEATURES = {"shader-f16": "float16", "shader-f64": "float64", "subgroup": "subgroups", "subgroups": "subgroups"}


def _features(adapter: Adapter) -> list[str]:
    found = [name for feature, name in _FEATURES.items() if feature in adapter.handle.features]
    return [*dict.fromkeys(found), *["matrix units"] * bool(adapter.matrix_unit)]


def devices(as_json: JsonOption = False) -> None:
    """List the GPU adapters, and say which one is used."""
    adapters = usable_adapters()
    try:
        selected = default_device().name
    except DeviceError as error:  # the list is what helps to correct TENSORWEFT_DEVICE
        display.notice("warning", str(error))
        selected = None
    rows = [
        {
            "index": index,
            "name": adapter.name,
            "kind": adapter.kind,
            "backend": adapter.backend,
            "driver": adapter.driver,
            "features": _features(adapter),
        }
        for index, adapter in enumerate(adapters)
    ]
    if as_json:
        display.print_json({"selected": selected, "adapters": rows})
        return
    display.fields({"In use": selected or "none"})
    if rows:
        cells = ([", ".join(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in rows)
        display.table([name.capitalize() for name in rows[0]], cells)
