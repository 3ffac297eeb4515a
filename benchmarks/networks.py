"""Times the networks of `network_cases` beside ONNX Runtime and OpenVINO.

Through `torch.compile` the peer is Inductor. On a GPU the peers are CUDA graphs of eager PyTorch and of Inductor.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import harness
import seamweld
import torch
from engines import ENGINES
from network_cases import NETWORKS, Network


def onnx_file(name: str, network: Network, folder: Path) -> Path:
    path, (module, inputs) = folder / f"{name}.onnx", network
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial_path, names = path.with_suffix(".partial"), list(inputs)
        torch.onnx.export(
            module, (*inputs.values(),), partial_path, input_names=names, external_data=False, verbose=False
        )
        partial_path.replace(path)
    return path


def contenders(name: str, threads: int, settings: argparse.Namespace) -> dict[str, Callable[[], Any]]:
    torch.manual_seed(0)
    module, inputs = NETWORKS[name]()
    module.eval()
    names = [harness.OURS, *settings.peers]
    if settings.device != "cpu":
        model = seamweld.compile(onnx_file(name, (module, inputs), settings.folder), device=settings.device)
        module, inputs = module.to(settings.device), {key: x.to(settings.device) for key, x in inputs.items()}
        harness.check(name, [model.run(None, inputs)[0].cpu()], [module(*inputs.values()).cpu()])
        return {harness.OURS: partial(model.run, None, inputs), **gpu.peers(settings.peers, module, [*inputs.values()])}
    if settings.through == "onnx":
        path, feeds = onnx_file(name, (module, inputs), settings.folder), {k: x.numpy() for k, x in inputs.items()}
        calls = {own: ENGINES[own]()(path, threads)(feeds) for own in names}
        harness.check(name, calls[harness.OURS](), [module(*inputs.values())])
        return dict(calls)
    torch.compiler.reset()
    tensors = inputs.values()
    compiled = {own: partial(torch.compile(module, backend=own, dynamic=False), *tensors) for own in names}
    harness.check(name, [compiled[harness.OURS]()], [module(*tensors)])
    return dict(compiled)


def main() -> None:
    parser = harness.options(__doc__, NETWORKS, ["onnxruntime", "openvino"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--through", choices=["onnx", "torch"], default="onnx")
    settings = parser.parse_args()
    if settings.device != "cpu":
        settings.through, settings.peers = "onnx", settings.peers and ["eager-graph", "compiled-graph"]
    elif settings.through == "torch":
        settings.peers = settings.peers and ["inductor"]
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    race = harness.race if settings.device == "cpu" else gpu.race
    for threads in settings.threads if settings.device == "cpu" else settings.threads[-1:]:
        torch.set_num_threads(threads)
        title = f"Networks through {settings.through} on {settings.device}, threads: {threads} (ms a call)"
        table = harness.Comparison(title, settings.peers, 1e-3)
        for name in settings.case:
            table.add(name, race(contenders(name, threads, settings), settings.rounds))
        table.finish()


if __name__ == "__main__":
    main()
