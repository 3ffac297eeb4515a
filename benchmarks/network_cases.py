"""Kinds of network beside those of `model_cases`, with random weights."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import transformers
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


class Recurrent(nn.Module):
    """One small layer, which gives all its states."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Any:
        return self.layer(x)[0]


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


class UNet(nn.Module):
    def __init__(self, inputs: int, widths: list[int]) -> None:
        super().__init__()
        width, *deeper = widths
        self.first = nn.Sequential(*block(inputs, width), *block(width, width))
        self.inner = None
        if deeper:
            self.inner = nn.Sequential(nn.MaxPool2d(2), UNet(width, deeper), nn.ConvTranspose2d(deeper[0], width, 2, 2))
            self.last = nn.Sequential(*block(2 * width, width), *block(width, width))

    def forward(self, x: Tensor) -> Any:
        x = self.first(x)
        return self.last(torch.cat([x, self.inner(x)], 1)) if self.inner else x


class Pyramid(nn.Module):
    """Convolutions of growing dilation side by side, as in DeepLab's head."""

    def __init__(self) -> None:
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv2d(960, 256, 3, padding=own, dilation=own) for own in (1, 12, 24, 36))
        self.classes = nn.Sequential(nn.ReLU(), nn.Conv2d(1024, 21, 1), nn.Upsample(scale_factor=16, mode="bilinear"))

    def forward(self, x: Tensor) -> Any:
        return self.classes(torch.cat([branch(x) for branch in self.branches], 1))


def block(inputs: int, outputs: int, size: int = 3) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, padding=size // 2), nn.ReLU()]


def upscaler() -> nn.Module:
    return nn.Sequential(*block(1, 64, 5), *block(64, 32), *block(32, 9), nn.PixelShuffle(3))


def generator() -> nn.Module:
    """Transposed convolutions, as in DCGAN."""
    pairs = itertools.pairwise([512, 256, 128, 64, 3])
    return nn.Sequential(*(own for pair in pairs for own in (nn.ReLU(), nn.ConvTranspose2d(*pair, 4, 2, 1))), nn.Tanh())


def decoder() -> nn.Module:
    """Norms, upsampling and convolutions, as in a diffusion model's autoencoder."""
    layers = block(4, 256)
    for inputs, outputs in itertools.pairwise([256, 128, 64, 32, 3]):
        layers += [nn.GroupNorm(32, inputs), nn.SiLU(), nn.Upsample(scale_factor=2), block(inputs, outputs)[0]]
    return nn.Sequential(*layers)


def large_windows() -> nn.Module:
    """Depthwise filters that are wide, or several to a channel, as in RepLKNet and FastViT."""
    layers = block(3, 48)
    for width, size in [(48, 31), (96, 13), (192, 11)]:
        layers += [nn.Conv2d(width, width, size, padding=size // 2, groups=width), *block(width, width, 1)]
        layers += [nn.Conv2d(width, 2 * width, 7, 2, 3, groups=width), *block(2 * width, 2 * width, 1)]
    return nn.Sequential(*layers)


def separator() -> nn.Module:
    """Norms over a whole signal and dilated depthwise filters, as in Conv-TasNet."""
    layers: list[nn.Module] = []
    for dilation in (1, 8, 64):
        layers += [nn.Conv1d(128, 256, 1), nn.PReLU(), nn.GroupNorm(1, 256)]
        layers += [nn.Conv1d(256, 256, 3, padding=dilation, dilation=dilation, groups=256), nn.Conv1d(256, 128, 1)]
    return nn.Sequential(*layers)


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
    "lstm-32": lambda: (Recurrent(nn.LSTM(17, 32)), {"x": torch.randn(201, 1, 17)}),
    "lstm-128": lambda: (Recurrent(nn.LSTM(61, 128)), {"x": torch.randn(101, 13, 61)}),
    "gru-64": lambda: (Recurrent(nn.GRU(40, 64)), {"x": torch.randn(301, 3, 40)}),
    "dlrm": lambda: (Recommender(), {"dense": torch.randn(251, 13), "categories": tokens(251, 26)}),
    "u-net": lambda: (UNet(3, [32, 64, 128, 256]), image(200, 248)),
    "deeplab": lambda: (Pyramid(), {"x": torch.randn(1, 960, 23, 31)}),
    "espcn": lambda: (upscaler(), {"input": torch.randn(1, 1, 223, 241)}),
    "dcgan": lambda: (generator(), {"input": torch.randn(3, 512, 4, 4)}),
    "autoencoder": lambda: (decoder(), {"input": torch.randn(1, 4, 13, 17)}),
    "large-windows": lambda: (large_windows(), {"input": torch.randn(1, 3, 53, 59)}),
    "regnet": lambda: public(
        "regnet", image(224, 224), hidden_sizes=[48, 104, 208, 440], depths=[1, 3, 6, 6], groups_width=8
    ),
    "conv-tasnet": lambda: (separator(), {"input": torch.randn(1, 128, 3001)}),
}
