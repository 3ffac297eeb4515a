"""Random chains of convolutions and their neighbours, beside PyTorch in f64. SEAMWELD_CHAINS says how many."""

import copy
import os
import random

import pytest
from torch_support import compiled, fresh, on_cpu, torch  # noqa: F401

nn = torch.nn
CHAINS = int(os.environ.get("SEAMWELD_CHAINS", "16"))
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


def neighbour(choices, rank, channels, is_smooth):
    """At a kink, rounding could choose another gradient."""
    pool = "AvgPool" if is_smooth else "MaxPool"
    activation = nn.SiLU() if is_smooth else nn.ReLU()
    return choices.choice(
        [
            activation,
            activation,
            nn.GroupNorm(choices.choice([1, channels]), channels),
            getattr(nn, f"BatchNorm{rank}d")(channels),
            getattr(nn, f"{pool}{rank}d")(3, choices.randint(1, 2), 1),
            getattr(nn, f"ReflectionPad{rank}d")(choices.randint(1, 3)),
            nn.Upsample(scale_factor=choices.choice([1.5, 2])),
        ]
    )


@torch.no_grad()
def chain(choices, is_smooth):
    """An image, and layers that leave it neither tiny, huge nor flat."""
    rank = choices.choice([1, 2, 2, 2, 2, 3])
    sides = [choices.randint(5, [900, 70, 14][rank - 1]) for _ in range(rank)]
    image = torch.randn(choices.choice([1, 1, 2, 3]), choices.choice(WIDTHS), *sides)
    layers, last, count = nn.Sequential(), image, choices.randint(1, 4)
    while len(layers) < count:
        outputs = choices.choice(WIDTHS)
        pair = nn.Sequential(layer(choices, rank, last.shape[1], outputs), neighbour(choices, rank, outputs, is_smooth))
        try:
            result = pair(last)
        except (RuntimeError, ValueError):
            continue
        if min(result.shape[2:]) >= 4 and result.numel() < 1 << 21 and result.std(-1).max() > 1e-2:
            layers, last = layers.append(pair), result
    return image, layers


def passes(function, layers, image, gradient):
    """The result and, given its gradient, those of the image and the weights."""
    with torch.set_grad_enabled(gradient is not None):
        result = function(image.requires_grad_())
    if gradient is None:
        return [result]
    gradients = torch.autograd.grad(result, [image, *layers.parameters()], gradient.to(result.dtype))
    return [result, gradients[0], torch.cat([own.flatten() for own in gradients[1:]])]


@on_cpu
@pytest.mark.parametrize("seed", range(CHAINS))
def test_a_random_chain_equals_eager(seed):
    torch.manual_seed(seed)
    is_training = seed % 2 == 1
    image, layers = chain(random.Random(seed), is_training)
    if seed % 3 == 0 and image.dim() == 4:
        image = image.contiguous(memory_format=torch.channels_last)
    exact, gradient = copy.deepcopy(layers).double(), torch.randn_like(layers(image)) if is_training else None
    expected = passes(exact, exact, image.double(), gradient)
    for ours, theirs in zip(passes(compiled(layers), layers, image, gradient), expected, strict=True):
        assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max(), f"{image.shape} {layers}"
