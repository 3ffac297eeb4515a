"""Launches of Triton kernels. Run as a program under TRITON_INTERPRET=1, it saves what Triton itself computes."""

import sys

import torch
import triton
import triton.language as tl
import triton_kernels as tutorial
from triton.tools.tensor_descriptor import TensorDescriptor


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def integers(high, *shape, dtype=torch.int32):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(high + sum(shape))).to(dtype)


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype)


@triton.jit
def affine_step(scale, shift, later_scale, later_shift):
    return scale * later_scale, shift * later_scale + later_shift


@triton.jit
def rows_and_columns(x, sums, best, running, solved, ordered, R: tl.constexpr, C: tl.constexpr):
    row, column = tl.arange(0, R), tl.arange(0, C)
    at = row[:, None] * C + column[None, :]
    block = tl.load(x + at)
    tl.store(sums + column, tl.sum(block, axis=0) + tl.min(block))
    tl.store(best + row, tl.argmax(block, axis=1))
    tl.store(running + at, tl.cumsum(block, axis=0) + tl.cumsum(block, axis=1, reverse=True))
    tl.store(solved + at, tl.associative_scan((tl.sigmoid(block), block), 1, affine_step)[1])
    tl.store(ordered + at, tl.sort(block, dim=1))


@triton.jit
def extremes(x, out, R: tl.constexpr, C: tl.constexpr):
    block = tl.load(x + tl.arange(0, R)[:, None] * C + tl.arange(0, C)[None, :])
    holes = tl.where(block > 1, float("nan"), block)
    tl.store(out + tl.arange(0, R), tl.max(holes, axis=1) + tl.min(holes, axis=1))


@triton.jit
def far_apart(out, step, seed, BLOCK: tl.constexpr):
    """Its products pass 32 bits, or wrap, though its addresses are small."""
    number = tl.program_id(0)
    wrapped = (seed + number) * 77_777
    at = number * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, number.to(tl.int64) * step * step + wrapped.to(tl.int64) // 3, mask=at < step)


@triton.jit
def atomics(x, labels, totals, counts, greatest, tickets, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    piece, label = tl.load(x + at, mask=inside, other=0.0), tl.load(labels + at, mask=inside, other=0)
    tl.atomic_add(totals + label, piece, mask=inside)
    tl.atomic_add(counts + label, 1, mask=inside)
    tl.atomic_max(greatest, tl.max(piece))
    tl.store(tickets + 1 + tl.atomic_add(tickets, 1), 7)


@triton.jit
def locked_sum(x, out, lock, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    piece = tl.load(x + tl.program_id(0) * BLOCK + at)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(out + at, tl.load(out + at) + piece)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def embedding(table, ids, out, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    picked = tl.load(table + tl.load(ids + row)[:, None] * WIDTH + column[None, :])
    tl.store(out + row[:, None] * WIDTH + column[None, :], picked)


@triton.jit
def routed(a, ids, b, out, count, depth, BLOCK: tl.constexpr):
    """A product of gathered rows, as in a mixture of experts."""
    line = tl.arange(0, BLOCK)
    rows, sums = tl.load(ids + line), tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, depth, BLOCK):
        step = first + line
        x = tl.load(a + rows[:, None] * depth + step, mask=(line[:, None] < count) & (step < depth), other=0.0)
        sums += tl.dot(x, tl.load(b + step[:, None] * BLOCK + line, mask=step[:, None] < depth, other=0.0))
    tl.store(out + line[:, None] * BLOCK + line, sums)


@triton.jit
def row_sums(x, out, count, BLOCK: tl.constexpr):
    """Only the first block is carried just to be summed."""
    row, at = tl.arange(0, 4), tl.arange(0, BLOCK)
    private, shared = tl.zeros((4, BLOCK), tl.float32), tl.zeros((4, BLOCK), tl.float32)
    for first in range(0, count, BLOCK):
        piece = tl.load(x + row[:, None] * count + first + at, mask=first + at[None, :] < count, other=0.0)
        private, shared = piece * piece + private, shared + piece
    tl.store(out + row, tl.sum(private, 1))
    tl.store(out + 4 + row, tl.sum(shared, 1) + tl.max(shared, 1))


@triton.jit
def control(x, out, count, BLOCK: tl.constexpr):
    number = tl.program_id(0)
    if number >= count:
        return
    at = number * BLOCK + tl.arange(0, BLOCK)
    piece = tl.load(x + at)
    if number % 2 == 0:  # noqa: SIM108
        piece = piece * tl.load(x + number)
    else:
        piece = -piece
    rest = number + 1
    while rest > 1:
        rest = rest // 2 if rest % 2 == 0 else 3 * rest + 1
        piece += 1
    for outer in range(number, 0, -2):
        for inner in range(outer):
            piece += inner
    tl.store(out + at, piece)


@triton.jit
def integer_work(x, y, out, flags, small, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    a, b = tl.load(x + at) - 500, tl.load(y + at) + 1
    wide = a.to(tl.int64) * 3_000_000_000 + tl.umulhi(a.to(tl.uint32), 2654435761).to(tl.int64)
    tl.store(out + at, wide + (a // b) + (a % b) + (a >> 2) + (b << 3) + (a ^ b) + tl.xor_sum(b, 0))
    tl.store(flags + at, (a > b) | (at % 3 == 0))
    tl.store(small + at, (tl.load(small + at) * 3).to(tl.uint8) // 5)


@triton.jit
def functions(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    a = tl.load(x + at)
    b = tl.abs(a) + 0.5
    total = tl.sin(a) + tl.cos(a) + tl.erf(a) + tl.log(b) + tl.log2(b) + tl.rsqrt(b) + tl.sqrt_rn(b) + tl.floor(a)
    tl.store(out + at, tl.fma(a, b, total) + tl.clamp(a, -0.5, 0.5) + tl.ceil(a) + tl.softmax(a, 0))


@triton.jit
def shuffles(x, labels, out, bins, R: tl.constexpr, C: tl.constexpr):
    at = tl.arange(0, R)[:, None] * C + tl.arange(0, C)[None, :]
    block, label = tl.load(x + at), tl.load(labels + at)
    even, odd = tl.split(tl.reshape(block, (R, C // 2, 2)))
    swapped = tl.reshape(tl.join(odd, even), (R, C))
    turned = tl.reshape(tl.trans(block), (R, C))
    tl.store(out + at, swapped + 2 * turned + 3 * tl.flip(block, 1) + 4 * tl.gather(block, label, 1))
    tl.store(bins + tl.arange(0, C), tl.histogram(tl.reshape(label, (R * C,)), C))


@triton.jit
def block_pointers(x, out, rows, columns, BLOCK: tl.constexpr):
    top = tl.program_id(0) * BLOCK
    source = tl.make_block_ptr(x, (rows, columns), (columns, 1), (top, 0), (BLOCK, BLOCK), (1, 0))
    target = tl.make_block_ptr(out, (columns, rows), (rows, 1), (0, top), (BLOCK, BLOCK), (1, 0))
    for _ in range(tl.cdiv(columns, BLOCK)):
        block = tl.load(source, boundary_check=(0, 1), padding_option="zero")
        tl.store(target, tl.trans(block) + 1, boundary_check=(0, 1))
        source, target = tl.advance(source, (0, BLOCK)), tl.advance(target, (BLOCK, 0))


@triton.jit
def descriptors(source, out, rows, columns, BLOCK: tl.constexpr):
    target = tl.make_tensor_descriptor(out, [rows, columns], [columns, 1], [BLOCK, BLOCK])
    corner = [tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK]
    target.store(corner, source.load(corner) * 2)


@triton.heuristics({"HAS_BIAS": lambda arguments: arguments["bias"] is not None})
@triton.jit
def in_place(x, bias, sizes, is_doubled, HAS_BIAS: tl.constexpr):
    at = tl.arange(0, 64)
    piece = tl.load(x + at * sizes[1], mask=at < sizes[0])
    if HAS_BIAS:
        piece += tl.load(bias)
    if is_doubled:
        piece *= 2
    tl.store(x + at * sizes[1], piece, mask=at < sizes[0])


@triton.jit
def products(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    batch, row, column, step = tl.arange(0, 2)[:, None, None], tl.arange(0, M), tl.arange(0, N), tl.arange(0, K)
    left = tl.load(a + (batch * M + row[None, :, None]) * K + step[None, None, :])
    right = tl.load(b + (batch * K + step[None, :, None]) * N + column[None, None, :])
    at = (batch * M + row[None, :, None]) * N + column[None, None, :]
    tl.store(out + at, tl.dot(left, right, input_precision="ieee"))


def matmul(rows, columns, depth, dtype, tile, is_turned=False):
    a, b = normal(rows, depth, dtype=dtype), normal(depth, columns, dtype=dtype)
    b = b.T.contiguous().T if is_turned else b
    grid = (triton.cdiv(rows, tile[0]) * triton.cdiv(columns, tile[1]),)
    out = zeros(rows, columns, dtype=dtype)
    return tutorial.matmul, grid, [a, b, out, rows, columns, depth, *a.stride(), *b.stride(), *tile]


def gathered_rows(depth):
    a, b = normal(90, depth, dtype=HALF), normal(depth, 64, dtype=HALF)
    return routed, (1,), [a, integers(90, 64), b, zeros(64, 64), 50, depth, 64]


def attention(length, head, dtype, tile, is_causal):
    q, k, v = normal(3, 2, length, head, dtype=dtype)
    arguments = [q, k, v, torch.zeros_like(q), length, head**-0.5, head, *tile, is_causal]
    return tutorial.attention, (triton.cdiv(length, tile[0]), 2), arguments


def layer_norm(columns, dtype, block):
    x, (weight, bias) = normal(3, columns, dtype=dtype), normal(2, columns, dtype=dtype)
    return tutorial.layer_norm, (3,), [x, weight, bias, torch.zeros_like(x), columns, columns, 1e-5, block]


def reductions(rows, columns):
    blocks = [zeros(rows, columns) for _ in range(3)]
    outputs = [zeros(columns), zeros(rows, dtype=torch.int32), *blocks]
    return rows_and_columns, (1,), [normal(rows, columns), *outputs, rows, columns]


HALF, I8, I32, I64 = torch.float16, torch.int8, torch.int32, torch.int64
CASES = {
    "add": lambda: (tutorial.add, (3,), [normal(2500), normal(2501)[1:], zeros(2500), 2500, 1024]),
    "add, i8": lambda: (tutorial.add, (2,), [*integers(99, 2, 100, dtype=I8), zeros(100, dtype=I8), 100, 64]),
    "add, f64": lambda: (tutorial.add, (1,), [*normal(3, 9, dtype=torch.float64), 9, 16]),
    "softmax": lambda: (tutorial.softmax, (5,), [normal(5, 781), zeros(5, 781), 781, 781, 1024]),
    "softmax, f16": lambda: (tutorial.softmax, (2,), [*normal(2, 2, 4096, dtype=HALF), 4096, 4096, 4096]),
    "layer norm": lambda: layer_norm(700, torch.float32, 256),
    "layer norm, f16": lambda: layer_norm(1024, HALF, 1024),
    "dropout": lambda: (tutorial.dropout, (2,), [normal(1500), zeros(1500), 1500, 0.3, 123, 1024]),
    "matmul": lambda: matmul(70, 50, 90, torch.float32, (32, 32, 16)),
    "matmul, tf32": lambda: matmul(64, 64, 96, torch.float32, (64, 64, 32)),
    "matmul, f16": lambda: matmul(128, 128, 320, HALF, (128, 128, 64)),
    "matmul, f16, ragged": lambda: matmul(70, 72, 104, HALF, (64, 64, 32)),
    "matmul, f16, odd": lambda: matmul(65, 33, 41, HALF, (64, 32, 32)),
    "matmul, f16, half pieces": lambda: matmul(70, 76, 132, HALF, (64, 64, 64)),
    "matmul, f16, odd columns": lambda: matmul(130, 131, 144, HALF, (128, 128, 64)),
    "matmul, tf32, odd": lambda: matmul(65, 67, 75, torch.float32, (64, 64, 32)),
    "matmul, f16, turned": lambda: matmul(64, 128, 128, HALF, (64, 128, 64), is_turned=True),
    "matmul, f16, wrapping": lambda: matmul(136, 144, 208, HALF, (128, 128, 64)),
    "gathered rows": lambda: gathered_rows(136),
    "gathered rows, odd": lambda: gathered_rows(99),
    "attention": lambda: attention(50, 16, torch.float32, (32, 16), False),
    "attention, f16": lambda: attention(150, 64, HALF, (64, 64), False),
    "attention, f16, causal": lambda: attention(128, 64, HALF, (128, 64), True),
    "sums after a loop": lambda: (row_sums, (1,), [normal(4, 1300), zeros(8), 1300, 512]),
    "reductions": lambda: reductions(8, 32),
    "reductions, tall": lambda: reductions(64, 4),
    "extremes beside NaNs": lambda: (extremes, (1,), [normal(8, 256), zeros(8), 8, 256]),
    "wide products": lambda: (far_apart, (4,), [zeros(128, dtype=I64), 100_000, 2_000_000, 32]),
    "wrapping products": lambda: (far_apart, (4,), [zeros(128, dtype=I64), 100, 2_000_000, 32]),
    "atomics": lambda: (
        atomics,
        (4,),
        [normal(200), integers(9, 200), zeros(9), zeros(9, dtype=I32), zeros(1), zeros(5, dtype=I32), 200, 64],
    ),
    "lock": lambda: (locked_sum, (5,), [normal(5, 256), zeros(256), zeros(1, dtype=I32), 256]),
    "embedding": lambda: (embedding, (2,), [normal(50, 32), integers(50, 16, dtype=I64), zeros(16, 32), 32, 8]),
    "control": lambda: (control, (8,), [normal(7, 32), zeros(7, 32), 7, 32]),
    "integers": lambda: (
        integer_work,
        (1,),
        [
            *[integers(1000, 128), integers(30, 128), zeros(128, dtype=I64), zeros(128, dtype=torch.bool)],
            *[integers(256, 128, dtype=torch.uint8), 128],
        ],
    ),
    "functions": lambda: (functions, (1,), [normal(256), zeros(256), 256]),
    "shuffles": lambda: (
        shuffles,
        (1,),
        [normal(8, 32), integers(32, 8, 32), zeros(8, 32), zeros(32, dtype=I32), 8, 32],
    ),
    "descriptors": lambda: (descriptors, (3, 2), [(normal(40, 24), [16, 16]), zeros(40, 24), 40, 24, 16]),
    "in place": lambda: (in_place, (1,), [normal(100), None, (50, 2), True]),
    "in place, with a bias": lambda: (in_place, (1,), [normal(100), normal(1), (33, 3), False]),
    "batched product": lambda: (products, (1,), [normal(2, 16, 32), normal(2, 32, 16), zeros(2, 16, 16), 16, 16, 32]),
    "product of bytes": lambda: (
        products,
        (1,),
        [
            integers(200, 2, 32, 32, dtype=I8),
            integers(99, 2, 32, 32, dtype=I8),
            zeros(2, 32, 32, dtype=I32),
            32,
            32,
            32,
        ],
    ),
}
if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 8):
    CASES["block pointers"] = lambda: (block_pointers, (2,), [normal(20, 37), zeros(37, 20), 20, 37, 16])


def run(name, wrap, device="cpu"):
    """Every tensor of a case after its launch. A tensor beside a block's shape is passed as a descriptor."""
    kernel, grid, arguments = CASES[name]()
    tensors = []

    def place(value):
        if isinstance(value, tuple) and torch.is_tensor(value[0]):
            return TensorDescriptor.from_tensor(place(value[0]), value[1])
        if torch.is_tensor(value):
            tensors.append(value := value.to(device))
        return value

    wrap(kernel)[grid](*map(place, arguments))
    return [tensor.cpu() for tensor in tensors]


if __name__ == "__main__":
    torch.save({name: run(name, lambda kernel: kernel) for name in CASES}, sys.argv[1])
