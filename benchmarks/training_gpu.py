"""Times the forward and backward pass of whole models on a GPU under bf16 autocast, beside eager mode and Inductor.

The models have their usual widths, few layers, random weights and no dropout.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gpu
import harness
import torch
import transformers
from torch import Tensor

DEVICE = "cuda"
Problem = tuple[Any, dict[str, Tensor]]
STILL = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def text(kind: str, shape: tuple[int, int], head: str = "CausalLM", **sizes: Any) -> Problem:
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **sizes)
    tokens = torch.randint(config.vocab_size, shape)
    return getattr(transformers, f"AutoModelFor{head}").from_config(config), {"input_ids": tokens, "labels": tokens}


def images(kind: str, batch: int, layout: torch.memory_format = torch.contiguous_format, **sizes: Any) -> Problem:
    config = transformers.AutoConfig.for_model(kind, num_labels=1000, **sizes)
    model = transformers.AutoModelForImageClassification.from_config(config).to(memory_format=layout)
    pixels = torch.randn(batch, 3, 224, 224).contiguous(memory_format=layout)
    return model, {"pixel_values": pixels, "labels": torch.randint(1000, (batch,))}


LLAMA: dict[str, Any] = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
}
CASES: dict[str, Callable[[], Problem]] = {
    "bert": partial(text, "bert", (32, 128), "MaskedLM", num_hidden_layers=3, **STILL),
    "gpt2": partial(text, "gpt2", (8, 1024), n_layer=3, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0),
    "llama": partial(text, "llama", (4, 2048), num_hidden_layers=2, **LLAMA),
    "vit": partial(images, "vit", 64, num_hidden_layers=3),
    "resnet": partial(images, "resnet", 128, depths=[2, 2, 2, 2]),
    "resnet-channels-last": partial(images, "resnet", 128, torch.channels_last, depths=[2, 2, 2, 2]),
    "convnext": partial(images, "convnext", 64, depths=[1, 1, 2, 1]),
}


def step(model: Any, forward: Callable[..., Any], inputs: dict[str, Tensor], *, is_mixed: bool = True) -> None:
    model.zero_grad()
    with torch.autocast(DEVICE, torch.bfloat16, enabled=is_mixed):
        loss = forward(**inputs).loss
    loss.backward()


def gradients(model: Any, call: Callable[[], None]) -> Tensor:
    call()
    return torch.cat([own.grad.flatten() for own in model.parameters() if own.grad is not None]).cpu()


def contenders(name: str, peers: list[str]) -> dict[str, Callable[[], None]]:
    torch.manual_seed(0)
    torch.compiler.reset()
    model, inputs = CASES[name]()
    model, inputs = model.to(DEVICE).train(), {key: own.to(DEVICE) for key, own in inputs.items()}
    forwards = {own: torch.compile(model, backend=own) for own in (harness.OURS, *peers) if own != "eager"}
    calls = {own: partial(step, model, forward, inputs) for own, forward in (forwards | {"eager": model}).items()}
    exact = gradients(model, partial(calls["eager"], is_mixed=False))
    # Rounding alone moves most of a random ResNet's gradient, and twice that error would admit a gradient of zero.
    rounding = harness.relative_error(gradients(model, calls["eager"]), exact)
    allowed = rounding + min(rounding, 0.05)
    harness.check(name, [gradients(model, calls[harness.OURS])], [exact], allowed)
    return dict(calls)


def main() -> None:
    settings = harness.options(__doc__, CASES, ["eager", "inductor"]).parse_args()
    torch.backends.cudnn.benchmark = True
    table = harness.Comparison("Training on a GPU (ms a step)", settings.peers, 1e-3)
    for name in settings.case:
        table.add(name, gpu.race(contenders(name, settings.peers), settings.rounds))
    table.finish()


if __name__ == "__main__":
    main()
