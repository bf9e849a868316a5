"""Tensors of 0 to 5 elements, wherever they live, as operands of packed and of unpacked programs."""

import numpy as np
import pytest
from learning.samples import normal
from textures.watching import is_packed, passes

import tensorweft as tw
from tensorweft.gpu.textures.device import TextureGpu
from tensorweft.runtime.arrays import leaf, to_device
from tensorweft.runtime.devices import gpu_of
from tensorweft.tensor.core import node_of

PLACES = ["host", "packed", "unpacked"]


def placed(array, place):
    if place == "host":
        return tw.asarray(array)
    tensor = tw.Tensor(leaf(to_device(gpu_of(tw.default_device()), array)))
    if place == "unpacked" and array.size:
        tensor = tw.gather(tensor, tw.arange(len(array), dtype=tw.int32))
        tw.eval(tensor)
    assert node_of(tensor).op == "device"
    assert not array.size or is_packed(tensor) == (place == "packed")
    return tensor


@pytest.fixture
def uploads(monkeypatch):
    shapes, store = [], TextureGpu.store
    monkeypatch.setattr(TextureGpu, "store", lambda gpu, x, *rest: shapes.append(x.shape) or store(gpu, x, *rest))
    return shapes


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("size", range(6))
def test_operands_of_packed_programs(size, place):
    tiny, other = normal(size), normal(3, size)
    value, names = passes(lambda: tw.asarray(other) * placed(tiny, place))
    np.testing.assert_array_equal(value, other * tiny, strict=True)
    assert not size or names[-1] == "map, packed"
    np.testing.assert_allclose(tw.asarray(other) @ placed(tiny, place), other @ tiny, atol=1e-6, strict=True)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("size", range(6))
def test_operands_of_unpacked_programs(size, place):
    tiny, other = normal(size), normal(7)
    value, names = passes(lambda: tw.concat([placed(tiny, place), tw.asarray(other)]))
    np.testing.assert_array_equal(value, np.concatenate([tiny, other]), strict=True)
    assert not size or names[-1] == "map, unpacked"


@pytest.mark.parametrize("channels", range(6))
@pytest.mark.parametrize("place", PLACES)
def test_batch_norm(channels, place):
    x = normal(2, 3, 3, channels)
    mean, variance, gain, bias = np.abs(normal(4, channels)) + np.float32(0.5)
    got = tw.nn.batch_norm(tw.asarray(x), *(placed(one, place) for one in (mean, variance, gain, bias)), epsilon=0.01)
    np.testing.assert_allclose(got, (x - mean) / np.sqrt(variance + 0.01) * gain + bias, atol=1e-5, strict=True)


@pytest.mark.parametrize("channels", [1, 4, 5])
def test_batch_norm_without_packing(channels):
    x, (mean, variance) = normal(2, 3, channels), np.abs(normal(2, channels))
    with tw.use_device("texture-unpacked"):
        got = np.asarray(tw.nn.batch_norm(*map(tw.asarray, (x, mean, variance)), epsilon=0.01))
    np.testing.assert_allclose(got, (x - mean) / np.sqrt(variance + 0.01), atol=1e-5)


@pytest.mark.parametrize("size", [1, 4, 5])
def test_only_an_unpacked_program_takes_a_host_tensor_as_a_uniform(size, uploads):
    tiny, other = normal(size), placed(normal(3, size), "packed")
    uploads.clear()
    np.asarray(tw.concat([tw.asarray(tiny[None]), other]))
    assert len(uploads) == (size > 4)
    uploads.clear()
    np.asarray(other + tw.asarray(tiny))
    assert uploads == [(size,)]


def test_a_tiny_tensor_with_a_texture_is_read_from_it(uploads):
    tiny = placed(np.float32([1, 2, 3]), "packed")
    uploads.clear()
    np.testing.assert_array_equal(tw.concat([tiny, tiny]), [1, 2, 3, 1, 2, 3])
    assert not uploads


def test_new_values_need_no_new_shader():
    x = placed(normal(3, 2), "packed")
    for turn, factor in enumerate(normal(3, 2)):
        shaders = tw.stats().shaders_compiled
        np.testing.assert_array_equal(x * tw.asarray(factor), normal(3, 2) * factor)
        np.testing.assert_array_equal(tw.concat([x, tw.asarray(factor[None])]), [*normal(3, 2), factor])
        assert not turn or tw.stats().shaders_compiled == shaders
