from pathlib import Path

from tensorweft.onnx.registry import OPERATORS
from tensorweft.onnx.table import page


def supported(text):
    rows = [line.split("|") for line in text.splitlines() if line.startswith("| On the")]
    return {name.strip() for row in rows for name in row[3].split(",")}


def test_the_docs_list_every_operator():
    documented = supported((Path(__file__).parents[2] / "docs" / "onnx-operators.md").read_text())
    assert documented >= supported(page()) >= {name for _, name in OPERATORS}, "run python -m tensorweft.onnx.table"
