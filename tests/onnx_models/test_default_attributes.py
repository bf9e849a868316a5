import onnx
from onnxruntime.capi._pybind_state import get_all_operator_schema

from tensorweft.onnx import registry
from tensorweft.onnx.operators import other_domains  # noqa: F401


def test_no_operator_refuses_an_attribute_at_its_default():
    """Exporters spell defaults out. onnxruntime's schemas include ONNX's own."""
    refused = []
    for schema in get_all_operator_schema():
        is_too_old = not schema.domain and onnx.defs.has(schema.name, 7) and schema.since_version < first_since(schema)
        found = registry.find(schema.domain, schema.name, schema.since_version)
        if found is None or is_too_old:
            continue
        for name, attribute in schema.attributes.items():
            default = onnx.AttributeProto.FromString(attribute._default_value)
            if not default.type:  # some defaults are only described in words
                is_taken = name in found.keywords or name in found.only_default
            else:
                value = onnx.helper.get_attribute_value(default)
                given = {name: value.decode() if isinstance(value, bytes) else value}
                is_taken = found.without_defaults(given).keys() <= found.keywords
            if not is_taken:
                refused.append(f"{schema.name}-{schema.since_version}: {name}")
    assert not refused


def first_since(schema):
    """The version of the operator that opset 7, the oldest that is supported, uses."""
    return onnx.defs.get_schema(schema.name, 7).since_version
