import pytest

import tensorweft as tw


@pytest.fixture(autouse=True)
def doubles_only_where_the_device_has_them(request):
    values = request.node.callspec.params.values() if hasattr(request.node, "callspec") else ()
    needs_doubles = any(isinstance(value, str) and value in ("float64", "complex128") for value in values)
    if needs_doubles and not tw.default_device().supports(tw.float64):
        pytest.skip("this adapter has no float64")
