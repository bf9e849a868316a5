"""Random operators are judged by their distribution. Bounds are six standard errors."""

import numpy as np
import pytest
from onnx_models.building import model, single

import tensorweft as tw

COUNT = 40_000
ZEROS = np.zeros(COUNT, np.float32)


def draw(op, *inputs, **attributes):
    built, feed = single(op, *inputs, **attributes)
    return tw.InferenceSession(built).run(None, feed)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "mean", "deviation"),
    [
        ("RandomNormal", [], {"shape": [COUNT], "mean": 2.0, "scale": 3.0}, 2, 3),
        ("RandomNormalLike", [ZEROS], {}, 0, 1),
        ("RandomUniform", [], {"shape": [COUNT], "low": -1.0, "high": 5.0}, 2, 3**0.5),
        ("RandomUniformLike", [ZEROS], {}, 0.5, 12**-0.5),
        ("Bernoulli", [ZEROS + 0.2], {}, 0.2, 0.4),
        ("Multinomial", [np.log(np.float32([[1, 2, 1]]))], {"sample_size": COUNT}, 1, 0.5**0.5),
        ("Dropout", [ZEROS + 1, np.float32(0.2), True], {}, 1, 0.5),
    ],
)
def test_moments(op, inputs, attributes, mean, deviation):
    [drawn] = draw(op, *inputs, **attributes)
    assert drawn.size == COUNT
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [mean, deviation], 0, 6 * deviation / COUNT**0.5)


def test_dropout_mask_tells_what_was_kept():
    y, mask = draw("Dropout", ZEROS + 1, np.float32(0.2), True, outputs=2)
    np.testing.assert_array_equal(mask, y != 0)


def test_runs_nodes_and_iterations_all_draw_anew():
    text = """() => (a, b, rows) { a = RandomUniform<shape=[4]>()  b = RandomUniform<shape=[4]>()
        rows = Loop(two, "") <body = g (int64 i, bool c) => (c, row) { row = RandomUniform<shape=[4]>() }> }"""
    session = tw.InferenceSession(model(text, two=np.int64(2)))
    rows = np.vstack([*session.run(None, {}), *session.run(None, {})])
    assert len(np.unique(rows, axis=0)) == 8


def test_a_seed_repeats_the_series_in_a_new_session():
    built, _ = single("RandomUniform", shape=[4], seed=5.0)
    one, other = ([session.run(None, {})[0] for _ in range(2)] for session in map(tw.InferenceSession, [built] * 2))
    np.testing.assert_array_equal(one, other)
    assert not np.array_equal(*one)
