import dataclasses
import gc

import gguf
import numpy as np
import pytest

import tensorweft as tw
from tensorweft.generate.checkpoints import device_packing
from tensorweft.generate.checkpoints.ggml_blocks import SPLITTERS
from tensorweft.generate.checkpoints.packing import GgufBlocks, PackedMatrices, StoredMatrix
from tensorweft.graph.node import apply
from tensorweft.runtime.arrays import leaf
from tensorweft.runtime.devices import gpu_of
from tensorweft.tensor.core import Tensor, node_of

Kind = gguf.GGMLQuantizationType
QUANTISED = [name for name in SPLITTERS if gguf.GGML_QUANT_SIZES[Kind[name]][0] > 1]


@pytest.fixture
def gpu():
    return gpu_of(tw.default_device())


def random_matrix(name, outputs, inputs, seed=0):
    weights, size = gguf.GGML_QUANT_SIZES[Kind[name]]
    data = np.random.default_rng(seed).integers(256, size=(outputs, inputs // weights, size), dtype=np.uint8)
    blocks = GgufBlocks(Kind[name].value, weights, size, lambda start, stop: data[start:stop])
    return StoredMatrix(name, outputs, inputs, lambda start, stop: SPLITTERS[name](data[start:stop]), blocks)


def assert_same_as_on_host(gpu, constants):
    told = []
    for found, constant in zip(device_packing.upload(gpu, constants, told.append), constants, strict=True):
        np.testing.assert_array_equal(found.array(), constant.array())
    assert sum(told) == sum(constant.array().nbytes for constant in constants)


@pytest.mark.parametrize("name", QUANTISED)
def test_each_type_has_the_values_that_gguf_gives_it(gpu, name):
    matrix = random_matrix(name, 13, 512)
    [words] = device_packing.upload(gpu, [PackedMatrices([matrix], gated=False)], id)
    rows = node_of(tw.arange(13, dtype=tw.int32))
    found = np.asarray(Tensor(apply("panel_rows", leaf(words), rows, form=name, inputs=512))).reshape(-1, 32)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(matrix.blocks.read(0, 13).reshape(13, -1), Kind[name]).reshape(-1, 32)
    largest = np.abs(expected).max(axis=1, keepdims=True)
    ordinary = ((largest > 1e-3) & (largest < 1e30))[:, 0]
    assert ordinary.sum() > 40
    np.testing.assert_allclose(found[ordinary] / largest[ordinary], expected[ordinary] / largest[ordinary], atol=1e-6)


@pytest.mark.parametrize("name", QUANTISED)
def test_the_layout_is_the_hosts_in_any_number_of_pieces(gpu, name, monkeypatch):
    monkeypatch.setattr(device_packing, "_PIECE_BYTES", 1 << 14)
    inputs = 3 * gguf.GGML_QUANT_SIZES[Kind[name]][0]  # so rows start at odd places
    first, second, third = (random_matrix(name, 301, inputs, seed) for seed in range(3))
    assert_same_as_on_host(
        gpu,
        [
            PackedMatrices([first.rows(5, 3)], gated=False),
            PackedMatrices([first.rows(0, 16), second, third], gated=False),
            PackedMatrices([first, second, third, first], gated=True),
        ],
    )


@pytest.mark.parametrize("gated", [False, True])
def test_a_matrix_may_be_larger_than_a_binding(gpu, gated, monkeypatch):
    monkeypatch.setattr(gpu, "target", dataclasses.replace(gpu.target, binding_bytes=4 << 20))
    monkeypatch.setattr(device_packing, "_PIECE_BYTES", 3 << 20)
    monkeypatch.setattr(gpu.pool, "_binding_bytes", 4 << 20)
    assert_same_as_on_host(gpu, [PackedMatrices([random_matrix("Q6_K", 3001, 2048, seed) for seed in (0, 1)], gated)])


def test_a_fault_while_reading_is_raised_and_frees_the_memory(gpu, monkeypatch):
    monkeypatch.setattr(device_packing, "_PIECE_BYTES", 1 << 14)
    matrix, before = random_matrix("Q4_K", 4000, 256), tw.memory().bytes_in_use

    def read(start, stop):
        if start > 2000:
            raise tw.ModelError("the file has changed")
        return matrix.blocks.read(start, stop)

    broken = matrix._replace(blocks=matrix.blocks._replace(read=read))
    with pytest.raises(tw.ModelError, match="has changed"):
        device_packing.upload(gpu, [PackedMatrices([broken], gated=False)], id)
    gc.collect()
    assert tw.memory().bytes_in_use <= before
    assert_same_as_on_host(gpu, [PackedMatrices([matrix], gated=False)])
