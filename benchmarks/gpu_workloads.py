"""What runs on a GPU in bf16: the fusion cases, products, attention, and five models with random weights."""

import argparse
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import fusion_cases
import harness
import torch
from fusion_cases import AsModule, normal
from torch import Tensor


@dataclass
class Workload:
    """A module, and its arguments at each size. Each size has its own ONNX file unless some axes are symbolic."""

    name: str
    module: Callable[[], Any]
    arguments: dict[str, Callable[[], list[Tensor]]]
    symbolic_axes: tuple[str, ...] = ()

    def build(self) -> Any:
        torch.manual_seed(0)
        return self.module().eval().bfloat16()

    def tensors(self, size: str) -> list[Tensor]:
        torch.manual_seed(0)
        return [x.bfloat16() if x.is_floating_point() else x for x in self.arguments[size]()]

    def onnx_file(self, size: str, folder: Path) -> Path:
        return folder / f"{self.name}.{'any' if self.symbolic_axes else size}.bf16.onnx"

    def export(self, size: str, path: Path) -> None:
        tensors, axes = self.tensors(size), dict(enumerate(self.symbolic_axes))
        if axes:
            # The exporter would fix an axis of one element.
            tensors = [torch.cat([x[:1], x[:1]]) for x in tensors]
        # Tests that run side by side may export the same model.
        partial_path = path.with_suffix(f".{os.getpid()}.partial")
        torch.onnx.export(
            self.build(),
            tuple(tensors),
            partial_path,
            input_names=[f"arg{index}" for index in range(len(tensors))],
            dynamic_shapes=((axes,) * len(tensors),) if axes else None,
            external_data=False,
            # Folding a batch norm would leave f32 filters in a bf16 convolution, which ONNX does not allow.
            optimize=self.name != "resnet50",
            verbose=False,
        )
        partial_path.replace(path)


class Transformer(torch.nn.Module):
    """One of `transformers`' architectures, with random weights and biases."""

    def __init__(self, family: str, head: str, **settings: int) -> None:
        import transformers

        super().__init__()
        config = getattr(transformers, f"{family}Config")(use_cache=False, **settings)
        self.inner = getattr(transformers, family + head)(config)
        self.is_text = family in ("Bert", "GPT2")
        for name, parameter in self.inner.named_parameters():
            if name.endswith("bias"):
                torch.nn.init.normal_(parameter, std=0.02)

    def forward(self, *tensors: Tensor) -> Any:
        names = ("input_ids", "attention_mask") if self.is_text else ("pixel_values",)
        return self.inner(**dict(zip(names, tensors, strict=True)))[0]


def text(batch: int, length: int) -> list[Tensor]:
    """Every sequence but the first ends in a quarter of padding."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length * 3 // 4 :] = 0
    return [torch.randint(1000, 20000, mask.shape), mask]


def text_model(name: str, module: Callable[[], Any], *sizes: tuple[int, int]) -> Workload:
    return Workload(name, module, {f"{b}x{n}": partial(text, b, n) for b, n in sizes}, ("batch", "sequence"))


def image_model(name: str, family: str, *batches: int) -> Workload:
    module = partial(Transformer, family, "ForImageClassification", num_labels=1000)
    return Workload(name, module, {str(batch): partial(normal, (batch, 3, 224, 224)) for batch in batches}, ("batch",))


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The exporter rounds the root of the scale to bf16. With one whose root is exact, the file computes the same."""
    root = {64: 0.353515625, 128: 0.296875}[query.shape[-1]]
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, scale=root * root)


def chain() -> Any:
    """A hundred small products with one row, each of which needs all of the one before."""
    return torch.nn.Sequential(*(layer for _ in range(100) for layer in (torch.nn.Linear(512, 512), torch.nn.Tanh())))


MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
FUSION = [
    Workload(
        name,
        partial(AsModule, case.function),
        {size: partial(case.make_arguments, *shape) for size, shape in fusion_cases.SIZES.items()},
    )
    for name, case in fusion_cases.CASES.items()
]
PRODUCTS = [
    Workload("matmul", partial(AsModule, torch.matmul), {"4096": partial(normal, (4096, 4096), (4096, 4096))}),
    Workload(
        "attention",
        partial(AsModule, attend),
        {f"4x16x2048x{head}": partial(normal, *[(4, 16, 2048, head)] * 3) for head in (64, 128)},
    ),
    Workload("chain", chain, {"1x512": partial(normal, (1, 512))}),
]
MODELS = [
    text_model("minilm", partial(Transformer, "Bert", "Model", **MINILM), (1, 16)),
    text_model("bert", partial(Transformer, "Bert", "Model"), (1, 128), (32, 512)),
    text_model("gpt2", partial(Transformer, "GPT2", "LMHeadModel"), (1, 128)),
    image_model("resnet50", "ResNet", 1, 32),
    image_model("vit", "ViT", 4),
]
WORKLOADS = {workload.name: workload for workload in FUSION + PRODUCTS + MODELS}


def export_one(name: str, size: str, path: Path) -> None:
    torch.set_num_threads(1)
    WORKLOADS[name].export(size, path)


def export_missing(names: Iterable[str], folder: Path) -> None:
    """Exports side by side, since a model takes half a minute."""
    jobs = {
        WORKLOADS[name].onnx_file(size, folder): (name, size) for name in names for size in WORKLOADS[name].arguments
    }
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        futures = [pool.submit(export_one, *job, path) for path, job in reversed(jobs.items()) if not path.exists()]
    for future in futures:
        future.result()


def errors(module: Any, tensors: list[Tensor], results: Iterable[Tensor]) -> tuple[float, float]:
    """The error of `results` and that of eager PyTorch in bf16, against the same weights and inputs in f32."""
    eager = fusion_cases.as_tuple(module(*tensors))
    exact = fusion_cases.as_tuple(module.float()(*[x.float() if x.is_floating_point() else x for x in tensors]))
    module.bfloat16()

    def error(actual: Iterable[Tensor]) -> float:
        pairs = zip(actual, exact, strict=True)
        return float(torch.stack([torch.dist(x.float(), y) / y.norm() for x, y in pairs]).max())

    return error(results), error(eager)


def is_accurate(ours: float, eager: float) -> bool:
    """No worse than eager PyTorch by more than half, or within one rounding to bf16."""
    return ours <= max(1.5 * eager, 2**-8)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Exports the GPU's workloads to ONNX, ahead of their use.")
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    export_missing(parser.parse_args().names, harness.default_folder())
