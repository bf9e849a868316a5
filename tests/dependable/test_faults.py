"""After a fault the process lives, the error says what to do, and the next result is right."""

import gc
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from onnx_models.building import model, normal

import tensorweft as tw
from tensorweft.gpu.device import _MOST_FLOPS
from tensorweft.runtime.devices import gpu_of

MIB = 1 << 20
PRELUDE = """
import os, signal, threading, time
import numpy as np
import tensorweft as tw

def attempt(work):
    try:
        work()
        print("no error", flush=True)
    except tw.Error as error:
        print(type(error).__name__, error, flush=True)
"""


def printed_by(code):
    """In a process of its own, since these faults could abort or hang it."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture
def spare_8_mib():
    device = tw.default_device()
    gc.collect()
    device.memory_budget = tw.memory().bytes_in_use + 8 * MIB
    yield device
    device.memory_budget = None


def test_a_budget_empties_the_pool_before_it_raises(spare_8_mib):
    pool = gpu_of(spare_8_mib).pool
    for size in (5, 6, 7):  # none fits beside the idle buffer of the one before
        assert np.asarray(tw.arange(size * MIB // 4, dtype=tw.int32))[-1] == size * MIB // 4 - 1
        assert sum(pool.usage()[:2]) <= spare_8_mib.memory_budget


def test_a_budget_collects_garbage_before_it_raises(spare_8_mib):
    cycle = [tw.arange(6 * MIB // 4, dtype=tw.int32)]
    tw.eval(cycle)
    cycle.append(cycle)
    del cycle
    assert np.asarray(tw.arange(6 * MIB // 4, dtype=tw.int32))[5] == 5


def test_a_tensor_over_budget_raises_and_stops_nothing_else(spare_8_mib):
    large = tw.arange(4 * MIB, dtype=tw.int32)
    large = large + 1
    with pytest.raises(tw.OutOfMemoryError, match="budget"):
        tw.eval(large)
    total = tw.zeros(2)
    for _ in range(200):
        total = total + 1
    assert total.tolist() == [200, 200]
    spare_8_mib.memory_budget = None
    assert np.asarray(large)[-1] == 4 * MIB


def test_a_session_serves_what_fits_after_what_did_not(spare_8_mib):
    session = tw.InferenceSession(model("(float[n] x) => (y) { y = Neg(x) }"))
    with pytest.raises(tw.OutOfMemoryError):
        session.run(None, {"x": normal(5 * MIB // 4)})
    x = normal(7 * MIB // 8)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x)


@pytest.mark.parametrize("budget", [-1, "2GB", float("nan")])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(tw.ArgumentError, match="number of bytes"):
        tw.default_device().memory_budget = budget


@pytest.mark.parametrize("most_flops", [1, 300_000, 3_000_000])
def test_long_kernels_are_split_and_give_the_same_results(monkeypatch, most_flops):
    def work(a, b):
        scores = tw.nn.attention(a[None], a[None], a[None])[0]
        return tw.sum(tw.tanh(scores @ b) @ b.T, axis=1)

    jitted, a, b = tw.jit(work), tw.asarray(normal(300, 16)), tw.asarray(normal(16, 200) / 8)

    def counted():
        before = tw.stats().dispatches
        return np.asarray(jitted(a, b)), tw.stats().dispatches - before

    whole, dispatches = counted()
    with monkeypatch.context() as patch:
        patch.setattr(gpu_of(tw.default_device()), "most_flops", most_flops)
        for _ in range(3):
            split, more = counted()
            np.testing.assert_array_equal(split, whole)
            assert more > dispatches
    again, fewer = counted()
    np.testing.assert_array_equal(again, whole)
    assert fewer == dispatches
    with tw.use_device("cpu"):
        np.testing.assert_allclose(whole, work(a, b), atol=1e-3)


def test_a_discrete_gpu_takes_a_4096_cubed_product_at_once():
    assert _MOST_FLOPS["discrete"] >= 2 * 4096**3


@pytest.mark.skipif(sys.platform == "win32", reason="it has no interval timer")
def test_ctrl_c_at_any_moment_leaves_later_results_right():
    lines = printed_by("""
        import random
        weights = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8
        jitted = tw.jit(lambda x: tw.tanh(tw.tanh(x @ weights) @ weights))
        inputs = [np.full((rows, 64), rows / 5000, np.float32) for rows in (33, 35, 37, 4200)]
        def check(x):
            assert np.allclose(jitted(tw.asarray(x)), np.tanh(np.tanh(x @ weights) @ weights), atol=1e-4)
        for x in inputs * 5:
            check(x)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        interrupted = 0
        for _ in range(60):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-3))
                for x in random.sample(inputs, 4):
                    check(x)
                time.sleep(0.01)
            except KeyboardInterrupt:
                interrupted += 1
            for x in inputs[:3]:
                check(x)
        check(inputs[3])
        print(interrupted)
    """)
    assert int(lines[0]) > 50


def test_ctrl_c_inside_the_drivers_callback_is_not_lost(monkeypatch):
    raw = gpu_of(tw.default_device()).raw
    x = tw.arange(9) * 2
    tw.eval(x)

    class InterruptedOnce(dict):
        def __setitem__(self, key, value):
            InterruptedOnce.__setitem__ = dict.__setitem__
            raise KeyboardInterrupt

    x.tolist()
    raw._mapped = InterruptedOnce(raw._mapped)
    with pytest.raises(KeyboardInterrupt):
        x.tolist()
    assert x.tolist() == list(range(0, 18, 2))


def test_a_lost_device_raises_ever_after_and_others_work():
    lines = printed_by("""
        shared, weights = tw.default_device().wgpu_device, np.eye(8, dtype=np.float32)
        jitted = tw.jit(lambda x: x @ weights @ weights @ weights @ weights @ weights)
        x = tw.asarray(weights)
        for _ in range(4):
            tw.eval(jitted(x))  # until its commands are encoded ahead
        shared.destroy()
        attempt(lambda: tw.eval(jitted(x)))
        attempt(lambda: x.tolist())
        attempt(lambda: tw.eval(tw.asarray(np.ones(1 << 20, np.float32)) + 1))
        attempt(lambda: tw.sin(tw.ones(3)).tolist())
        with tw.use_device("cpu"):
            print((tw.ones(1) + 1).tolist())
    """)
    assert [line.startswith("DeviceError the device was lost") for line in lines[:4]] == [True] * 4, lines
    assert lines[4] == "[2.0]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_after_fork_every_way_in_raises_though_locks_are_held():
    lines = printed_by("""
        import onnx.parser
        from tensorweft.runtime import devices, eager
        text = '<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (y) { y = Neg(x) }'
        session, ones = tw.InferenceSession(onnx.parser.parse_model(text)), np.ones(64, np.float32)
        computed, lazy, jitted = tw.asarray(ones) + 1, tw.ones(5) * 3, tw.jit(tw.sin)
        tw.eval(computed)
        gpu, held = devices.gpu_of(tw.default_device()), threading.Event()
        def hold():
            with eager.graph_lock, devices._lock, gpu.raw.lock, gpu.pool._lock, gpu.pipelines._lock:
                held.set()
                time.sleep(100)
        threading.Thread(target=hold, daemon=True).start()
        held.wait()
        if os.fork() == 0:
            signal.alarm(30)
            attempt(computed.tolist)
            attempt(lazy.tolist)
            attempt(lambda: jitted(tw.asarray(ones)))
            attempt(lambda: session.run(None, {"x": ones}))
            attempt(lambda: tw.InferenceSession(onnx.parser.parse_model(text)))
            attempt(lambda: tw.get_device(0))
            attempt(tw.memory)
        else:
            os.wait()
        os._exit(0)
    """)
    assert ["spawn" in line for line in lines] == [True] * 7, lines


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_fork_before_first_use_works():
    lines = printed_by("""
        if os.fork() == 0:
            print((tw.ones(2) + 1).tolist(), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert lines == ["[2.0, 2.0]"]


@pytest.mark.parametrize(
    ("body", "header", "fault"),
    [
        ("return " + " + ".join(["x(index)"] * 20_000) + ";", "", "tokens"),
        ("return " + "(" * 500 + "1.0" + ")" * 500 + ";", "", "nest"),
        ("return t0_0[4000000000u];", "", "only through its inputs"),
        ("store_out(4000000000u, 1.0); return 1.0;", "", "only through its inputs"),
        ("return tile[index];", "var<workgroup> tile: array<f32, 16>;", "only through its inputs"),
        ("var a: array<f32, 100000000>; return a[index];", "", "elements"),
        ("var a: array<array<vec4<f32>, N>, N>; return a[index][0].x;", "const N = 4000u;", "elements"),
        ("var a: array<f32, 9999 * 9999>; return a[index];", "", "must be a number"),
        ("return nonsense;", "", "could not compile"),
    ],
    ids=lambda text: text[:24],
)
def test_a_custom_kernel_cannot_bring_the_driver_down(body, header, fault):
    with pytest.raises(tw.Error, match=fault):
        tw.custom_kernel(body, ["x"], header=header)(tw.ones(4))
    assert (tw.ones(2) + 1).tolist() == [2, 2]


def test_a_custom_kernels_own_arrays_are_bounds_checked():
    if os.environ.get("TENSORWEFT_DRIVER") == "dawn":
        pytest.skip("Dawn's checks are off for the whole process")
    body = "var a = array<f32, 4>(); a[index * 100000007u] = x(index); return x(index) + 0.0 * a[index * 99999989u];"
    assert tw.custom_kernel(body, ["x"])(tw.ones(40)).tolist() == [1] * 40


@pytest.mark.parametrize("most_flops", [100_000, 15_000_000])
def test_a_long_run_of_many_launches_starts_before_all_are_encoded(monkeypatch, most_flops):
    """The lower limit splits every product as well."""
    weights = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8

    def layers(xp, x):
        for _ in range(40):
            x = xp.tanh(x @ weights) + x / 2
        return x

    gpu, run, x = gpu_of(tw.default_device()), tw.jit(lambda x: layers(tw, x)), tw.asarray(weights)
    np.asarray(run(x))
    passes, record = [], gpu.raw.record
    monkeypatch.setattr(gpu, "most_flops", most_flops)
    monkeypatch.setattr(gpu.raw, "record", lambda work=(), copies=(): passes.append(len(work)) or record(work, copies))
    np.testing.assert_allclose(np.asarray(run(x)), layers(np, weights.astype(float)), atol=1e-3)
    assert sum(passes) >= 40
    assert next(filter(None, passes)) <= 8
