import numpy as np
import pytest
from onnx_models.building import agree, assert_same, ints, normal, reference, single

import tensorweft as tw

X, ROW = normal(2, 5, 8), normal(8)
IMAGE, FILTERS = normal(2, 4, 6, 5), normal(4, 4, 3, 3)
PROJECTION = X, normal(8, 24) / 3, normal(24)
IDS = ints(1, 5, 2, 0, 3, 3, dtype=np.int32).reshape(2, 3)
KEPT = (np.arange(5) < [[5], [3]]).astype(np.int32)


def fused(op, *inputs, **attributes):
    return single(f"com.microsoft.{op}", *inputs, **attributes)


def quantized(*shape, dtype=np.uint8):
    """Values, their scale and their zero point. Larger values would saturate onnxruntime's 16-bit sums."""
    return np.random.default_rng(shape).integers(0, 64, shape).astype(dtype), np.float32(0.0413), dtype(30)


A, B, OUT = quantized(5, 8), quantized(8, 24, dtype=np.int8), (np.float32(0.0377), np.uint8(101))
PICTURE = quantized(1, 4, 6, 5)
CODES = np.random.default_rng(0).integers(0, 256, 20, np.uint8)
TABLES = [quantized(*shape) for shape in [(6, 8), (4, 8), (2, 8), (8,), (8,)]]
VALUES, SCALES, ZEROS = zip(*TABLES, strict=True)
QUICK = {
    "attention with a key mask": fused("Attention", *PROJECTION, KEPT, num_heads=2),
    "embedding": fused(
        "EmbedLayerNormalization",
        IDS,
        IDS % 2,
        normal(6, 8),
        normal(4, 8),
        normal(2, 8),
        ROW,
        -ROW,
        KEPT[:, 2:],
        outputs=3,
    ),
    "skip norm": fused("SkipLayerNormalization", X, X[::-1].copy(), ROW, -ROW, ROW * 2),
    "bias gelu": fused("BiasGelu", X, ROW),
    "conv": fused(
        "FusedConv", IMAGE, FILTERS, normal(4), pads=[1] * 4, activation="Clip", activation_params=[0.0, 6.0]
    ),
    "matmul": fused("FusedMatMul", X, X, transB=1, alpha=0.5),
    "bnb4": fused("MatMulBnb4", X, CODES, abs(normal(3)), K=8, N=5, block_size=16, quant_type=1),
    "quantised add": fused("QLinearAdd", *A, *quantized(8), *OUT),
}
OTHERS = {
    "attention with lengths": fused("Attention", *PROJECTION, ints(5, 3, dtype=np.int32), num_heads=2, scale=0.3),
    "attention with ends and starts": fused("Attention", *PROJECTION, ints(5, 4, 1, 2, dtype=np.int32), num_heads=2),
    "attention with a bias": fused("Attention", *PROJECTION, None, None, normal(1, 2, 5, 5), num_heads=2),
    "attention with widths": fused("Attention", *PROJECTION, num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
    "attention with a past": fused(
        "Attention", *PROJECTION, None, normal(2, 2, 2, 3, 4), num_heads=2, unidirectional=1, outputs=2
    ),
    "gelu": fused("Gelu", X),
    "fast gelu": fused("FastGelu", X, ROW),
    "quick gelu": fused("QuickGelu", X),
    "conv with a residual": fused("FusedConv", IMAGE, FILTERS, normal(4), IMAGE, pads=[1] * 4, activation="Relu"),
    "gemm": fused("FusedGemm", X[0], X[1], normal(5), transB=1, activation="LeakyRelu", activation_alpha=0.1),
    "matmul of moved batches": fused("FusedMatMul", normal(5, 2, 8), normal(2, 8, 3), transBatchA=1),
    "bnb4 of floats": fused("MatMulBnb4", X, CODES, abs(normal(3)), K=8, N=5, block_size=16, quant_type=0),
    "quantised embedding": fused(
        "QEmbedLayerNormalization", IDS, IDS % 2, *VALUES, KEPT[:, 2:], *SCALES, *ZEROS, outputs=2
    ),
    "quantised where": fused("QLinearWhere", ROW > 0, *A, *quantized(8), *OUT),
    "quantised conv": fused("QLinearConv", *PICTURE, *quantized(2, 5, 3, 3), np.float32(0.11), OUT[1], channels_last=1),
    "max pool": fused("NhwcMaxPool", PICTURE[0], kernel_shape=[2, 3], strides=[2, 1]),
    "quantised mul": fused("QLinearMul", *A, *quantized(8), *OUT),
    "quantised sigmoid": fused("QLinearSigmoid", *A, *OUT),
    "quantised leaky relu": fused("QLinearLeakyRelu", *A, *OUT, alpha=0.3),
    "quantised pool": fused("QLinearAveragePool", *PICTURE, *OUT, kernel_shape=[3, 3], channels_last=1),
    "quantised global pool": fused("QLinearGlobalAveragePool", *PICTURE, *OUT),
    "quantised concat": fused("QLinearConcat", *OUT, *A, *quantized(3, 8), axis=0),
    "quantised gemm": fused("QGemm", *A, *B, np.arange(24, dtype=np.int32), *OUT, alpha=0.5),
    "integer matmul to float": fused("MatMulIntegerToFloat", A[0], B[0], A[1], B[1], A[2], B[2], normal(24)),
    "dynamic matmul": fused("DynamicQuantizeMatMul", X, *B, normal(24)),
    "quantised attention": fused(
        "QAttention", quantized(2, 5, 8)[0], B[0], normal(24), A[1], B[1], KEPT, A[2], B[2], num_heads=2
    ),
}


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.long) for name in OTHERS)])
def test_agrees_with_onnxruntime(name):
    agree(*(QUICK | OTHERS)[name])


def test_quantised_softmax():
    built, feed = fused("QLinearSoftmax", *A, np.float32(1 / 256), np.uint8(0), axis=-1)
    built.graph.node[0].attribute.add(name="opset", i=13, type="INT")
    agree(built, feed)


@pytest.mark.parametrize("per_gate", [False, pytest.param(True, marks=pytest.mark.long)])
def test_quantised_lstm(per_gate):
    shape, settings = (2, 12) if per_gate else (2,), {"hidden_size": 3, "direction": "bidirectional", "outputs": 3}
    w, r, bias = quantized(2, 8, 12)[0], quantized(2, 3, 12)[0], normal(2, 24)
    scale, zero_point = (abs(normal(*shape)) + 1) / 100, np.full(shape, 30, np.uint8)
    built, feed = fused("DynamicQuantizeLSTM", X, w, r, bias, *[None] * 4, *[scale, zero_point] * 2, **settings)
    real = [((weights - np.float32(30)) * scale.reshape(2, 1, -1)).mT.copy() for weights in (w, r)]
    plain, plain_feed = single("LSTM", X, *real, bias, **settings)
    got = tw.InferenceSession(built).run(None, feed)
    assert_same(got, reference(plain).run(None, plain_feed))
    assert_same(got, reference(built).run(None, feed), 2e-2)  # onnxruntime rounds the input and the state to bytes


def test_group_norm_with_a_skip():
    x, skip, gain = normal(2, 3, 5, 8), normal(2, 8), abs(ROW)
    built, feed = fused("SkipGroupNorm", x, gain, ROW, skip, activation=1, groups=2)
    groups = (x + skip[:, None, None]).reshape(2, 15, 2, 4)
    unit = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    y = unit.reshape(x.shape) * gain + ROW
    np.testing.assert_allclose(tw.InferenceSession(built).run(None, feed)[0], y / (1 + np.exp(-y)), 1e-4, 1e-5)
