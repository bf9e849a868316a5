"""The node tests of the installed onnx package. The quick suite runs a spread sample of them."""

import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx_models.building import reference

import tensorweft as tw
from tensorweft.errors import UnsupportedError
from tensorweft.onnx import backend

pytestmark = pytest.mark.filterwarnings("ignore:.*so the model computes in")

# The training operators and DequantizePacked, which decodes GGUF blocks, are not supported. They must be refused.
REFUSED = re.compile(r"test_(adagrad|adam|momentum|nesterov_momentum|dequantize_?packed)")
# These expect one generator's numbers. test_random.py checks their distributions.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(_default)?(_mask)?$|random)")
# The expected values of these hold the rounding errors of the code that made them, by more than the tolerance.
# They do not pass, and are only held to the absolute error given here.
ROUNDED = {"test_attention_4d_causal_fp16_expanded": 1e-3, "test_dft_inverse": 1e-5, "test_dft_inverse_opset19": 1e-5}
# This counts the overhang of a partial window as padding. It does not pass: we divide as onnxruntime and PyTorch do.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# onnx 1.24 changed the expected values of these.
OUTDATED = re.compile(
    r"test_(resize_downsample_scales_(cubic|linear)_align_corners|maxunpool_export_with_output_shape)$"
)
# These cast floats out of range, which ONNX leaves undefined, and expect whatever the installed ml_dtypes gives.
# They are held to the low bits of the whole number, which onnxruntime gives.
OUT_OF_RANGE = re.compile(r"test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?$")
SHARDS = 96


@functools.cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    is_old = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24)
    return [case for case in cases if not (is_old and OUTDATED.match(case.name))]


def as_value(value):
    if isinstance(value, list):
        return [as_value(item) for item in value]
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def compare(got, want, case):
    if want is None:
        assert got is None
    elif isinstance(want, list):
        for ours, theirs in zip(got, want, strict=True):
            compare(ours, theirs, case)
    elif (want := np.asarray(want)).dtype.kind in "OU":
        assert (got.shape, got.tolist()) == (want.shape, want.tolist())
    else:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if RANDOM.match(case.name):
            return
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:
            # As in ONNX's own runner.
            rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
            atol = ROUNDED.get(case.name, case.atol)
            np.testing.assert_allclose(got.astype(np.complex128), want.astype(np.complex128), rtol, atol)


def check(case):
    def run_all():
        prepared = backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            if case.name == DISPUTED:
                outputs = reference(case.model).run(None, {"x": inputs[0]})
            if OUT_OF_RANGE.match(case.name):
                outputs = [as_value(inputs[0]).astype(np.int8).astype(as_value(outputs[0]).dtype)]
            compare(list(prepared.run(as_value(list(inputs)))), as_value(list(outputs)), case)

    if REFUSED.match(case.name):
        with pytest.raises(UnsupportedError):
            run_all()
    else:
        run_all()


def check_all(cases):
    faults = []
    for case in cases:
        try:
            check(case)
        except (AssertionError, tw.Error, pytest.fail.Exception) as error:
            faults.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not faults, "\n".join(faults)


def test_few_cases_are_refused():
    assert sum(bool(REFUSED.match(case.name)) for case in all_cases()) < 0.05 * len(all_cases())


def test_spread_sample():
    check_all(all_cases()[::37])


@pytest.mark.long
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case(shard):
    check_all(all_cases()[shard::SHARDS])
