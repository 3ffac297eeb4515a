"""Times the forward and backward pass of layers and small networks through `torch.compile`, beside eager mode.

A GPU gets larger batches, and the time is the card's own.
"""

import argparse
import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gpu
import harness
import network_cases
import torch
from torch import Tensor, nn
from torch.nn import functional


class Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def attention(x: Tensor) -> Any:
    return functional.scaled_dot_product_attention(*x.unbind(1), is_causal=True)


def messages(x: Tensor) -> Any:
    sources = torch.arange(8 * len(x), device=x.device)
    return torch.zeros_like(x).index_add(0, sources * 31 % len(x), x[sources * 17 % len(x)])


class Warp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.grid = nn.Buffer(torch.rand(2, 37, 41, 2) * 2 - 1)

    def forward(self, x: Tensor) -> Tensor:
        return functional.grid_sample(x, self.grid.repeat(len(x) // 2, 1, 1, 1), align_corners=False)


def cross_entropy(x: Tensor) -> Tensor:
    return functional.cross_entropy(x, torch.arange(len(x), device=x.device) * 31 % x.shape[1], reduction="none")


IMAGES = (8, 64, 28, 28)
CASES: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "convolution": (partial(nn.Conv2d, 64, 64, 3, 1, 1), IMAGES),
    "strided": (partial(nn.Conv2d, 64, 128, 3, 2, 1), IMAGES),
    "pointwise": (partial(nn.Conv2d, 64, 256, 1), IMAGES),
    "stem": (partial(nn.Conv2d, 3, 64, 7, 2, 3), (4, 3, 112, 112)),
    "patches": (partial(nn.Conv2d, 3, 192, 16, 16), (8, 3, 128, 128)),
    "grouped": (partial(nn.Conv2d, 64, 64, 3, 1, 1, groups=4), IMAGES),
    "depthwise": (partial(nn.Conv2d, 64, 64, 3, 1, 1, groups=64), IMAGES),
    "strided-depthwise": (partial(nn.Conv2d, 64, 64, 3, 2, 1, groups=64), IMAGES),
    "transposed": (partial(nn.ConvTranspose2d, 128, 64, 4, 2, 1), (8, 128, 14, 14)),
    "volume": (partial(nn.Conv3d, 16, 32, 3, 1, 1), (2, 16, 12, 20, 20)),
    "batch-norm": (partial(nn.BatchNorm2d, 64), IMAGES),
    "batch-norm-of-rows": (partial(nn.BatchNorm1d, 1000), (512, 1000)),
    "instance-norm": (partial(nn.InstanceNorm2d, 64, affine=True), IMAGES),
    "group-norm": (partial(nn.GroupNorm, 16, 64), IMAGES),
    "layer-norm": (partial(nn.LayerNorm, 384), (16, 128, 384)),
    "max-pool": (partial(nn.MaxPool2d, 3, 2, 1), IMAGES),
    "average-pool": (partial(nn.AvgPool2d, 2), IMAGES),
    "nearest": (partial(nn.Upsample, scale_factor=2), IMAGES),
    "bilinear": (partial(nn.Upsample, scale_factor=2, mode="bilinear"), IMAGES),
    "bilinear-colours": (partial(nn.Upsample, scale_factor=3, mode="bilinear"), (2, 3, 67, 59)),
    "bilinear-shrinking": (partial(nn.Upsample, scale_factor=0.6, mode="bilinear"), (2, 48, 67, 59)),
    "grid-sample": (Warp, (2, 19, 33, 47)),
    "reflection": (partial(nn.ReflectionPad2d, 1), IMAGES),
    "dropout": (partial(nn.Dropout, 0.1), (16, 128, 384)),
    "unfold": (partial(nn.Unfold, 3, padding=1), IMAGES),
    "linear": (partial(nn.Linear, 384, 1000), (512, 384)),
    "log-softmax": (partial(nn.LogSoftmax, 1), (64, 50257)),
    "cross-entropy": (partial(Function, cross_entropy), (64, 50257)),
    "attention": (partial(Function, attention), (4, 3, 6, 256, 64)),
    "messages": (partial(Function, messages), (5003, 64)),
    "encoder": (partial(nn.TransformerEncoderLayer, 256, 4, 1024, 0.0, "gelu", batch_first=True), (8, 64, 256)),
    "autoencoder": (network_cases.decoder, (2, 4, 8, 8)),
}
CARD_BATCHES = 32
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def gradients(module: nn.Module, x: Tensor, of_result: Tensor) -> Any:
    return torch.autograd.grad(module(x), [x, *module.parameters()], of_result)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """Alone, the gradient of a bias before a norm would be nothing but rounding."""
    return torch.cat([own.flatten() for own in tensors]).float().cpu()


def contenders(name: str, is_channels_last: bool, device: str, dtype: torch.dtype) -> dict[str, Callable[[], Any]]:
    torch.manual_seed(0)
    torch.compiler.reset()
    make, (batch, *shape) = CASES[name]
    module = make().to(device, dtype)
    x = torch.randn(batch * (1 if device == "cpu" else CARD_BATCHES), *shape, device=device, dtype=dtype)
    if is_channels_last:
        module, x = module.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    compiled = torch.compile(nn.Sequential(copy.deepcopy(module)), backend="seamweld")
    operands = x.requires_grad_(), torch.randn_like(module(x))
    calls = {harness.OURS: partial(gradients, compiled, *operands), "eager": partial(gradients, module, *operands)}
    exact = joined(gradients(copy.deepcopy(module).float(), *(own.float() for own in operands)))
    if name == "dropout":
        # Each contender drops other elements, but as many.
        harness.check(name, [joined(calls[harness.OURS]()).abs().mean()], [exact.abs().mean()], 1e-2)
        return dict(calls)
    rounding = 0.0 if dtype == torch.float32 else harness.relative_error(joined(calls["eager"]()), exact)
    harness.check(name, [joined(calls[harness.OURS]())], [exact], harness.TOLERANCE + 2 * rounding)
    return dict(calls)


def measure(name: str, is_channels_last: bool, settings: argparse.Namespace) -> dict[str, float]:
    calls = contenders(name, is_channels_last, settings.device, TYPES[settings.type])
    if settings.device == "cpu":
        return harness.race(calls, settings.rounds)
    return {own: gpu.card_seconds(call, 5) for own, call in calls.items()}


def main() -> None:
    parser = harness.options(__doc__, CASES, ["eager"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--type", choices=TYPES, default="f32")
    settings = parser.parse_args()
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    for threads in settings.threads if settings.device == "cpu" else settings.threads[-1:]:
        torch.set_num_threads(threads)
        title = f"Training in {settings.type} on {settings.device}, threads: {threads} (µs a step)"
        table = harness.Comparison(title, settings.peers, 1e-6)
        for name in settings.case:
            table.add(name, measure(name, False, settings))
            if len(CASES[name][1]) == 4:
                table.add(f"{name}, channels last", measure(name, True, settings))
        table.finish()


if __name__ == "__main__":
    main()
