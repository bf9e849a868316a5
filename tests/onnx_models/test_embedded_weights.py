"""Large tensors are read from a model's own bytes, past protobuf."""

import pickle

import numpy as np
import onnx
import pytest
from onnx_models.building import assert_same, model, normal, reference

import tensorweft as tw
from tensorweft.onnx import embedded

TEXT = "(float[n, 128] x) => (float[n, 96] y) { h = MatMul(x, w)  g = Add(h, b)  y = MatMul(g, c) }"


def heavy(padding=0):
    """Weights in an initializer and in a node. `padding` moves them off their alignment."""
    built = model(TEXT, w=normal(128, 64), b=normal(64))
    built.producer_name = "x" * padding
    built.graph.node.insert(
        0, onnx.helper.make_node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(normal(64, 96)))
    )
    built.graph.doc_string = "long " * 4000
    return built


@pytest.mark.parametrize("padding", range(4))
def test_only_the_place_of_the_weights_differs_from_protobuf_s_reading(padding):
    built = heavy(padding)
    parsed, files = embedded.parse(np.frombuffer(built.SerializeToString(), np.uint8))
    for tensor in (parsed.graph.initializer[0], parsed.graph.node[0].attribute[0].t):
        location, offset, length = (entry.value for entry in tensor.external_data)
        tensor.raw_data = files[location][int(offset) :][: int(length)].tobytes()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    assert parsed == built


@pytest.mark.parametrize("padding", range(4))
def test_a_session_outlives_its_file_and_pickles(tmp_path, monkeypatch, padding):
    monkeypatch.setattr(embedded, "_SHARE", 10_001)
    built, path, feeds = heavy(padding), tmp_path / "model.onnx", {"x": normal(3, 128)}
    onnx.save(built, path)
    session = tw.InferenceSession(path)
    path.write_bytes(b"")
    for each in (session, pickle.loads(pickle.dumps(session))):
        assert_same(each.run(None, feeds), reference(built).run(None, feeds), 1e-3)


def test_damaged_bytes_give_a_result_or_an_error():
    whole, generator = heavy().SerializeToString(), np.random.default_rng(0)
    for cut in generator.integers(1, len(whole) - 64, 20):
        with pytest.raises(tw.Error):
            tw.InferenceSession(whole[:cut])
    first_weight = whole.index(normal(64, 96).tobytes())
    refused = 0
    for at in range(first_weight):
        try:
            tw.InferenceSession(whole[:at] + bytes([generator.integers(256)]) + whole[at + 1 :])
        except tw.Error:
            refused += 1
    assert refused > first_weight // 2
