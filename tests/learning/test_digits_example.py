import runpy
from pathlib import Path

import pytest


@pytest.mark.long
def test_the_network_reaches_97_percent():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_digits.py"))
    assert example["main"]() >= 0.97
