"""A Llama-style decoding step in the form that torch.compile runs fastest: a static cache and joined projections."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_SIZE = 64


def turned(x: Tensor, turn: Tensor) -> Tensor:
    (real, imaginary), (cos, sin) = x.chunk(2, -1), turn.chunk(2, -1)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, key_heads: int, hidden: int, batch: int, context: int) -> None:
        super().__init__()
        self.heads = [heads, key_heads, key_heads]
        self.norms = nn.ModuleList(nn.RMSNorm(width, 1e-6) for _ in range(2))
        sizes = [(width, sum(self.heads) * HEAD_SIZE), (heads * HEAD_SIZE, width), (width, 2 * hidden), (hidden, width)]
        self.projections = nn.ModuleList(nn.Linear(*size, bias=False) for size in sizes)
        self.keys, self.values = (nn.Buffer(torch.randn(batch, key_heads, context, HEAD_SIZE)) for _ in range(2))

    def forward(self, x: Tensor, position: Tensor, turn: Tensor, is_seen: Tensor) -> Tensor:
        joined, output, widen, narrow = self.projections
        query, key, value = joined(self.norms[0](x)).view(len(x), -1, 1, HEAD_SIZE).split(self.heads, 1)
        self.keys.index_copy_(2, position, turned(key, turn))
        self.values.index_copy_(2, position, value)
        attended = functional.scaled_dot_product_attention(
            turned(query, turn), self.keys, self.values, is_seen, enable_gqa=True
        )
        x = x + output(attended.flatten(1))
        gate, up = widen(self.norms[1](x)).chunk(2, -1)
        result: Tensor = x + narrow(functional.silu(gate) * up)
        return result


class Network(nn.Module):
    def __init__(self, shape: tuple[int, ...], batch: int, context: int) -> None:
        super().__init__()
        layers, width, heads, key_heads, hidden, vocabulary = shape
        self.table, self.norm, self.context = nn.Embedding(vocabulary, width), nn.RMSNorm(width, 1e-6), context
        self.blocks = nn.ModuleList(Block(width, heads, key_heads, hidden, batch, context) for _ in range(layers))
        angles = torch.arange(context)[:, None] * 1e4 ** torch.linspace(0, -1, HEAD_SIZE // 2)
        self.turns = nn.Buffer(torch.cat([angles.cos(), angles.sin()], -1))

    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        x, is_seen = self.table(tokens), torch.arange(self.context, device=tokens.device).le(position).view(1, 1, 1, -1)
        for block in self.blocks:
            x = block(x, position, self.turns[position], is_seen)
        return functional.linear(self.norm(x), self.table.weight).argmax(-1)


def timer(shape: tuple[int, ...], batch: int, position: int, steps: int) -> Callable[[], float]:
    """Compiles and tunes a step. The result gives the seconds of one among `steps`, which never wait for the host."""
    torch.set_grad_enabled(False)
    with torch.device("cuda"):
        network = Network(shape, batch, position + 128).bfloat16()
        first, place = torch.zeros(batch, dtype=torch.long), torch.tensor([position])
    step = torch.compile(network, mode="max-autotune", fullgraph=True)

    def seconds() -> float:
        tokens, start = first, time.perf_counter()
        for _ in range(steps):
            tokens = step(tokens, place).clone()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    seconds()
    return seconds
