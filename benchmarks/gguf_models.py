"""Decode, prefill, 16 streams and the time to the first token on GGUF files, against llama.cpp on the same files."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

_DECODED, _PREFILLED = 128, 512
_STREAMS, _STREAM_PROMPT, _STREAM_TOKENS = 16, 128, 64
_FIRST_PROMPT = 16
_STARTS = 3  # of each contender with warm caches; the quickest counts
_CHECKED_PROMPT, _CHECKED_TOKENS = 96, 4
_CHECKED_TEXT = np.random.default_rng(2).integers(512, size=_CHECKED_PROMPT + _CHECKED_TOKENS).tolist()
Result = dict[str, Any]
_generator = np.random.default_rng(1)


def _new_prompt(length: int) -> list[int]:
    """No two start alike, so none finds its keys and values in the cache."""
    return _generator.integers(512, size=length).tolist()


def _decode_rate(decoder: Any, depth: int = 1) -> float:
    stamps = [time.perf_counter() for _ in decoder.stream(_new_prompt(depth), max_tokens=_DECODED + 1)]
    return _DECODED / (stamps[-1] - stamps[0])


def _prefill_rate(decoder: Any) -> float:
    prompt, started = _new_prompt(_PREFILLED), time.perf_counter()
    decoder.generate([prompt], max_tokens=1)
    return _PREFILLED / (time.perf_counter() - started)


def _start_streams(decoder: Any) -> list[Any]:
    """Up to where all have their first token, and none has another that is unread."""
    requests = [decoder.submit(_new_prompt(_STREAM_PROMPT)) for _ in range(_STREAMS)]
    next(requests[-1])
    for request in requests:
        while request.is_ready:
            next(request)
    return requests


def _streams_rate(decoder: Any) -> float:
    requests, started = _start_streams(decoder), time.perf_counter()
    for _ in range(_STREAM_TOKENS):
        for request in requests:
            next(request)
    return _STREAMS * _STREAM_TOKENS / (time.perf_counter() - started)


def _median_rate(measure: Callable[[], float], seconds: float, warm_up: float) -> float:
    from tensorweft.runtime import background

    for _ in range(2):  # plans for these sizes compile in the background
        measure()
        background.wait()
    deadline = time.perf_counter() + warm_up
    while time.perf_counter() < deadline:
        measure()
    rates, deadline = [], time.perf_counter() + seconds
    while len(rates) < 3 or time.perf_counter() < deadline:
        rates.append(measure())
    return statistics.median(rates)


def _forced_logprobs(decoder: Any, streams: int) -> list[dict[int, float]]:
    """The likeliest tokens' log-probabilities in each step, while that many streams are made to follow one text."""

    def allow_next(generated: list[int]) -> np.ndarray:
        return np.arange(512) == _CHECKED_TEXT[_CHECKED_PROMPT + len(generated)]

    settings = {"max_tokens": _CHECKED_TOKENS, "logprobs": 32, "allowed_tokens": allow_next}
    requests = [decoder.submit(_CHECKED_TEXT[:_CHECKED_PROMPT], **settings) for _ in range(streams)]
    return [dict(token.alternatives) for token in requests[-1]]


def _profile(run: Callable[[], object]) -> list[str]:
    from benchmarks.profiles import describe_costliest_kernels  # imports tensorweft, which a process times

    return describe_costliest_kernels(run, 10)


def _profile_steps(decoder: Any) -> dict[str, list[str]]:
    profiles = {"prefill": _profile(lambda: _prefill_rate(decoder))}
    for name, start in (
        ("decode", lambda: [decoder.submit(_new_prompt(1))]),
        ("streams", lambda: _start_streams(decoder)),
    ):
        requests = start()
        for _ in range(_DECODED // 2 if name == "decode" else 2):
            decoder.step()
        profiles[name] = _profile(decoder.step)
        for request in requests:
            request.cancel()
    return profiles


def measure_tensorweft(
    path: Path, environment: dict[str, str], started: float, options: Any, is_checked: bool
) -> Result:
    """Runs in a process that was started at that time. Without `options` it stops after the first token."""
    os.environ.update(environment)
    import tensorweft as tw

    decoder = tw.generate.load(path).decoder
    loaded = time.time()
    decoder.generate([_new_prompt(_FIRST_PROMPT)], max_tokens=1)
    result: Result = {"first token": time.time() - started, "loaded": loaded - started}
    if options:
        rates = {"prefill": _prefill_rate, "decode": _decode_rate, "streams": _streams_rate}
        rates |= {f"decode at {depth}": lambda one, depth=depth: _decode_rate(one, depth) for depth in options.depths}
        result |= {
            name: _median_rate(lambda rate=rate: rate(decoder), options.seconds, options.warm_up)
            for name, rate in rates.items()
        }
        result["logprobs"] = [_forced_logprobs(decoder, streams) for streams in (1, _STREAMS) if is_checked]
        result |= {"adapter": tw.default_device().name, "profiles": _profile_steps(decoder) if options.profile else {}}
    return result


def _in_new_process(path: Path, environment: dict[str, str], options: Any = None, is_checked: bool = False) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure_tensorweft, path, environment, time.time(), options, is_checked).result()


def measure_llama_cpp(path: Path, options: argparse.Namespace) -> Result:
    def run(program: str, arguments: str) -> list[tuple[float, Result]]:
        """Each line of results, with the seconds until it came."""
        command, started = [options.llama_cpp / program, "-m", path, "-ngl", "99", *arguments.split()], time.time()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
            rows = [(time.time() - started, json.loads(line)) for line in process.stdout or () if line.startswith("{")]
        if not rows:
            raise RuntimeError(f"{' '.join(map(str, command))} gave no results")
        return rows

    def rate(row: Result) -> float:
        return float(statistics.median(row["samples_ts"]))

    # Decoding comes first and is the warm-up; then each is measured twice, and the better time counts.
    rows = [
        row
        for _, row in run(
            "llama-bench", f"-fa 1 -p 0 -n {_DECODED},{_DECODED} {2 * f'-pg {_PREFILLED},0 '} -r 3 -o jsonl"
        )
    ]
    result: Result = {"adapter": f"{rows[0]['gpu_info']} ({rows[0]['backends']})"}
    result |= {"prefill": max(map(rate, rows[2:])), "decode": max(map(rate, rows[:2]))}
    for depth in options.depths:
        result[f"decode at {depth}"] = rate(
            run("llama-bench", f"-fa 1 -p 0 -n {_DECODED} -d {depth} -r 3 -o jsonl")[0][1]
        )
    sizes = f"-npp {_STREAM_PROMPT} -ntg {_STREAM_TOKENS} -npl {_STREAMS},{_STREAMS}"  # the first compiles shaders
    result["streams"] = max(
        row["speed_tg"] for _, row in run("llama-batched-bench", f"-fa on -c 4096 {sizes} --output-format jsonl")
    )
    first_token = f"-fa 1 -p {_FIRST_PROMPT} -n 0 -r 1 --no-warmup -o jsonl"
    return result | {"first token": min(run("llama-bench", first_token)[0][0] for _ in range(_STARTS))}


def _largest_error(found: list[list[dict[int, float]]], expected: np.ndarray) -> float:
    pairs = (pair for stream in found for pair in zip(stream, expected, strict=True))
    return max(abs(logprob - float(row[token])) for step, row in pairs for token, logprob in step.items())


def _report(name: str, results: dict[str, Result]) -> None:
    peer = results.get("llama.cpp", {})
    for contender, result in results.items():
        figures = [
            f"{key} {value:,.{0 if value > 100 else 3}f}"
            + (f" ({value / peer[key]:.2f}x)" if key in peer and result is not peer else "")
            for key, value in result.items()
            if isinstance(value, float)
        ]
        print(f"{name}, {contender}: {'; '.join(figures)}", flush=True)
        for step, lines in result.get("profiles", {}).items():
            print(f"  {step}", *lines, sep="\n  ", flush=True)


def _prepare(path: Path, model: str, recipe: str) -> np.ndarray | None:
    """Writes the model unless it is there. Returns NumPy's log-probabilities, if it is small enough for those."""
    from benchmarks.random_gguf import SHAPES, reference_logprobs, write_model

    if not path.exists():
        write_model(path.with_suffix(".part"), SHAPES[model], recipe)
        path.with_suffix(".part").rename(path)
    if model == "8b":
        return None
    if not (kept := path.with_suffix(".npy")).exists():
        np.save(kept, reference_logprobs(path, SHAPES[model], _CHECKED_TEXT[:-1], _CHECKED_TOKENS))
    return np.load(kept)


def main() -> None:
    from benchmarks.random_gguf import RECIPES, SHAPES  # not at the top, since each timed process imports this module

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=["1b", "8b"])
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--drivers", nargs="*", choices=["dawn", "wgpu"], default=["dawn"])
    parser.add_argument("--llama-cpp", type=Path, help="the folder with llama-bench and llama-batched-bench")
    parser.add_argument("--depths", type=int, nargs="*", default=[], help="also decode after prompts of these lengths")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each figure, after its warm-up")
    parser.add_argument("--warm-up", type=float, default=0.8, help="seconds for the GPU to reach its clock")
    parser.add_argument("--profile", action="store_true", help="print the time of each kernel")
    parser.add_argument("--folder", type=Path, default=Path("build/gguf"), help="where the models are kept")
    parser.add_argument("--output", type=Path, default=Path("build/gguf.json"))
    options = parser.parse_args()

    for folder in (options.folder, options.output.parent):
        folder.mkdir(parents=True, exist_ok=True)
    cases = {
        options.folder / f"{model}-{recipe}.gguf": (model, recipe)
        for model in options.models
        for recipe in options.recipes
    }

    with ProcessPoolExecutor(len(cases)) as pool:
        expected = dict(zip(cases, pool.map(_prepare, cases, *zip(*cases.values(), strict=True)), strict=True))
    everything: dict[str, dict[str, Result]] = {}
    for path in cases:
        results = everything[path.stem] = {"llama.cpp": measure_llama_cpp(path, options)} if options.llama_cpp else {}
        for driver in options.drivers:
            with tempfile.TemporaryDirectory() as cache:
                environment = {"TENSORWEFT_DRIVER": driver, "TENSORWEFT_CACHE": cache}
                result = results[driver] = _in_new_process(path, environment, options, expected[path] is not None)
                result["first token, nothing cached"] = result["first token"]
                starts = [_in_new_process(path, environment) for _ in range(_STARTS)]
                result |= min(starts, key=lambda start: start["first token"])
            if found := result.pop("logprobs"):
                result["largest error of a log-probability"] = _largest_error(found, expected[path])
        _report(path.stem, results)
        options.output.write_text(json.dumps(everything, indent=2))
    print("Rates are in tokens a second, and times in seconds from the start of a process.")


if __name__ == "__main__":
    main()
