"""Kernels in the style of Triton's tutorials, for the benchmark and the tests."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    tl.store(out + at, tl.load(x + at, mask=inside) + tl.load(y + at, mask=inside), mask=inside)


@triton.jit
def softmax(x, out, stride, columns, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    start, inside = tl.program_id(0) * stride, at < columns
    row = tl.load(x + start + at, mask=inside, other=-float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + start + at, powers / tl.sum(powers, axis=0), mask=inside)


@triton.jit
def layer_norm(x, weight, bias, out, stride, columns, epsilon, BLOCK: tl.constexpr):
    x += tl.program_id(0) * stride
    out += tl.program_id(0) * stride
    sums = tl.zeros([BLOCK], tl.float32)
    for first in range(0, columns, BLOCK):
        at = first + tl.arange(0, BLOCK)
        sums += tl.load(x + at, mask=at < columns, other=0.0).to(tl.float32)
    mean = tl.sum(sums, axis=0) / columns
    squares = tl.zeros([BLOCK], tl.float32)
    for first in range(0, columns, BLOCK):
        at = first + tl.arange(0, BLOCK)
        piece = tl.load(x + at, mask=at < columns, other=0.0).to(tl.float32)
        centred = tl.where(at < columns, piece - mean, 0.0)
        squares += centred * centred
    scale = 1 / tl.sqrt(tl.sum(squares, axis=0) / columns + epsilon)
    for first in range(0, columns, BLOCK):
        at = first + tl.arange(0, BLOCK)
        inside = at < columns
        normal = (tl.load(x + at, mask=inside, other=0.0).to(tl.float32) - mean) * scale
        tl.store(out + at, normal * tl.load(weight + at, mask=inside) + tl.load(bias + at, mask=inside), mask=inside)


@triton.jit
def dropout(x, out, count, rate, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    is_kept = tl.rand(seed, at) > rate
    tl.store(out + at, tl.where(is_kept, tl.load(x + at, mask=inside) / (1 - rate), 0.0), mask=inside)


@triton.jit
def matmul(
    a, b, out, rows, columns, depth, a_row, a_step, b_step, b_column,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, STEP: tl.constexpr, GROUP: tl.constexpr = 8,
):  # fmt: skip
    """Instances go down groups of rows, so that neighbours share their operands."""
    number, down, across = tl.program_id(0), tl.cdiv(rows, HEIGHT), tl.cdiv(columns, WIDTH)
    top = number // (GROUP * across) * GROUP
    height = min(down - top, GROUP)
    within = number % (GROUP * across)
    row = (top + within % height) * HEIGHT + tl.arange(0, HEIGHT)
    column = within // height * WIDTH + tl.arange(0, WIDTH)
    step = tl.arange(0, STEP)
    left = a + ((row % rows)[:, None] * a_row + step[None, :] * a_step)
    right = b + (step[:, None] * b_step + (column % columns)[None, :] * b_column)
    sums = tl.zeros((HEIGHT, WIDTH), tl.float32)
    for trip in range(0, tl.cdiv(depth, STEP)):
        rest = depth - trip * STEP
        x = tl.load(left, mask=step[None, :] < rest, other=0.0)
        y = tl.load(right, mask=step[:, None] < rest, other=0.0)
        sums = tl.dot(x, y, sums)
        left += STEP * a_step
        right += STEP * b_step
    inside = (row[:, None] < rows) & (column[None, :] < columns)
    tl.store(out + row[:, None] * columns + column[None, :], sums.to(out.dtype.element_ty), mask=inside)


@triton.jit
def attention(
    q, k, v, out, length, scale, HEAD: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr, CAUSAL: tl.constexpr
):
    """Flash attention over [heads, length, HEAD]."""
    start = tl.program_id(1).to(tl.int64) * length * HEAD
    row, channel = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES), tl.arange(0, HEAD)
    own = start + row[:, None] * HEAD + channel[None, :]
    queries = tl.load(q + own, mask=row[:, None] < length, other=0.0)
    greatest = tl.full([QUERIES], -float("inf"), tl.float32)
    total, sums = tl.zeros([QUERIES], tl.float32), tl.zeros([QUERIES, HEAD], tl.float32)
    end = min(length, (tl.program_id(0) + 1) * QUERIES) if CAUSAL else length
    for first in range(0, end, KEYS):
        key = first + tl.arange(0, KEYS)
        theirs = start + key[:, None] * HEAD + channel[None, :]
        keys = tl.load(k + theirs, mask=key[:, None] < length, other=0.0)
        scores = tl.dot(queries, tl.trans(keys)) * (scale * 1.44269504)
        is_seen = key[None, :] <= row[:, None] if CAUSAL else key[None, :] < length
        scores = tl.where(is_seen, scores, -float("inf"))
        raised = tl.maximum(greatest, tl.max(scores, axis=1))
        weights, decay = tl.exp2(scores - raised[:, None]), tl.exp2(greatest - raised)
        values = tl.load(v + theirs, mask=key[:, None] < length, other=0.0)
        total = total * decay + tl.sum(weights, axis=1)
        sums = tl.dot(weights.to(values.dtype), values, sums * decay[:, None])
        greatest = raised
    tl.store(out + own, (sums / total[:, None]).to(out.dtype.element_ty), mask=row[:, None] < length)
