"""What the tests of MLIR share."""

import pytest
from support import ROOT, needs_card

TENSORS, KERNELS = ROOT / "tests" / "mlir" / "tensors.mlir", ROOT / "tests" / "mlir" / "kernels.mlir"
RMS_NORM, AXPY = ROOT / "examples" / "rms_norm.mlir", ROOT / "examples" / "axpy.ttir"

devices = pytest.mark.parametrize(
    "device",
    [
        pytest.param({}, id="cpu"),
        pytest.param({"device": "cuda", "interpret": True}, id="interpreted gpu"),
        pytest.param({"device": "cuda"}, id="gpu", marks=needs_card),
    ],
)


def call(model, *arguments):
    return model.run(None, {f"arg{index}": value for index, value in enumerate(arguments)})


def launch(kernel, device, grid, *arguments):
    """Launches on NumPy arrays, which for a real GPU go there and back."""
    if device != {"device": "cuda"}:
        return kernel.launch(grid, *arguments)
    torch = pytest.importorskip("torch")
    moved = [torch.from_numpy(own).cuda() if hasattr(own, "shape") else own for own in arguments]
    kernel.launch(grid, *moved)
    for own, theirs in zip(arguments, moved, strict=True):
        if hasattr(own, "shape"):
            own[...] = theirs.cpu().numpy()
