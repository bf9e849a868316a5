"""What the first release pickled still loads. Each file holds, or multiplies by, `WEIGHTS`; never regenerate them."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3)
X = np.float32([[1, 0, -2, 3]])


def released(name):
    return pickle.loads((Path(__file__).with_name("released") / f"{name}.pickle").read_bytes())


def test_a_session_with_external_data():
    np.testing.assert_array_equal(released("session").run(None, {"x": X})[0], X @ WEIGHTS)


@pytest.mark.skipif(sys.platform == "win32", reason="the file holds a POSIX path")
def test_a_tfjs_model():
    np.testing.assert_array_equal(released("tfjs").predict(X), X @ WEIGHTS)


def test_a_tensor():
    np.testing.assert_array_equal(released("tensor"), WEIGHTS)
