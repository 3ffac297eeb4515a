"""PyTorch's own OpInfo samples, through the back end.

A seeded few of each operator's samples run by default; SEAMWELD_OPINFO=all runs every one.
"""

import os
import random

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from seamweld.torch import backend  # noqa: E402
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils import _pytree as pytree  # noqa: E402

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

EVERYTHING = os.environ.get("SEAMWELD_OPINFO") == "all"
TYPES = [torch.float32, torch.int64, torch.bool, torch.float64, torch.bfloat16, torch.uint8]
# Their results are unspecified, or they are no operators on values.
UNSPECIFIED = ("empty", "new_empty", "resize", "jiterator", "sparse", "to_sparse", "_segment", "nonzero_static")
# Their factors are not unique, and no part of them is compiled.
FOREIGN = ("linalg.", "fft.", "svd", "pca", "special.", "signal.", "masked.", "lu", "cholesky", "qr", "geqrf", "ormqr")
OPERATORS = [info for info in op_db if not info.name.startswith(UNSPECIFIED + FOREIGN)]


def samples(info):
    generator = random.Random(info.full_name)
    for dtype in TYPES:
        if dtype in info.supported_dtypes("cpu") and (
            EVERYTHING or dtype == torch.float32 or generator.random() < 0.25
        ):
            found = list(info.sample_inputs("cpu", dtype))
            yield from (
                found if EVERYTHING else generator.sample(found, min(len(found), 3 if dtype == torch.float32 else 1))
            )


def outcome(function, tensors):
    # OpInfo's wrappers give random operators this seed, and tracing drops that.
    torch.manual_seed(42)
    return function(*[tensor.clone() for tensor in tensors])


def compare(info, sample):
    """Whether the sample could be checked. Those that PyTorch itself cannot trace faithfully cannot."""
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    tensors = [leaves[place] for place in places]

    def function(*given):
        filled = [given[places.index(place)] if place in places else leaf for place, leaf in enumerate(leaves)]
        arguments, keywords = pytree.tree_unflatten(filled, structure)
        return pytree.tree_leaves(info.op(*arguments, **keywords))

    try:
        expected = outcome(function, tensors)
        traced = torch.fx.experimental.proxy_tensor.make_fx(function, tracing_mode="fake")(
            *[tensor.clone() for tensor in tensors]
        )
    except Exception:
        return False
    try:
        compiled = backend(traced, [tensor.clone() for tensor in tensors])
    except (DataDependentOutputException, DynamicOutputShapeException):
        return False  # Dynamo would have broken the graph here.
    actual = outcome(compiled, tensors)
    # Eager mode rounds bf16 after each step of a composite, or not at all, as its author chose.
    is_coarse = any(tensor.dtype == torch.bfloat16 for tensor in tensors)
    for ours, theirs in zip(actual, expected, strict=True):
        tolerance = {}
        if isinstance(theirs, torch.Tensor) and theirs.is_floating_point():
            scale = theirs.nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
            limit = 3e-2 if is_coarse or theirs.itemsize == 2 else 1e-5 if theirs.itemsize == 4 else 1e-10
            tolerance = {"rtol": limit, "atol": limit * max(scale, 1)}
        torch.testing.assert_close(
            ours, theirs, equal_nan=True, msg=lambda text: f"{text}\n{sample.summary()}", **tolerance
        )
    return True


@pytest.mark.parametrize("info", OPERATORS, ids=lambda info: info.full_name)
def test_a_sample_gives_the_eager_result(info):
    torch.manual_seed(0)
    if not [sample for sample in samples(info) if compare(info, sample)]:
        pytest.skip("PyTorch cannot trace it")
