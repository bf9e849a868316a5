"""Decode and prefill of a Llama-shaped int4 model with random weights, against ONNX Runtime WebGPU."""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.timing import relative_l2, sample

_SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "num_attention_heads",
    "num_key_value_heads",
    "intermediate_size",
    "vocab_size",
)
MODELS = {"1b": (16, 2048, 32, 8, 8192, 128256), "smoke": (2, 128, 4, 2, 256, 512)}
_BLOCK = 32
_RUNS_UNTIL_COMPILED = 4
Result = dict[str, Any]


def random_model(name: str, context: int) -> onnx.ModelProto:
    # Not at the top, since a contender's process may import another checkout.
    from tensorweft.generate.onnx_writer import Packed, decoder_model, is_projection

    generator = np.random.default_rng(0)

    def weight(name: str, shape: tuple[int, ...]) -> np.ndarray | Packed:
        if len(shape) == 1:
            return np.ones(shape)
        if not is_projection(name):
            return np.resize(generator.standard_normal(1_000_003).astype(np.float16), shape)
        outputs, blocks = shape[0], shape[1] // _BLOCK
        codes = generator.bit_generator.random_raw((outputs, blocks, _BLOCK // 16)).view(np.uint8)
        # Signed, so that the codes' mean does not add up; sized to keep the variance of what they multiply.
        return Packed(codes, (generator.random((outputs, blocks), np.float32) - 0.5) * 0.75 / shape[1] ** 0.5, 4)

    config = {"model_type": "llama", "rms_norm_eps": 1e-5, "rope_theta": 5e5, "max_position_embeddings": context}
    return decoder_model(config | dict(zip(_SIZES, MODELS[name], strict=True)), weight, np.dtype(np.float16))


def _median_ms(run: Callable[[Any], object], arguments: Sequence[Any], options: argparse.Namespace) -> float:
    return 1e3 * statistics.median(sample(run, arguments, options.seconds))


def _prompt(options: argparse.Namespace, length: int) -> np.ndarray:
    return np.random.default_rng(1).integers(0, MODELS[options.model][-1], (1, length))


def _decoding(step: Callable[[np.ndarray, int], np.ndarray], position: int, options: argparse.Namespace) -> Result:
    """Times the steps from `position` on, again and again. Each takes a token from the host and returns its logits."""
    tokens, result = _prompt(options, position + options.steps), {}

    def run(held: int) -> None:
        logits = step(tokens[:, held : held + 1], held)
        if held == position + 1:
            result[f"logits {position}"] = logits.copy()

    result[f"decode {position}"] = _median_ms(run, range(position, position + options.steps), options)
    return result


def _chunks(position: int, options: argparse.Namespace) -> list[tuple[np.ndarray, int]]:
    prompt = _prompt(options, position)
    return [(prompt[:, start : start + options.prefill], start) for start in range(0, position, options.prefill)]


def _generating(decoder: Any, position: int, options: argparse.Namespace) -> float:
    """The mean time between tokens that are chosen on the device, as a median over several answers."""
    paces = []

    def answer(prompt: np.ndarray) -> None:
        stamps = [time.perf_counter() for _ in decoder.stream(prompt, max_tokens=options.steps)]
        paces.append((stamps[-2] - stamps[0]) / (len(stamps) - 2))  # no step is queued behind the last token

    prompt = _prompt(options, position)[0]
    answer(prompt)
    timed = len(sample(answer, [prompt], options.seconds))
    return 1e3 * statistics.median(paces[-timed:])


def _wait_for_plans() -> None:
    """A new length runs on another's plan until its own has compiled, which may outlast the warm-up."""
    with contextlib.suppress(ImportError):  # a baseline may compile in the foreground
        from tensorweft.runtime import background

        background.wait()


def measure_tensorweft(file: Path, driver: str, options: argparse.Namespace) -> Result:
    os.environ["TENSORWEFT_DRIVER"] = driver
    os.environ.setdefault("TENSORWEFT_DEVICE", "webgpu")
    import tensorweft as tw

    session = tw.InferenceSession(file)
    decoder, ports = tw.generate.Decoder(session), session.get_inputs()[2:]
    result: Result = {"adapter": tw.default_device().name}
    for position in options.positions:
        result[f"generate {position}"] = _generating(decoder, position, options)
    cache = sum(2 * port.shape[1] * (position + options.steps) * port.shape[3] for port in ports)
    needed = file.with_name("weights").stat().st_size + cache
    result["memory ratio"] = tw.memory().bytes_in_use / needed
    result["peak memory ratio"] = tw.memory().peak_bytes_in_use / needed
    names = [port.name for port in ports]
    pasts = {0: [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float16) for port in ports]}

    def run(ids: np.ndarray, held: int) -> Any:
        past = pasts[held] if held in (0, *options.positions) else pasts.pop(held)
        feeds = {"input_ids": ids, "attention_mask": np.ones((1, held + ids.shape[1]), np.int64)}
        logits, *pasts[held + ids.shape[1]] = session.run_on_device(None, feeds | dict(zip(names, past, strict=True)))
        return logits

    for position in options.positions:
        for chunk in _chunks(position, options):
            run(*chunk)
        run(_prompt(options, 1), position)  # compiles, which must not use up the warm-up
        result |= _decoding(lambda *step: np.asarray(run(*step)), position, options)
    prompt = _prompt(options, options.prefill)
    for _ in range(_RUNS_UNTIL_COMPILED):
        run(prompt, 0)
    _wait_for_plans()
    result["prefill"] = _median_ms(lambda ids: np.asarray(run(ids, 0)[0, -1]), [prompt], options)
    return result


def measure_baseline(file: Path, driver: str, options: argparse.Namespace) -> Result:
    sys.path.insert(0, options.baseline)
    return measure_tensorweft(file, driver, options)


def measure_peer(file: Path, accuracy_level: str, options: argparse.Namespace) -> Result:
    """Graph capture needs fixed buffers: a cache and a mask of full length, which each step writes in place."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER="1")
    import onnxruntime as ort
    import onnxruntime_ep_webgpu as plugin

    ort.set_default_logger_severity(3)
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    device = next(device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name())
    settings = ort.SessionOptions()
    settings.add_provider_for_devices([device], {"enableGraphCapture": "1", "enableInt64": "1"})
    session = ort.InferenceSession(file.with_stem(f"level{accuracy_level}"), settings, enable_fallback=False)
    vocabulary, wrap = MODELS[options.model][-1], ort.OrtValue.ortvalue_from_numpy
    result: Result = {"version": ort.__version__}
    kept = []  # captured graphs refer to these buffers

    def allocate(shape: list[int], dtype: type) -> Any:
        kept.append(session.create_ortvalue_from_shape_and_type(shape, dtype, "webgpu"))
        return kept[-1]

    def runner(count: int, capacity: int, caches: list[Any], captured: bool) -> Callable[[np.ndarray, int], np.ndarray]:
        binding, run_options = session.io_binding(), ort.RunOptions()
        inputs = [allocate([1, count], np.int64), allocate([1, capacity], np.int64)]
        outputs = [allocate([1, count, vocabulary], np.float16)]
        run_options.add_run_config_entry("gpu_graph_id", str(len(kept) if captured else -1))
        for port, value in zip(session.get_inputs(), inputs + caches, strict=True):
            binding.bind_ortvalue_input(port.name, value)
        for port, value in zip(session.get_outputs(), outputs + caches, strict=True):
            binding.bind_ortvalue_output(port.name, value)
        # After a prompt, only a word is read: enough to wait for the device.
        fetched, answer = (outputs[0], np.empty((1, 1, vocabulary), np.float16))
        if count > 1:
            fetched, answer = inputs[0], np.empty((1, count), np.int64)

        def run(ids: np.ndarray, held: int) -> np.ndarray:
            mask = (np.arange(capacity)[None] < held + count).astype(np.int64)
            ort.copy_tensors([wrap(np.ascontiguousarray(ids)), wrap(mask)], inputs)
            session.run_with_iobinding(binding, run_options)
            ort.copy_tensors([fetched], [wrap(answer)])
            return answer

        return run

    def empty_caches(capacity: int) -> list[Any]:
        return [allocate([1, port.shape[1], capacity, port.shape[3]], np.float16) for port in session.get_inputs()[2:]]

    for position in options.positions:
        capacity = position + options.steps
        caches = empty_caches(capacity)
        for ids, start in _chunks(position, options):
            runner(ids.shape[1], capacity, caches, False)(ids, start)
        step = runner(1, capacity, caches, True)
        step(_prompt(options, 1), position)
        result |= _decoding(step, position, options)
    prompt = _prompt(options, options.prefill)
    prefill = runner(options.prefill, options.prefill, empty_caches(options.prefill), True)
    result["prefill"] = _median_ms(lambda ids: prefill(ids, 0), [prompt], options)
    return result


def _write_models(folder: Path, options: argparse.Namespace) -> Path:
    """One file for each accuracy level, all on the same weights."""
    model = random_model(options.model, max(*options.positions, options.prefill) + options.steps)
    onnx.save(model, folder / "level0.onnx", save_as_external_data=True, location="weights")
    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            node.attribute.append(onnx.helper.make_attribute("accuracy_level", 4))
    onnx.save(model, folder / "level4.onnx")
    return folder / "level0.onnx"


def _is_time(key: str) -> bool:
    return key.startswith(("generate", "decode", "prefill"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="1b")
    parser.add_argument("--positions", type=int, nargs="+", default=[128, 4000], help="in rising order")
    parser.add_argument("--prefill", type=int, default=512)
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each figure, after its warm-up")
    parser.add_argument("--drivers", nargs="*", choices=["wgpu", "dawn"], default=["wgpu", "dawn"])
    parser.add_argument(
        "--peer-levels", nargs="*", choices=["0", "4"], default=["0", "4"], help="4 rounds activations to int8"
    )
    parser.add_argument("--baseline", help="the src folder of another checkout of tensorweft, to race beside this one")
    parser.add_argument("--rounds", type=int, default=1, help="the contenders take turns, and their best times count")
    parser.add_argument("--output", type=Path, default=Path("build/llm.json"))
    options = parser.parse_args()

    contenders = {f"tensorweft {driver}": (measure_tensorweft, driver) for driver in options.drivers}
    contenders |= {f"baseline {driver}": (measure_baseline, driver) for driver in options.drivers if options.baseline}
    contenders |= {f"ort level {level}": (measure_peer, level) for level in options.peer_levels}
    results: dict[str, Result] = {}
    expected: Result = {}
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        file = _write_models(Path(folder), options)
        for name, (measure, variant) in [*contenders.items()] * options.rounds:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                result = process.submit(measure, file, variant, options).result()
            for key in [key for key in result if key.startswith("logits")]:
                result[key] = relative_l2(result[key], expected.setdefault(key, result[key]))
            result |= {key: min(best, result[key]) for key, best in results.get(name, {}).items() if _is_time(key)}
            results[name] = result
            print(name, json.dumps(result), flush=True)
            options.output.write_text(json.dumps({"unit": "ms", "results": results}, indent=2))
    print("Times are in ms. Logits are given as the relative L2 distance from the first contender's.")


if __name__ == "__main__":
    main()
