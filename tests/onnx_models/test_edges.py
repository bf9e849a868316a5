"""Values, sizes and ways to write a model that lie at the edge of what an operator takes, against onnxruntime."""

import io
import zlib

import numpy as np
import onnx
import pytest
from onnx_models.building import agree, assert_same, ints, model, normal, single
from PIL import Image

import tensorweft as tw

ROOTS = np.arange(1, 200, dtype=np.int32)
CASES = {
    "square roots of integers": single("Pow", np.concatenate([ROOTS**2, ROOTS**2 - 1]), np.float32(0.5)),
    "cubed square roots": single("Pow", ROOTS[:60] ** 2, np.float32(1.5)),
    "an open size beside an empty one": single("Reshape", normal(0, 3, 4), ints(0, -1), allowzero=1),
    "a condition longer than its axis": single("Compress", normal(3, 2), np.array([1, 0, 1, 1], bool), axis=-1),
    "no classes": single("Hardmax", normal(3, 0)),
    "a mean whose sum overflows": single("ReduceMean", ints(2**31 - 1, 2**31 - 3, dtype=np.int32)),
    "a range wider than its type": single("Range", np.int16(-30_000), np.int16(30_000), np.int16(10_000)),
    "a far diagonal": single("Trilu", normal(3, 3), np.int64(2**32)),
    "edges of an empty batch": single("Pad", normal(0, 2), ints(0, 1, 0, 1), mode="edge"),
    "a long integer after a space": single("Cast", np.array([" 9007199254740993"], object), to=onnx.TensorProto.INT64),
}


@pytest.mark.parametrize("name", CASES)
def test_operators(name):
    agree(*CASES[name])


def test_a_loop_body_may_declare_its_iteration_and_condition_as_vectors():
    text = """(int64[1] n, float[4, 2] x) => (y, z) {
        y, z = Loop<body = turn(int64[1] i, bool[1] c) => (bool[1] more, row, flag) {
            more = Identity(c)  row = Gather(x, i)  flag = Identity(c) }>(n, yes) }"""
    agree(model(text, yes=np.array([True])), {"n": ints(3), "x": normal(4, 2)})


def function(text, opset=21):
    return f'<domain: "local", opset_import: ["": {opset}, "local": 1]> {text}'


def test_attributes_of_functions_have_defaults():
    functions = function("Leak<slope: float = 0.5>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }")
    functions += function("Outer<given>(x) => (y) { y = local.Leak<slope: float = @given>(x) }")
    text = "(float[n] x) => (a, b, c) { a = local.Leak(x)  b = local.Outer(x)  c = local.Outer<given = 0.25>(x) }"
    built = model(text, functions=functions)
    before = built.SerializeToString()
    agree(built, {"x": normal(8)})
    assert built.SerializeToString() == before


def test_a_function_has_its_own_operator_sets():
    text, body = "(float[n, 2, 2] x) => (y) { y = local.Soft(x) }", "Soft(x) => (y) { y = Softmax(x) }"
    built = model(text, functions=function(body, 18))
    agree(built, {"x": normal(2, 2, 2)})
    del built.opset_import[0]
    agree(built, {"x": normal(2, 2, 2)})
    with pytest.raises(tw.Error, match="Soft"):  # there, Softmax means something else
        tw.InferenceSession(model(text, functions=function(body, 11)))


def test_a_sparse_weight_may_lie_beside_the_model(tmp_path):
    values = onnx.TensorProto(name="w", dims=[2], data_type=onnx.TensorProto.FLOAT, data_location="EXTERNAL")
    values.external_data.add(key="location", value="w.bin")
    built = model("() => (y) { y = Neg(w) }")
    places = onnx.numpy_helper.from_array(ints(0, 2))
    built.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [3]))
    np.float32([1, 2]).tofile(tmp_path / "w.bin")
    (tmp_path / "model.onnx").write_bytes(built.SerializeToString())
    assert_same(tw.InferenceSession(tmp_path / "model.onnx").run(None, {}), [np.float32([-1, 0, -2])])


def test_an_image_that_declares_a_huge_size_is_refused():
    Image.new("L", (4, 4)).save(file := io.BytesIO(), "PNG")
    data = bytearray(file.getvalue())
    data[16:24] = (20_000).to_bytes(4) * 2
    data[29:33] = zlib.crc32(data[12:29]).to_bytes(4)
    built, feeds = single("ImageDecoder", np.frombuffer(data, np.uint8))
    with pytest.raises(tw.Error, match="too large"):
        tw.InferenceSession(built).run(None, feeds)
