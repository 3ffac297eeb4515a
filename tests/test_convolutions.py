"""Random chains of convolutions and their neighbours, beside PyTorch in f64. SEAMWELD_CHAINS says how many."""

import copy
import os
import random

import pytest
from torch_support import compiled, fresh, on_cpu, torch  # noqa: F401

nn = torch.nn
CHAINS = int(os.environ.get("SEAMWELD_CHAINS", "20"))
WIDTHS = [1, 3, 8, 16, 21, 32, 48, 64, 70]


def layer(choices, rank, inputs, outputs):
    def sides(*values):
        return tuple(choices.choice(values) for _ in range(rank))

    kind = choices.choice(["plain", "plain", "any", "any", "transposed", "depthwise"])
    if kind == "plain":
        size = choices.choice([1, 3, 3])
        return getattr(nn, f"Conv{rank}d")(inputs, outputs, size, padding=size // 2)
    size, stride, dilation = sides(1, 2, 3, 3, 4, 5), sides(1, 1, 1, 2, 3), sides(1, 1, 1, 2, 7)
    padding = tuple(choices.randint(0, own * step // 2) for own, step in zip(size, dilation, strict=True))
    if kind == "depthwise":
        same = getattr(nn, f"Conv{rank}d")(inputs, inputs, size, stride, padding, dilation, inputs)
        return nn.Sequential(same, getattr(nn, f"Conv{rank}d")(inputs, outputs, 1))
    groups = choices.choice([own for own in (1, 1, 1, 2, 8) if inputs % own == outputs % own == 0])
    name = f"ConvTranspose{rank}d" if kind == "transposed" else f"Conv{rank}d"
    return getattr(nn, name)(inputs, outputs, size, stride, padding, dilation=dilation, groups=groups)


def neighbour(choices, rank, channels):
    return choices.choice(
        [
            nn.ReLU(),
            nn.ReLU(),
            nn.GroupNorm(choices.choice([1, channels]), channels),
            getattr(nn, f"MaxPool{rank}d")(3, choices.randint(1, 2), 1),
            getattr(nn, f"ReflectionPad{rank}d")(choices.randint(1, 3)),
            nn.Upsample(scale_factor=choices.choice([1.5, 2])),
        ]
    )


def chain(choices):
    """An image, and layers that leave it neither tiny nor huge."""
    rank = choices.choice([1, 2, 2, 2, 2, 3])
    sides = [choices.randint(5, [900, 70, 14][rank - 1]) for _ in range(rank)]
    image = torch.randn(choices.choice([1, 1, 2, 3]), choices.choice(WIDTHS), *sides)
    layers, last, count = nn.Sequential(), image, choices.randint(1, 4)
    while len(layers) < count:
        outputs = choices.choice(WIDTHS)
        pair = nn.Sequential(layer(choices, rank, last.shape[1], outputs), neighbour(choices, rank, outputs))
        try:
            result = pair(last)
        except (RuntimeError, ValueError):
            continue
        if min(result.shape[2:]) >= 4 and result.numel() < 1 << 21:
            layers, last = layers.append(pair), result
    return image, layers


@on_cpu
@pytest.mark.parametrize("seed", range(CHAINS))
@torch.no_grad()
def test_a_random_chain_equals_eager(seed):
    torch.manual_seed(seed)
    image, layers = chain(random.Random(seed))
    if seed % 4 == 0 and image.dim() == 4:
        image = image.contiguous(memory_format=torch.channels_last)
    actual = compiled(layers)(image)
    expected = copy.deepcopy(layers).double()(image.double())
    assert (actual - expected).abs().max() <= 1e-4 * expected.abs().max(), f"{image.shape} {layers}"
