"""The Tensor at a prompt and beside other libraries: types, conversions, printing and errors."""

import copy
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorweft as tw
from tensorweft import ops

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: tw.asarray([[1.5], [2]]), "float32"),
        (lambda: tw.asarray([1j]), "complex64"),
        (lambda: tw.asarray([1, True]), "int64"),
        (lambda: tw.asarray([]), "float32"),
        (lambda: tw.asarray(np.zeros(2)), "float64"),
        (lambda: tw.asarray(np.zeros(2, ">i2")), "int16"),
        (lambda: tw.asarray([tw.ones((), dtype=tw.int8), 2]), "int8"),
        (lambda: tw.ones(2, dtype=tw.int8) + 1, "int8"),
        (lambda: tw.ones(2, dtype=tw.int8) + tw.ones(2, dtype=tw.uint8), "int16"),
        (lambda: tw.ones(2, dtype=tw.float16) * tw.arange(2), "float16"),
        (lambda: tw.arange(2) / 2, "float32"),
        (lambda: tw.ones(2) / np.sqrt(2), "float32"),
        (lambda: tw.ones(2) + [0.5, 1.5], "float32"),  # noqa: RUF005
        (lambda: tw.ones(2, dtype=tw.float64) * 1j, "complex128"),
    ],
)
def test_result_types(make, dtype):
    assert make().dtype == dtype


def test_integers_compare_with_numbers_beyond_their_type():
    host = np.uint8([0, 7, 255])
    for compare in (lambda x: x < 300, lambda x: x == -1, lambda x: x != 256, lambda x: x >= -1, lambda x: x > 2**70):
        assert_array_equal(compare(tw.asarray(host)), compare(host), strict=True)


def test_numpy_operands_give_tensors():
    host = np.float32([[1, 2], [3, 4]])
    x = tw.asarray(host)
    for result, expected in [(host + x, host * 2), (host @ x, host @ host), (np.float32(3) < x, host > 3)]:
        assert isinstance(result, tw.Tensor)
        assert_array_equal(result, expected)
    assert (float(np.sum(x)), np.mean(x, axis=0).tolist(), np.square(x).tolist()) == (10, [2, 3], [[1, 4], [9, 16]])
    assert (x == None) is False  # noqa: E711


@pytest.mark.parametrize("integer", [np.int8, np.uint8, np.int64])
@pytest.mark.parametrize(
    "call",
    [
        lambda n: tw.tensordot(tw.eye(2), tw.eye(2), axes=n(2)),
        lambda n: tw.repeat(tw.arange(100), n(100)),
        lambda n: tw.fft.fftn(tw.ones(3), s=[n(4)], axes=[n(0)]),
        lambda n: tw.nn.one_hot([1], n(3)),
        lambda n: tw.random.randint(0, 50, n(0), n(100), dtype=tw.int16),
        lambda n: tw.linalg.diagonal(tw.eye(3, k=1), offset=n(1)),
        lambda n: tw.grad(tw.sum, n(0))(tw.ones(2)),
    ],
)
def test_numpys_integers_serve_as_pythons(call, integer):
    assert_array_equal(np.asarray(call(integer)), np.asarray(call(int)), strict=True)


def test_a_range_wider_than_the_type_of_its_bounds():
    assert_array_equal(tw.random.randint(0, 50, np.int8(-100), np.int8(100)), tw.random.randint(0, 50, -100, 100))


def test_membership_is_numpys():
    host = np.int32([[1, 2], [3, 4]])
    for value in (3, 7, [3, 4], None):
        assert (value in tw.asarray(host)) == (value in host)


def test_a_read_is_the_callers_own():
    x = tw.asarray([1, 2])
    np.asarray(x)[0] = 9
    np.from_dlpack(x)[1] = 9
    assert x.tolist() == [1, 2]


def test_copies_and_round_trips():
    host = np.arange(6, dtype=np.int16).reshape(2, 3).T
    x = tw.from_dlpack(host) + 1
    for other in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x)), tw.asarray(x, copy=True)):
        assert_array_equal(other, host + 1, strict=True)
        other[0] = 0
    assert_array_equal(np.from_dlpack(x), host + 1, strict=True)
    assert [row.tolist() for row in x] == (host + 1).tolist()


def test_printing():
    assert repr(tw.eye(2)) == "Tensor([[1., 0.],\n        [0., 1.]], dtype=float32)"
    assert repr(tw.zeros((0, 2), dtype=tw.bool)) == "Tensor([], shape=(0, 2), dtype=bool)"
    assert repr(tw.arange(2000)) == "Tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,), dtype=int64)"
    assert f"{tw.asarray(0.125):.2f}" == "0.12"


def in_place(x, y):
    x += y


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda: tw.ones(2) + tw.ones(3), ValueError, "broadcast"),
        (lambda: tw.ones((2, 3)) @ tw.ones((2, 3)), ValueError, "multiply"),
        (lambda: tw.ones(2) & tw.ones(2), TypeError, "float32"),
        (lambda: tw.ones(2, dtype=tw.uint8) + 256, TypeError, "does not fit"),
        (lambda: tw.asarray([[1], [2, 3]]), ValueError, "cannot make"),
        (lambda: tw.asarray(["a"]), TypeError, "data type"),
        (lambda: tw.asarray(None), TypeError, "data type"),
        (lambda: tw.zeros((2, -1)), ValueError, "negative"),
        (lambda: tw.zeros(2.5), TypeError, "integer"),
        (lambda: tw.arange(0, 5, 0), ValueError, "steps of 0"),
        (lambda: tw.reshape(tw.ones(6), (4, -1)), ValueError, "reshape"),
        (lambda: tw.sum(tw.ones(2), axis=1), IndexError, "axis 1"),
        (lambda: tw.max(tw.ones((0, 2)), axis=0), ValueError, "no extreme"),
        (lambda: tw.concat([]), ValueError, "at least one"),
        (lambda: tw.pad(tw.ones(2), 1, "mirror"), ValueError, "mode"),
        (lambda: tw.einsum("ij,jk->il", tw.eye(2), tw.eye(2)), ValueError, "subscript"),
        (lambda: tw.einsum("ij,jk", tw.eye(2), tw.eye(3)), ValueError, "'j' has the sizes 2 and 3"),
        (lambda: tw.einsum(tw.eye(2), tw.eye(2)), TypeError, "equation"),
        (lambda: tw.arange("3"), TypeError, "real numbers"),
        (lambda: tw.diff(tw.ones(3), n=1.5), TypeError, "integer"),
        (lambda: tw.gather(tw.ones(3), [0], batch_dims=None), TypeError, "integer"),
        (lambda: tw.linalg.vector_norm(tw.ones(3), ord="fro"), ValueError, "order"),
        (lambda: tw.linalg.matrix_norm(tw.eye(2), ord=None), ValueError, "order"),
        (lambda: tw.top_k(tw.ones(2), 3), ValueError, "3 of 2"),
        (lambda: tw.linalg.inv(tw.zeros((2, 2))), ValueError, "Singular"),
        (lambda: tw.zeros(2, device="cuda"), ValueError, "tw.use_device"),
        (lambda: bool(tw.ones(2)), ValueError, "not one number"),
        (lambda: in_place(tw.arange(2), 0.5), TypeError, "in place"),
        (lambda: in_place(tw.ones(2), tw.ones((2, 2))), ValueError, "in place"),
    ],
)
def test_errors_come_from_the_call_that_caused_them(call, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        call()
    assert isinstance(caught.value, tw.Error)


def test_a_device_without_doubles_says_so(webgpu_limits):
    for call in (lambda: tw.asarray(np.zeros(3)), lambda: tw.ones(3) + np.zeros(3), lambda: tw.ones(3).astype("c16")):
        with pytest.raises(TypeError, match=r"has no (float64|complex128)"):
            call()
    assert tw.asarray(np.ones(3), dtype=tw.float32).tolist() == [1, 1, 1]
    assert list(tw.__array_namespace_info__().dtypes(kind="real floating")) == ["float32"]


def test_the_reference_names_every_function():
    reference = (ROOT / "docs/arrays.md").read_text(encoding="utf-8")
    names = [*ops.__all__, *tw.linalg.__all__, *tw.fft.__all__]
    assert [name for name in names if not re.search(rf"`{name}[`(]", reference)] == []


@pytest.mark.long
def test_scikit_learn_gets_the_same_answer_on_tensors():
    lines = subprocess.check_output([sys.executable, ROOT / "examples/scikit_learn.py"], encoding="utf-8").splitlines()
    on_numpy, on_tensors = (float(re.search(r"0\.\d+", line)[0]) for line in lines)
    assert on_tensors == pytest.approx(on_numpy, abs=2e-4)
    assert lines[1].endswith("as Tensor")
