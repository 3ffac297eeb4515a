"""Times the forward and backward pass of layers and small networks through `torch.compile`, beside eager mode."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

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
    return functional.scaled_dot_product_attention(*x.unbind(), is_causal=True)


def messages(x: Tensor) -> Any:
    sources = torch.arange(8 * len(x))
    return torch.zeros_like(x).index_add(0, sources * 31 % len(x), x[sources * 17 % len(x)])


def warp(x: Tensor) -> Any:
    return functional.grid_sample(x, GRID, align_corners=False)


GRID = torch.rand(2, 37, 41, 2, generator=torch.Generator().manual_seed(0)) * 2 - 1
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
    "group-norm": (partial(nn.GroupNorm, 16, 64), IMAGES),
    "layer-norm": (partial(nn.LayerNorm, 384), (16, 128, 384)),
    "max-pool": (partial(nn.MaxPool2d, 3, 2, 1), IMAGES),
    "average-pool": (partial(nn.AvgPool2d, 2), IMAGES),
    "nearest": (partial(nn.Upsample, scale_factor=2), IMAGES),
    "bilinear": (partial(nn.Upsample, scale_factor=2, mode="bilinear"), IMAGES),
    "bilinear-colours": (partial(nn.Upsample, scale_factor=3, mode="bilinear"), (2, 3, 67, 59)),
    "bilinear-shrinking": (partial(nn.Upsample, scale_factor=0.6, mode="bilinear"), (2, 48, 67, 59)),
    "grid-sample": (partial(Function, warp), (2, 19, 33, 47)),
    "reflection": (partial(nn.ReflectionPad2d, 1), IMAGES),
    "unfold": (partial(nn.Unfold, 3, padding=1), IMAGES),
    "linear": (partial(nn.Linear, 384, 1000), (512, 384)),
    "attention": (partial(Function, attention), (3, 4, 6, 256, 64)),
    "messages": (partial(Function, messages), (5003, 64)),
    "encoder": (partial(nn.TransformerEncoderLayer, 256, 4, 1024, 0.0, "gelu", batch_first=True), (8, 64, 256)),
    "autoencoder": (network_cases.decoder, (2, 4, 8, 8)),
}


def gradients(module: nn.Module, x: Tensor, of_result: Tensor) -> Any:
    return torch.autograd.grad(module(x), [x, *module.parameters()], of_result)


def contenders(name: str, is_channels_last: bool) -> dict[str, Callable[[], Any]]:
    torch.manual_seed(0)
    torch.compiler.reset()
    make, shape = CASES[name]
    module, x = make(), torch.randn(shape)
    if is_channels_last:
        module, x = module.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    compiled = torch.compile(nn.Sequential(copy.deepcopy(module)), backend="seamweld")
    operands = x.requires_grad_(), torch.randn_like(module(x))
    calls = {harness.OURS: partial(gradients, compiled, *operands), "eager": partial(gradients, module, *operands)}
    # Alone, the gradient of a bias before a norm would be nothing but rounding.
    ours, theirs = ([torch.cat([own.flatten() for own in call()])] for call in calls.values())
    harness.check(name, ours, theirs)
    return dict(calls)


def main() -> None:
    settings = harness.options(__doc__, CASES, ["eager"]).parse_args()
    for threads in settings.threads:
        torch.set_num_threads(threads)
        table = harness.Comparison(f"Training, threads: {threads} (µs a step)", settings.peers, 1e-6)
        for name in settings.case:
            table.add(name, harness.race(contenders(name, False), settings.rounds))
            if len(CASES[name][1]) == 4:
                table.add(f"{name}, channels last", harness.race(contenders(name, True), settings.rounds))
        table.finish()


if __name__ == "__main__":
    main()
