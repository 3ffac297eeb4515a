"""The fusion cases, attention and five architectures in bf16 on a card, against PyTorch."""

import harness
import pytest
import seamweld
from support import needs_card

torch = pytest.importorskip("torch")
workloads = pytest.importorskip("gpu_workloads")
pytestmark = [needs_card, pytest.mark.full]


@pytest.fixture(scope="module")
def folder():
    workloads.export_missing(workloads.WORKLOADS, harness.default_folder())
    return harness.default_folder()


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_as_accurate_as_pytorch(name, folder):
    workload = workloads.WORKLOADS[name]
    module = workload.build().cuda()
    for size in workload.arguments:
        tensors = [x.cuda() for x in workload.tensors(size)]
        model = seamweld.compile(workload.onnx_file(size, folder), device="cuda")
        results = model.run(None, {f"arg{index}": x for index, x in enumerate(tensors)})
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            ours, eager = workloads.errors(module, tensors, results)
        assert workloads.is_accurate(ours, eager), (size, ours, eager)
