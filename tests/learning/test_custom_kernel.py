import numpy as np
import pytest
from learning.samples import assert_same, sample

import tensorweft as tw
from tensorweft.runtime.devices import open_device, using

blur = tw.custom_kernel("return (x(index - 1u) + x(index) + x(index + 1u)) * weight(0u);", ["x", "weight"])


def test_reads_out_of_range_give_zero(both_limits):
    x = sample("float32", 301)
    assert_same(blur(x, 0.5), np.convolve(x, np.float32([0.5] * 3), "same"))
    assert blur(tw.zeros(0), 2.0, shape=2).tolist() == [0, 0]


def test_shapes_helpers_and_views():
    row_norms = tw.custom_kernel(
        """
        var total = 0;
        for (var column = 0u; column < a_shape(1u); column++) { total += squared(a(index * a_shape(1u) + column)); }
        return f32(total) / f32(out_size());
        """,
        ["a"],
        header="fn squared(value: i32) -> i32 { return value * value; }",
    )
    a = sample("int8", 5, 4)
    assert_same(row_norms(tw.asarray(a).T, shape=4, dtype=tw.float32), (a.astype(np.float32) ** 2).sum(0) / 4)


def test_a_narrow_result_wraps_before_it_is_used():
    triple = tw.custom_kernel("return 3u * index;")
    assert_same(
        tw.jit(lambda: triple(shape=(10, 11), dtype=tw.uint8) // 2)(),
        (3 * np.arange(110, dtype=np.uint8) // 2).reshape(10, 11),
    )


def test_it_fuses_under_jit_for_any_size():
    compiled, before = tw.jit(lambda x: blur(2 * x, 1.0) + 1), tw.stats()
    for size in (9, 40):
        x = sample("float32", size)
        assert_same(compiled(x), np.convolve(2 * x, np.ones(3, np.float32), "same") + 1)
    assert (tw.stats().traces, tw.stats().dispatches) == (before.traces + 1, before.dispatches + 2)


def test_a_mistake_raises_at_the_call_and_harms_nothing():
    x = tw.arange(6.0) + 1
    with pytest.raises(tw.Error, match="misspelt"):
        tw.custom_kernel("return misspelt(index);", ["x"])(x)
    assert x.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tw.custom_kernel("", ["two words"]), "cannot name"),
        (lambda: tw.custom_kernel("", ["index"]), "cannot name"),
        (lambda: tw.custom_kernel("", ["x", "x"]), "repeat"),
        (lambda: tw.custom_kernel("return 0.0;")(), "needs a shape"),
        (lambda: blur(tw.ones(3)), "takes 2 tensors"),
        (lambda: tw.grad(lambda x: tw.sum(blur(x, 1.0)))(tw.ones(3)), "has no gradient"),
    ],
)
def test_bad_use(call, words):
    with pytest.raises(tw.Error, match=words):
        call()


def test_numpy_cannot_run_it():
    with using(open_device("cpu")), pytest.raises(tw.Error, match="needs a WebGPU adapter"):
        blur(tw.ones(3), 1.0)
