"""Compiled modules survive JSON, and the disk cache spares a second session all tracing and planning."""

import base64
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_models.building import assert_same, model, normal, reference
from tfjs.building import Graph, write

import tensorweft as tw
from tensorweft.compiler.serialization import decode_module, encode_module
from tensorweft.runtime import background, module_cache
from tensorweft.runtime.interpreter import FunctionRunner
from tensorweft.runtime.plan_cache import Compilation
from tensorweft.runtime.steps import RunContext

WEIGHTS = {"w": normal(48, 48) / 7, "v": normal(49, 48)[1:] / 7, "b": normal(48), "one": np.int64(1)}
DENSE = "(float[n, 48] x) => (y) { p = MatMul(x, w)  q = MatMul(x, v)  s = Add(p, b)  y = Mul(s, q) }"
MODELS = {
    "folded weights": DENSE,
    "sizes read from data": """(float[n, 48] x) => (y) { p = MatMul(x, w)  m = Greater(p, b)  y = NonZero(m) }""",
    "sizes in floating point": """(float[n, c] x) => (y) { s = Shape(x)  f = Cast<to=1>(s)  r = Sqrt(f)
        t = Cast<to=7>(r)  y = ConstantOfShape(t) }""",
    "branch in a loop": """(float[n, 48] x) => (y, rows) { n = Shape<end=1>(x)  count = Squeeze(n)
        y, rows = Loop(count, "", x) <body = b (int64 i, bool c, float[n, 48] h) => (d, next, row) {
            d = Identity(c)  total = ReduceSum<keepdims=0>(h)  positive = Relu(total)  up = Cast<to=9>(positive)
            next = If(up) <then_branch = t () => (r) { p = MatMul(h, w)  a = Abs(p)  r = Neg(a) },
                           else_branch = e () => (r) { r = Abs(h) }>
            row = Gather(next, i) }> }""",
    "host call": """(float[n, 48] x) => (y) { p = MatMul(x, w)  r = Round(p)  i = Cast<to=7>(r)  s = Cast<to=8>(i)
        y = RegexFullMatch<pattern = "-.*">(s) }""",
}


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORWEFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TENSORWEFT_CACHE_MB")
    return tmp_path / "cache" / "modules"


def compilations(built, *lengths, **options):
    """How many traces and plans a new session needs for right answers."""
    before, session = tw.stats(), tw.InferenceSession(built, **options)
    for length in lengths:
        feeds = {"x": normal(length, 48)}
        assert_same(session.run(None, feeds), reference(built).run(None, feeds), 1e-2 if options else 1e-4)
    background.wait()
    return tw.stats().traces - before.traces, tw.stats().plans_compiled - before.plans_compiled


@pytest.mark.parametrize("name", MODELS)
def test_a_module_survives_json_and_runs_at_other_sizes(name):
    built = model(MODELS[name], **WEIGHTS)
    session = tw.InferenceSession(built)
    session.run(None, {"x": normal(5, 48)})
    runner = session._runner
    [function] = runner.functions.values()
    module = decode_module(json.loads(json.dumps(encode_module(function.module))), runner.model.weights.constants)
    restored, traces = FunctionRunner(module, Compilation(runner.device, runner.options)), tw.stats().traces
    for length in (5, 7, 90):
        x = normal(length, 48)
        with runner.model.weights.strings.extended():
            got = restored.run([x], RunContext(), fetch=True).arrays
        assert_same(got, reference(built).run(None, {"x": x}))
    assert tw.stats().traces == traces


def test_a_module_of_another_format_is_refused():
    with pytest.raises(tw.ModelError, match="format"):
        decode_module({"format": 99}, [])


@pytest.mark.parametrize("name", MODELS)
def test_a_second_session_neither_traces_nor_plans(name, folder):
    built = model(MODELS[name], **WEIGHTS)
    assert min(compilations(built, 5, 1, 18, 300)) > 0
    assert compilations(built, 5, 1, 18, 300) == (0, 0)


def test_a_second_process_neither_traces_nor_plans_nor_loads_the_compiler(folder, tmp_path):
    onnx.save(model(DENSE, **WEIGHTS), tmp_path / "m.onnx")
    script = """if True:
        import sys, numpy as np, tensorweft as tw
        session = tw.InferenceSession(sys.argv[1])
        totals = [session.run(None, {"x": np.ones((n, 48), np.float32)})[0].sum() for n in (600, 9)]
        print(tw.stats().traces, tw.stats().plans_compiled > 0, "jinja2" in sys.modules, round(totals[0], -1))"""
    command = [sys.executable, "-c", script, tmp_path / "m.onnx"]
    first, second = (subprocess.check_output(command, text=True).split() for _ in range(2))
    assert (first[:3], second) == (["1", "True", "True"], ["0", "False", "False", first[3]])


def test_a_tfjs_model_is_kept_too(folder, tmp_path):
    graph = Graph()
    graph("Relu", graph("MatMul", graph.input("x", -1, 48), WEIGHTS["w"]))
    path, x = write(tmp_path, *map(graph.saved().get, ("model", "weights"))), normal(3, 48)
    for traces in (1, 0):
        before = tw.stats().traces
        np.testing.assert_allclose(tw.tfjs.load_model(path).predict(x), np.maximum(x @ WEIGHTS["w"], 0), atol=1e-5)
        assert tw.stats().traces - before == traces


def test_a_branch_that_the_first_session_never_took_is_traced_later(folder):
    text = """(float[n, 48] x) => (y) { top = ReduceMax<keepdims=0>(x)  up = Greater(top, level)
        y = If(up) <then_branch = t () => (r) { r = MatMul(x, w) }, else_branch = e () => (r) { r = Neg(x) }> }"""
    built = model(text, level=np.float32((normal(2, 48).max() + normal(3, 48).max()) / 2), **WEIGHTS)
    compilations(built, 2)
    assert compilations(built, 3, 2)[0] > 0
    assert compilations(built, 2, 3) == (0, 0)


def test_other_weights_options_and_releases_do_not_meet(folder, monkeypatch):
    compilations(model(DENSE, **WEIGHTS), 5)
    assert compilations(model(DENSE, **WEIGHTS | {"b": normal(48) + 1}), 5) == (1, 1)
    assert compilations(model(DENSE, **WEIGHTS), 5, precision="float16") == (1, 1)
    monkeypatch.setattr(module_cache, "_release", lambda: "another")
    assert compilations(model(DENSE, **WEIGHTS), 5) == (1, 1)


def test_the_files_hold_no_weights(folder):
    compilations(model(DENSE, **WEIGHTS), 5, precision="float16")
    [file] = folder.iterdir()
    constants = json.loads(file.read_bytes().splitlines()[2])["constants"]
    neutral_bias = ["table", "float32", [], base64.b64encode(np.float32(-0.0).tobytes()).decode()]
    assert {row[0] for row in constants if row != neutral_bias} == {"place", "transform"}


@pytest.mark.parametrize("damage", ["empty", "cut", "one byte", "folder", "other model"])
def test_a_damaged_file_is_ignored(folder, damage):
    built = model(DENSE, **WEIGHTS)
    compilations(built, 5)
    [file] = folder.iterdir()
    content = file.read_bytes()
    file.unlink()
    if damage == "folder":
        file.mkdir()
    elif damage == "other model":
        compilations(model(DENSE.replace("Mul(s, q)", "Sub(s, q)"), **WEIGHTS), 5)
        next(folder.iterdir()).rename(file)
    else:
        file.write_bytes({"empty": b"", "cut": content[:-99], "one byte": content.replace(b" * v", b" + v")}[damage])
    assert compilations(built, 5) == (1, 1)
    assert compilations(built, 5) == ((1, 1) if damage == "folder" else (0, 0))


@pytest.mark.parametrize("setting", [("TENSORWEFT_CACHE", "off"), ("TENSORWEFT_CACHE_MB", "0"), None])
def test_a_cache_that_is_off_or_cannot_be_written_does_no_harm(folder, monkeypatch, setting):
    monkeypatch.setenv(*setting) if setting else folder.parent.write_text("a file where the folder should be")
    assert [compilations(model(DENSE, **WEIGHTS), 5) for _ in range(2)] == [(1, 1)] * 2
    assert not folder.exists()


def test_the_least_recently_used_files_make_room(folder, monkeypatch):
    monkeypatch.setenv("TENSORWEFT_CACHE_MB", "1")
    folder.mkdir(parents=True)
    for age, name in enumerate("abc"):
        (folder / name).write_bytes(bytes(500_000))
        os.utime(folder / name, (1000 - age,) * 2)
    compilations(model(DENSE, **WEIGHTS), 5)
    assert {"a", "b", "c"} - {file.name for file in folder.iterdir()} == {"c"}


def test_sessions_that_share_the_folder_at_once_agree(folder):
    built = model(DENSE, **WEIGHTS)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda length: compilations(built, length, 5), (5, 6, 7, 8) * 2))
    assert compilations(built, 5) == (0, 0)
