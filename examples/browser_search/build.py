"""Builds a page that ranks sentences by meaning, with all-MiniLM-L6-v2 running in the browser.

Usage: python examples/browser_search/build.py [FOLDER]
"""

import shutil
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

import tensorweft as tw

MODEL = "Xenova/all-MiniLM-L6-v2"

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/browser_search")
tw.web.export(hf_hub_download(MODEL, "onnx/model.onnx"), folder / "minilm", precision="float16")
shutil.copyfile(hf_hub_download(MODEL, "vocab.txt"), folder / "vocab.txt")
for name in ("index.html", "search.js"):
    shutil.copyfile(Path(__file__).with_name(name), folder / name)
print(f"Run `python -m http.server --bind localhost --directory {folder}` and open http://localhost:8000")
