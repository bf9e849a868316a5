"""Published models on the texture back end. These cases are defined beside their front ends."""

import pytest
from onnx_models.test_real_models import check, downloaded, sentences
from tfjs.test_real_models import human, portrait, test_graph_model, test_layers_model  # noqa: F401

pytestmark = pytest.mark.long


def test_minilm():
    check(downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), [sentences(1, 5), sentences(2, 37)], 1e-4)
