"""Convolutions and their neighbours, beside PyTorch. SEAMWELD_CHAINS says how many random chains of them."""

import copy
import itertools
import os
import random

import pytest
from torch_support import F, assert_same, check, compiled, fresh, on_cpu, torch  # noqa: F401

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


@pytest.mark.parametrize(("stride", "length"), [(2, 1), (2, 9), (3, 2), (3, 20), (4, 5)])
def test_a_transposed_convolution_crops_any_padding(stride, length):
    settings = [
        (size, padding, extra)
        for size, padding, extra in itertools.product(range(stride, 2 * stride + 2), range(2 * stride), [0, stride - 1])
        if (length - 1) * stride + size + extra > 2 * padding
    ]

    def each(x, weights):
        return [F.conv_transpose1d(x, weights[..., :size], None, stride, *widths) for size, *widths in settings]

    check(each, lambda: [torch.randn(2, 3, length), torch.randn(3, 5, 2 * stride + 1)])


IMAGE_LAYERS = {
    "max pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "reflection": lambda x: F.pad(x, (1, 2, 3, 1), "reflect"),
    "repeated edges": lambda x: F.pad(x, (1, 2, 3, 1), "replicate"),
    "bilinear": lambda x: F.interpolate(x, (13, 20), mode="bilinear"),
    "bicubic": lambda x: F.interpolate(x, (5, 11), mode="bicubic"),
}


@on_cpu
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_the_gradient_of_an_image_equals_eager(name, layout):
    layer, x = IMAGE_LAYERS[name], torch.randn(2, 19, 9, 8).contiguous(memory_format=layout).requires_grad_()
    weights = torch.randn_like(layer(x))
    ours, theirs = (torch.autograd.grad(own(x), x, weights)[0] for own in (compiled(layer), layer))
    assert_same(ours, theirs)


def test_a_max_pool_saves_only_short_positions():
    saved, x = [], torch.randn(2, 19, 9, 8, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        pooled = compiled(IMAGE_LAYERS["max pool"])(x)
    assert [(own.dtype, own.shape) for own in saved] == [(torch.int32, pooled.shape)]
