"""Five public pretrained models, exported from the Hugging Face hub with symbolic batch and sequence axes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from engines import Feeds

TEXT_SIZES = ("1x16", "1x128", "8x64")
IMAGE_SIZES = ("1", "4")


@dataclass
class Case:
    """A model, the `transformers` class that loads it, and the sizes at which it is timed."""

    name: str
    repository: str
    auto_class: str
    sizes: tuple[str, ...]

    def feeds(self, size: str) -> Feeds:
        """Seeded random inputs for a batch of images, such as "4", or of token sequences, such as "8x64"."""
        random = np.random.default_rng(0)
        batch, *length = map(int, size.split("x"))
        if not length:
            return {"pixel_values": random.standard_normal((batch, 3, 224, 224), np.float32)}
        # Every sequence but the first ends in a quarter of padding.
        filled = (np.arange(batch)[:, None] == 0) | (np.arange(length[0]) < length[0] * 3 // 4)
        return {"input_ids": random.integers(1000, 20000, filled.shape), "attention_mask": filled.astype(np.int64)}

    def onnx_file(self, folder: Path) -> Path:
        """The exported model, written to `folder` unless it is there already."""
        path = folder / f"{self.name}.onnx"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial")
            self.export(partial)
            partial.replace(path)
        return path

    def module(self) -> Any:
        """The pretrained model, for inference in f32."""
        import torch
        import transformers

        pretrained = getattr(transformers, self.auto_class).from_pretrained(self.repository, dtype=torch.float32)
        pretrained.config.use_cache = False
        return pretrained.eval()

    def export(self, path: Path) -> None:
        import torch

        sample = {name: torch.from_numpy(array) for name, array in self.feeds(self.sizes[-1]).items()}

        class Positional(torch.nn.Module):
            def __init__(self, inner: Any) -> None:
                super().__init__()
                self.inner = inner

            def forward(self, *tensors: torch.Tensor) -> Any:
                return self.inner(**dict(zip(sample, tensors, strict=True)))[0]

        symbolic = {0: "batch", 1: "sequence"} if self.sizes is TEXT_SIZES else {0: "batch"}
        torch.onnx.export(
            Positional(self.module()).eval(),
            tuple(sample.values()),
            path,
            input_names=list(sample),
            output_names=["output"],
            dynamic_shapes=((symbolic,) * len(sample),),
            external_data=False,
            verbose=False,
        )


CASES = {
    case.name: case
    for case in [
        Case("minilm", "sentence-transformers/all-MiniLM-L6-v2", "AutoModel", TEXT_SIZES),
        Case("bert", "google-bert/bert-base-uncased", "AutoModel", TEXT_SIZES),
        Case("gpt2", "openai-community/gpt2", "AutoModelForCausalLM", TEXT_SIZES),
        Case("resnet50", "microsoft/resnet-50", "AutoModelForImageClassification", IMAGE_SIZES),
        Case("vit", "google/vit-base-patch16-224", "AutoModelForImageClassification", IMAGE_SIZES),
    ]
}
