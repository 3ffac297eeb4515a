"""What the tests of the PyTorch back end share. SEAMWELD_TORCH_DEVICE=cuda runs them on a GPU."""

import os

import pytest

torch = pytest.importorskip("torch")

from seamweld.torch import backend, fallbacks  # noqa: E402
from torch.utils import _pytree as pytree  # noqa: E402

DEVICE = os.environ.get("SEAMWELD_TORCH_DEVICE", "cpu")
F, NAN, INF = torch.nn.functional, float("nan"), float("inf")
on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="it is about the CPU")
on_card = pytest.mark.skipif(DEVICE == "cpu", reason="it needs SEAMWELD_TORCH_DEVICE=cuda")


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    fallbacks.clear()
    torch.set_default_device(None if DEVICE == "cpu" else DEVICE)
    # Once PyTorch's own test cases are imported, its flags can be set only in this way.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    torch.set_default_device(None)


def compiled(function, **keywords):
    return torch.compile(function, backend=backend, fullgraph=True, **{"options": {"strict": True}, **keywords})


def assert_same(ours, theirs, **tolerance):
    """Close, with the same NaNs and strides."""
    torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)
    for left, right in zip(pytree.tree_leaves(ours), pytree.tree_leaves(theirs), strict=True):
        if isinstance(left, torch.Tensor) and left.numel():
            steps = [
                (a, b) for a, b, length in zip(left.stride(), right.stride(), left.shape, strict=True) if length > 1
            ]
            assert all(a == b for a, b in steps), (left.stride(), right.stride())


def check(function, make, **keywords):
    """Compares the results, and the inputs afterwards, with eager mode's. `make` gives the arguments."""
    tolerance = {name: keywords.pop(name) for name in ("rtol", "atol") if name in keywords}
    outcomes = []
    for contender in (compiled(function, **keywords), function):
        torch.manual_seed(0)
        arguments = make()
        outcomes.append((contender(*arguments), arguments))
    assert_same(*outcomes, **tolerance)
