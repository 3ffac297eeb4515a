"""Times kinds of network that no schedule was made for, with random weights, beside ONNX Runtime and OpenVINO.

Through `torch.compile` the peer is Inductor. On a GPU the peers are CUDA graphs of eager PyTorch and of Inductor.
"""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import harness
import seamweld
import torch
import transformers
from engines import ENGINES
from torch import Tensor, nn

Network = tuple[nn.Module, dict[str, Tensor]]


class Public(nn.Module):
    """A model of `transformers`, which gives only its first result."""

    def __init__(self, inner: Any, names: list[str]) -> None:
        super().__init__()
        self.inner, self.names = inner, names

    def forward(self, *tensors: Tensor) -> Any:
        return self.inner(**dict(zip(self.names, tensors, strict=True)))[0]


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.tags = nn.Embedding(10_007, 200), nn.Linear(600, 47)
        self.layers = nn.LSTM(200, 300, 2, batch_first=True, bidirectional=True)

    def forward(self, tokens: Tensor) -> Any:
        return self.tags(self.layers(self.table(tokens))[0])


class Recommender(nn.Module):
    """Embeddings of categories and of dense features, their pairwise products, and a perceptron, as in DLRM."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(20_011, 32) for _ in range(26))
        self.bottom, self.top = perceptron(13, 512, 256, 32), perceptron(32 + 27 * 26 // 2, 512, 256, 8)
        self.pairs = nn.Buffer(torch.tril_indices(27, 27, -1))

    def forward(self, dense: Tensor, categories: Tensor) -> Any:
        first = self.bottom(dense)
        features = torch.stack([first, *(table(categories[:, n]) for n, table in enumerate(self.tables))], 1)
        products = (features @ features.mT)[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([first, products], 1)).sigmoid()


def perceptron(*widths: int) -> nn.Module:
    return nn.Sequential(*(own for pair in itertools.pairwise(widths) for own in (nn.Linear(*pair), nn.ReLU())))


def public(kind: str, inputs: dict[str, Tensor], **sizes: Any) -> Network:
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **sizes)
    return Public(transformers.AutoModel.from_config(config), list(inputs)), inputs


def image(*sides: int) -> dict[str, Tensor]:
    return {"pixel_values": torch.randn(1, 3, *sides)}


def tokens(*shape: int) -> Tensor:
    return torch.randint(10_000, shape)


NETWORKS: dict[str, Callable[[], Network]] = {
    # With the usual deviation, random weights would let the activations vanish.
    "mobilenet-v2": lambda: public("mobilenet_v2", image(224, 224), initializer_range=0.2),
    "convnext": lambda: public("convnext", image(224, 224)),
    "detr": lambda: public("detr", image(353, 481), backbone_config=transformers.ResNetConfig(out_features=["stage4"])),
    "wav2vec2": lambda: public("wav2vec2", {"input_values": torch.randn(1, 37_013)}),
    "whisper": lambda: public(
        "whisper", {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": tokens(1, 11)}
    ),
    "t5": lambda: public("t5", {"input_ids": tokens(3, 61), "decoder_input_ids": tokens(3, 13)}),
    "lstm": lambda: (Tagger(), {"tokens": tokens(3, 53)}),
    "dlrm": lambda: (Recommender(), {"dense": torch.randn(251, 13), "categories": tokens(251, 26)}),
}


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
