import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tfjs.kernel_cases import IMAGE, OTHERS, SMOOTH, X
from tfjs.oracle import assert_matches
from tfjs.samples import f32, floats, i32, integers, strings

import tensorweft as tw
from tensorweft.tfjs import kernel_names, run_kernel

SHARED_CASES = Path(__file__).parents[3] / "shared" / "cases"


def named(cases):
    return pytest.mark.parametrize(("name", "inputs", "attrs"), cases, ids=[case[0] for case in cases])


def test_every_kernel_has_a_test():
    assert len(kernel_names()) == 173
    assert set(kernel_names()) == {name for name, *_ in SMOOTH + OTHERS} | {"Draw", "FromPixels", "Multinomial"}


@named(SMOOTH + OTHERS)
def test_results(reference, name, inputs, attrs):
    assert_matches(run_kernel(name, inputs, attrs), reference("kernel", name=name, inputs=inputs, attrs=attrs))


@named(SMOOTH)
def test_gradients(reference, name, inputs, attrs):
    given = inputs if isinstance(inputs, dict) else dict(enumerate(inputs))
    varied = {key: x for key, x in given.items() if x.dtype == np.float32}

    def loss(varied):
        merged = given | varied
        results = run_kernel(name, merged if isinstance(inputs, dict) else list(merged.values()), attrs)
        return sum(tw.sum(tw.sin(result)) for result in results)

    gradients = tw.grad(loss)(varied)
    want = reference("gradient", name=name, inputs=inputs, attrs=attrs, of=list(varied))
    assert_matches([gradients[key] for key in varied], want, 1e-3)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_from_pixels(reference, channels):
    rgba = integers(3, 2, 4, high=256).astype(np.uint8)
    want = reference("pixels", data=rgba.ravel().tolist(), width=2, height=3, channels=channels)
    assert_matches(run_kernel("FromPixels", {"pixels": rgba}, {"numChannels": channels}), want)


@pytest.mark.parametrize(
    "image", [floats(3, 2, low=0, high=1), floats(3, 2, 4, low=0, high=1), integers(3, 2, 3, high=256)]
)
def test_draw(reference, image):
    options = {"imageOptions": {"alpha": 0.5}}
    [want] = reference("draw", image=image, options=options)
    assert_matches(run_kernel("Draw", {"image": image}, {"options": options}), [want.astype(np.uint8)])


@pytest.mark.parametrize("normalized", [False, True])
def test_multinomial_draws_as_often_as_tfjs(reference, normalized):
    inputs = {"logits": f32([[0.1, 0.6, 0, 0.3], [0, 0, 0, 1]])}
    attrs = {"numSamples": 4000, "seed": 0.25, "normalized": normalized}
    [got], [again] = run_kernel("Multinomial", inputs, attrs), run_kernel("Multinomial", inputs, attrs)
    [want] = reference("kernel", name="Multinomial", inputs=inputs, attrs=attrs)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_array_equal(got, again)
    shares = [(np.asarray(draws)[..., None] == np.arange(4)).mean(axis=1) for draws in (got, want)]
    # Four standard deviations of the difference between two such shares.
    np.testing.assert_allclose(*shares, atol=4 * np.sqrt(2 * 0.25 / 4000))
    np.testing.assert_array_equal(shares[0] == 0, shares[1] == 0)


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "want"),
    [
        ("GatherV2", {"x": f32([1, 2]), "indices": i32([-1, 1, 2])}, {"axis": 0}, [0, 2, 0]),
        ("Select", {"condition": [True, False], "t": f32([[1, 2]] * 2), "e": f32([[3, 4]] * 2)}, {}, [[1, 2], [3, 4]]),
        ("GatherNd", {"params": f32([1, 2]), "indices": i32([[2], [0]])}, {}, [0, 1]),
        ("ScatterNd", {"indices": i32([[5], [1]]), "updates": f32([3, 4])}, {"shape": [2]}, [0, 4]),
        ("SparseToDense", {"sparseIndices": i32([1, 1]), "sparseValues": f32([3, 4])}, {"outputShape": [2]}, [0, 7]),
        (
            "AvgPool",
            {"x": f32([[[[5]]]])},
            {"filterSize": 1, "strides": [2, 1], "pad": [[0, 0], [0, 0], [1, 0], [0, 0]]},
            [[[[0], [5]]]],
        ),
    ],
)
def test_follows_the_gpu_back_ends_where_they_differ_from_the_cpu(name, inputs, attrs, want):
    assert_matches(run_kernel(name, inputs, attrs), [f32(want)])


def test_extremes_of_nothing_are_infinite():
    assert_matches(run_kernel("Min", {"x": floats(0, 2)}, {"axis": 0}), [f32([np.inf, np.inf])])


def test_other_number_types_become_tfjs_types():
    [total] = run_kernel("Add", {"a": np.arange(3), "b": [1, 1, 1]})
    [half] = run_kernel("RealDiv", {"a": tw.asarray([1.0]), "b": np.float64(2)})
    assert_matches([total, half], [i32([1, 2, 3]), f32([0.5])])


def test_bytes_that_are_not_text_survive():
    _, tokens, _ = run_kernel("StringSplit", {"input": strings(["é"]), "delimiter": ""})
    attrs = {"separator": "", "nGramWidths": [2]}
    [joined], _ = run_kernel("StringNGrams", {"data": tokens, "dataSplits": [0, 2]}, attrs)
    assert (len(tokens), joined) == (2, "é")


def test_string_kernels_repeat_under_jit():
    def buckets():
        return run_kernel("StringToHashBucketFast", {"input": ["a", "b"]}, {"numBuckets": 1000})[0]

    compiled = tw.jit(lambda x: x + buckets())
    for x in (i32([0, 0]), i32([1, 2])):
        assert_matches(compiled(x), x + np.asarray(buckets()))


def test_kernels_trace_once_for_all_sizes():
    def pooled(x):
        [y] = run_kernel("MaxPool", {"x": x}, {"filterSize": 2, "strides": 1, "pad": "valid"})
        return run_kernel("ResizeBilinear", {"images": y}, {"size": [3, 3]})[0]

    compiled = tw.jit(pooled)
    compiled(IMAGE)
    traces, other = tw.stats().traces, floats(3, 9, 8, 4)
    assert_matches(compiled(other), np.asarray(pooled(other)))
    assert tw.stats().traces == traces


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "message"),
    [
        ("Frobnicate", {"x": X}, {}, "Frobnicate"),
        ("Add", {"a": X}, {}, "Add.*'b'"),
        ("Add", {"a": X, "b": X.T}, {}, r"Add.*\(3, 5\)"),
        ("Conv2D", {"x": IMAGE, "filter": floats(1, 1, 2, 2)}, {"pad": "same"}, "Conv2D.*3 channels"),
        ("Slice", {"x": X}, {"begin": [2, 0], "size": [2, 1]}, "Slice.*does not fit"),
        ("Cast", {"x": X}, {"dtype": "float128"}, "float128"),
        ("Exp", {"x": strings(["1"])}, {}, "Exp.*string"),
        ("StringSplit", {"input": f32([1]), "delimiter": " "}, {}, "strings"),
        ("StaticRegexReplace", {"x": strings(["a"])}, {"pattern": "(", "rewrite": ""}, "pattern"),
    ],
)
def test_bad_calls_are_named(name, inputs, attrs, message):
    with pytest.raises(tw.Error, match=message):
        run_kernel(name, inputs, attrs)


@pytest.mark.long
@pytest.mark.skipif(not SHARED_CASES.is_dir(), reason="these recordings are not part of the repository")
def test_calls_recorded_from_the_tests_of_tfjs():
    command = [sys.executable, "-B", "tfjs_calls.py", "tfjs_calls.jsonl.gz"]
    assert subprocess.run(command, cwd=SHARED_CASES).returncode == 0
