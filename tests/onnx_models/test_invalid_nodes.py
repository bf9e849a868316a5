"""A node that breaks its operator's contract gets an error that names it and says what is wrong."""

import pytest
from onnx_models.building import ints, normal, single

import tensorweft as tw

IMAGE, FILTERS = normal(1, 2, 4, 4), normal(2, 2, 3, 3)
CASES = {
    "the attribute approximate cannot be 'roughly'": single("Gelu", normal(3), approximate="roughly"),
    "the attribute p cannot be 3": single("LpNormalization", normal(3), p=3),
    "must be one number has 2": single("TopK", normal(3), ints(1, 2), outputs=2),
    r"invalid inputs or attributes: float\[3\], blocksize=2": single("DepthToSpace", normal(3), blocksize=2),
    "strides and dilations must not be over": single("Conv", IMAGE, FILTERS, strides=[2**62, 1]),
    "over the limit": single("Conv", IMAGE, FILTERS, strides=[2**30] * 2, pads=[2**29] * 4),
}


@pytest.mark.parametrize("complaint", CASES)
def test_error_names_the_node_and_the_fault(complaint):
    built, feed = CASES[complaint]
    with pytest.raises(tw.Error, match=f"{built.graph.node[0].op_type} 'y0'.*{complaint}"):
        tw.InferenceSession(built).run(None, feed)
