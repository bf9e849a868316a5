import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from web.chromium import assert_close

import tensorweft as tw

pytestmark = [pytest.mark.browser, pytest.mark.long]
ROOT = Path(__file__).parents[2]


def assert_matches(site, file, *all_feeds):
    tw.web.export(file, site.folder / "bundle")
    site.load()
    reference = onnxruntime.InferenceSession(file)
    for feeds in all_feeds:
        for actual, expected in zip(site.run(feeds).values(), reference.run(None, feeds), strict=True):
            assert_close(actual, expected)


def test_minilm_at_two_lengths(site):
    def feeds(length):
        ids = np.random.default_rng(length).integers(1000, 20000, (1, length))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    assert_matches(site, hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), feeds(7), feeds(45))


def test_mobilenet(site, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import catalog, networks

    networks.write(catalog.MOBILENETV2, "float32", site.folder, threads=1)
    feeds = catalog.MOBILENETV2.inputs.draw(np.random.default_rng(0), batch=1)
    assert_matches(site, catalog.MOBILENETV2.onnx_file(site.folder, "float32"), feeds)


def test_the_search_example_ranks_as_python_does(site, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["build.py", str(site.folder)])
    runpy.run_path(str(ROOT / "examples/browser_search/build.py"))
    site.page.goto(site.address)
    site.page.get_by_text("Embedded").wait_for()
    cells = site.page.locator("#results td").all_text_contents()
    embed = runpy.run_path(str(ROOT / "examples/semantic_search.py"))["embed"]
    vectors = embed([site.page.locator("#query").input_value(), *cells[2::3]])
    assert len(cells) == 15
    np.testing.assert_allclose(np.float32(cells[1::3]), vectors[1:] @ vectors[0], atol=0.007)
