"""The ONNX standard's node cases, through generated code. A case may be refused, but never wrong."""

import re
import warnings

import numpy as np
import onnx
import pytest
import seamweld
from onnx import numpy_helper
from onnx.backend.test.case import node
from support import needs_card, onnxruntime_session

# These cases allow less than the rounding of their own steps. Each gets one step of its type at this magnitude.
ROUNDING = {
    # The expansion takes the logarithm of a sum that has rounded to 1, and the case expects the operator's result.
    r"logsoftmax_small_log_probability.*_expanded": 1,
    # Parts that should be zero are sums of terms as large as this.
    r"dft_inverse": 8,
    # The case rounds to 16 bits after each node, and kernels round only what they store.
    r"attention.*fp16.*_expanded": 1,
}
# The standard counts what overhangs the padding, and ONNX Runtime does not. See docs/onnx.md.
AS_IN_ONNXRUNTIME = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# These expect the very numbers of NumPy's generator. test_control.py checks the distributions.
RANDOM = r"test_bernoulli|test_training_dropout(?!_zero_ratio)"

# A card's driver takes a minute or two to compile them all, so several processes may share the cases.
SHARES = 8


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        # Making the cases overflows and divides by zero on purpose.
        warnings.simplefilter("ignore")
        return [case for case in node.collect_testcases(None) if is_everyday(case) and not re.match(RANDOM, case.name)]


@pytest.mark.parametrize("fed", [None, 1], ids=["inputs", "constants"])
def test_no_node_case_is_wrong_and_few_are_refused(cases, fed, subtests, tmp_path):
    assert len(refused_among(cases, fed, {}, subtests, tmp_path)) < len(cases) / 50


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize(
    "interpret", [pytest.param(True, id="interpreter"), pytest.param(False, id="card", marks=needs_card)]
)
def test_a_gpu_runs_what_the_cpu_runs(cases, share, interpret, subtests, tmp_path):
    refused = refused_among(cases[share::SHARES], None, {"device": "cuda", "interpret": interpret}, subtests, tmp_path)
    assert len(refused_among(refused, None, {}, subtests, tmp_path)) == len(refused)


def refused_among(cases, fed, options, subtests, tmp_path):
    """Each of the others must be right."""
    refused = []
    for case in cases:
        inputs, expected = ([as_array(item) for item in items] for items in case.data_sets[0])
        if case.name == AS_IN_ONNXRUNTIME:
            onnx.save(case.model, tmp_path / "case.onnx")
            expected = onnxruntime_session(tmp_path / "case.onnx")({"x": inputs[0]})
        try:
            assert_conforms(case, run(case.model, inputs, fed or len(inputs), options), expected)
        except seamweld.UnsupportedError:
            refused.append(case)
        except (AssertionError, seamweld.Error):
            with subtests.test(case.name):
                raise
    return refused


def as_array(item):
    return numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item


def run(model, inputs, fed, options):
    """The first `fed` inputs are given to the call, and the others become constants."""
    names = [port.name for port in model.graph.input]
    fixed = onnx.ModelProto.FromString(model.SerializeToString())
    fixed.graph.initializer.extend(map(numpy_helper.from_array, map(np.asarray, inputs[fed:]), names[fed:]))
    compiled = seamweld.compile(fixed.SerializeToString(), **options)
    return compiled.run(None, dict(zip(names[:fed], inputs, strict=False)))


def is_everyday(case):
    """Whether all its inputs and outputs are tensors of the types that Seamweld has."""
    types = {*range(1, 8), *range(9, 14), onnx.TensorProto.BFLOAT16}
    return all(port.type.tensor_type.elem_type in types for port in [*case.model.graph.input, *case.model.graph.output])


def assert_conforms(case, actual, expected):
    for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
            continue
        # The standard's own runner gives bfloat16 two steps, which is more than its cases say.
        relative = max(case.rtol, 2**-6) if theirs.dtype.name == "bfloat16" else case.rtol
        steps = [scale * np.finfo(theirs.dtype).eps for name, scale in ROUNDING.items() if re.search(name, case.name)]
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), relative, max([case.atol, *steps]))
