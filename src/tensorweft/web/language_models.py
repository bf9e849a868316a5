"""`export_language_model`: a bundle that streams text, with its cache on the device.

A page holds one conversation, so its cache is one run of pages, and every size is fixed. A prompt goes through in
chunks of a few lengths. The last is filled up with tokens that no real one attends to, and later steps overwrite.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from tensorweft.errors import ArgumentError
from tensorweft.graph.paging import PAGE
from tensorweft.kernels.options import Options
from tensorweft.runtime.boundary import reports_bugs
from tensorweft.runtime.devices import using
from tensorweft.web import tiers as known_tiers
from tensorweft.web.bundle import write_bundle
from tensorweft.web.coverage import Coverage
from tensorweft.web.exporting import Export, name_of_model, summarize
from tensorweft.web.folder import check_replaceable, replacing, write_hashed
from tensorweft.web.libraries import fetch_text_libraries
from tensorweft.web.planning import BaselinePlans
from tensorweft.web.recording import Browser
from tensorweft.web.scripts import write_language_model_scripts

_DEFAULT_CONTEXT = 4096
_STEP_TOKENS = (1, 16, 128)
_FEW_CANDIDATES = 64


@reports_bugs("exporting a language model")
def export_language_model(
    model: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    file: str | None = None,
    bits: Literal[4, 8] | None = None,
    precision: Literal["highest", "float32", "float16"] = "float32",
    context: int | None = None,
    tiers: Sequence[str] | None = None,
    name: str | None = None,
) -> Export:
    """Write a checkpoint or a GGUF file into `folder` as an ES module that generates text, with a chat page.

    `model`, `file`, `bits` and `precision` are as for `tw.generate.load`, and `tiers` and `name` as for `export`.
    `context` is the most tokens that the cache holds: 4,096 by default, or the model's own limit if that is lower.
    Needs no GPU, but needs npm to fetch the tokenizer library.
    """
    from tensorweft.generate.building import read_network
    from tensorweft.web import language_steps

    if context is not None and not (isinstance(context, int) and context > 1):
        raise ArgumentError(f"context must be a whole number above 1, not {context!r}")
    folder, faster_tiers = Path(folder), known_tiers.select_tiers(tiers)
    check_replaceable(folder)
    with using(Browser()):
        network, loader, text = read_network(model, file, bits, precision)
        # Past its `rotary_switch`, a model would have to compute all earlier tokens again.
        longest = int(loader.rotary_switch or loader.config.number("max_position_embeddings"))
        if context and context > longest:
            raise ArgumentError(f"in a browser this model takes a context of at most {longest:,}, not {context:,}")
        context = context or min(longest, _DEFAULT_CONTEXT)
        libraries = fetch_text_libraries() if text.tokenizer else []

        caches = language_steps.describe_caches(loader, pages=-(-(context + max(_STEP_TOKENS)) // PAGE))
        candidates = sorted({0, min(_FEW_CANDIDATES, loader.vocabulary), loader.vocabulary})
        sources = [
            *(language_steps.step_source(network, caches, tokens) for tokens in _STEP_TOKENS),
            *(language_steps.sampler_source(loader.vocabulary, count) for count in candidates),
        ]
        plans = BaselinePlans(known_tiers.BASELINE.target, Options(autotune=False))
        functions = [Coverage(source, {}, plans) for source in sources]
        for coverage in functions:
            coverage.find_example({})
            coverage.search()

        language = {
            "context": context,
            "vocabulary": loader.vocabulary,
            "caches": [{"dtype": cache.dtype.name, "shape": cache.shape} for cache in caches],
            "steps": [{"tokens": tokens, "function": at} for at, tokens in enumerate(_STEP_TOKENS)],
            "samplers": [{"candidates": n, "function": at} for at, n in enumerate(candidates, len(_STEP_TOKENS))],
            "stop": list(text.stop),
            "template": text.template,
            "specialTokens": dict(text.special),
        }
        with replacing(folder) as fresh:
            write_text_file = functools.partial(write_hashed, fresh, "tokenizer")
            description: dict[str, Any] = {
                "name": name or (name_of_model(model) if os.path.exists(model) else os.fspath(model)),
                "inputs": [],
                "outputs": [],
                "state": [],
                "language": language,
                "tokenizer": text.tokenizer and write_text_file("json", text.tokenizer.to_str().encode()),
            }
            bundle = write_bundle(fresh, functions, faster_tiers, description)
            library_files = [write_text_file("js", library)["file"] for library in libraries]
            write_language_model_scripts(fresh, bundle.manifest, library_files)
    return summarize(folder, bundle)
