"""PyTorch's own OpInfo samples, through the back end.

A seeded few of each operator's samples run by default; SEAMWELD_OPINFO=all runs every one, and a number
runs that many of each type.
"""

import os
import random

import pytest
from torch_support import DEVICE, backend, pytree, torch

pytest.importorskip("expecttest")

from functorch.compile import aot_function, nop
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db

pytestmark = pytest.mark.filterwarnings("ignore")

OPTIONS = {"fallback_random": True}
WANTED = os.environ.get("SEAMWELD_OPINFO")
TYPES = [torch.float32, torch.int64, torch.bool, torch.float64, torch.bfloat16, torch.uint8, torch.float16, torch.int32]
# Their results are unspecified, or they are no operators on values.
UNSPECIFIED = ("empty", "new_empty", "resize", "jiterator", "sparse", "to_sparse")
# These return a generator's state in memory that they do not always write.
UNSPECIFIED += ("torch.ops.aten._flash_attention_forward", "torch.ops.aten._efficient_attention_forward")
OPERATORS = [info for info in op_db if not info.name.startswith(UNSPECIFIED)]


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def samples(info):
    generator = random.Random(info.full_name)
    for dtype in TYPES:
        if dtype in info.supported_dtypes(DEVICE) and (WANTED or dtype == torch.float32 or generator.random() < 0.15):
            found = list(info.sample_inputs(DEVICE, dtype))
            count = len(found) if WANTED == "all" else int(WANTED or (3 if dtype == torch.float32 else 1))
            yield from generator.sample(found, min(len(found), count))


def as_function(info, sample):
    """The sample as a function of its tensors, and those."""
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*given):
        filled = [given[places.index(place)] if place in places else leaf for place, leaf in enumerate(leaves)]
        arguments, keywords = pytree.tree_unflatten(filled, structure)
        return pytree.tree_leaves(info.op(*arguments, **keywords))

    return function, [leaves[place] for place in places]


def outcome(function, tensors):
    # OpInfo's wrappers give random operators this seed, and tracing drops that.
    torch.manual_seed(42)
    return function(*[tensor.clone() for tensor in tensors])


def assert_close(actual, expected, sample, tensors, slack=1):
    # Eager mode rounds 16-bit floats after each step of a composite, or not at all, as its author chose.
    is_coarse = any(tensor.dtype in (torch.bfloat16, torch.float16) for tensor in tensors)
    for ours, theirs in zip(actual, expected, strict=True):
        tolerance = {}
        if isinstance(theirs, torch.Tensor) and theirs.is_floating_point():
            scale = theirs.nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
            limit = slack * (3e-2 if is_coarse or theirs.itemsize == 2 else 1e-5 if theirs.itemsize == 4 else 1e-10)
            tolerance = {"rtol": limit, "atol": limit * max(scale, 1)}
        torch.testing.assert_close(
            ours, theirs, equal_nan=True, msg=lambda text: f"{text}\n{sample.summary()}", **tolerance
        )


def reference(info, function, traced, tensors):
    """Eager mode's results, except for the differences that the manual lists."""
    is_half = bool(tensors) and tensors[0].is_floating_point() and tensors[0].itemsize == 2
    if is_half and ("grid_sample" in info.name or info.name.endswith(".soft_margin_loss")):
        return [own.to(tensors[0].dtype) for own in outcome(function, [tensor.float() for tensor in tensors])]
    if is_half and info.name in ("fmod", "remainder") and all(own.dtype == torch.bfloat16 for own in tensors):
        return [own.bfloat16() for own in outcome(function, [tensor.double() for tensor in tensors])]
    # Tracing puts another formula in place of this resize, before any back end sees it.
    is_resize = "interpolate" in info.name or "upsample" in info.name
    if is_resize and tensors[0].dtype == torch.uint8:
        return outcome(aot_function(traced, nop), tensors)
    return outcome(function, tensors)


def without_ties(info, sample, results):
    """The order of equal elements is unspecified unless a sort is stable, so indices give way to what they pick."""
    place = {"argsort": 0, "sort": 0, "topk": 1}.get(info.name)
    if place is None or sample.kwargs.get("stable") or not sample.input.dim():
        return results
    axis = sample.args[place] if len(sample.args) > place else sample.kwargs.get("dim", -1)
    return [*results[:-1], sample.input.gather(axis, results[-1])]


def compare(info, sample):
    """Whether the sample could be checked. Those that PyTorch itself cannot trace faithfully cannot."""
    function, tensors = as_function(info, sample)
    try:
        traced = outcome(make_fx(function, tracing_mode="fake"), tensors)
        expected = reference(info, function, traced, tensors)
    except Exception:
        return False
    try:
        compiled = backend(traced, [tensor.clone() for tensor in tensors], options=OPTIONS)
    except (DataDependentOutputException, DynamicOutputShapeException):
        return False  # Dynamo would have broken the graph here.
    actual, expected = (without_ties(info, sample, own) for own in (outcome(compiled, tensors), expected))
    assert_close(actual, expected, sample, tensors)
    return True


@pytest.mark.parametrize("info", OPERATORS, ids=lambda info: info.full_name)
def test_a_sample_gives_the_eager_result(info):
    torch.manual_seed(0)
    if not [sample for sample in samples(info) if compare(info, sample)]:
        pytest.skip("PyTorch cannot trace it")


def with_gradients(function, tensors):
    torch.compiler.reset()
    torch.manual_seed(42)
    results = function(*tensors)
    losses = [own for own in results if isinstance(own, torch.Tensor) and own.requires_grad and not own.is_complex()]
    weights = [torch.arange(own.numel(), device=own.device).cos().view(own.shape).to(own) for own in losses]
    wanted = [tensor for tensor in tensors if tensor.requires_grad]
    return [*results, *torch.autograd.grad(losses, wanted, weights, allow_unused=True)]


DIFFERENTIABLE = [
    info for info in OPERATORS if info.supports_autograd and torch.float32 in info.supported_dtypes(DEVICE)
]


@pytest.mark.parametrize(
    "info", DIFFERENTIABLE if WANTED else random.Random(0).sample(DIFFERENTIABLE, 40), ids=lambda info: info.full_name
)
def test_a_sample_with_gaps_and_symbolic_sizes_gives_the_eager_gradients(info):
    torch.manual_seed(0)
    found = list(info.sample_inputs(DEVICE, torch.float32, requires_grad=True))
    sample = random.Random(info.full_name).choice(found).noncontiguous()
    function, tensors = as_function(info, sample)

    def agrees(**keywords):
        actual = with_gradients(torch.compile(function, dynamic=True, **keywords), tensors)
        assert_close(actual, with_gradients(function, tensors), sample, tensors, slack=10)

    try:
        agrees(backend=backend, options=OPTIONS)
    except Exception:
        try:
            agrees(backend="aot_eager")
        except Exception:
            pytest.skip("PyTorch's own tracing fails on it")
        raise
