"""Transfers of GPU memory between two processes, from Python, beside one plain copy of the same bytes by PyTorch.

Each moves 4096 scattered blocks. Its time is the caller's, and includes making the request from block numbers.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from harness import figure, print_head, print_row, record, seconds_a_call
from seamweld import transfer

BYTES, BLOCKS = 1 << 30, 4096
SIZES = {"4 KiB": 4 << 10, "16 KiB": 16 << 10, "128 KiB": 128 << 10}
MEMORIES: dict[str, Callable[[], Any]] = {
    "engine's GPU": lambda: transfer.zeros(BYTES, torch.uint8, "cuda"),
    "PyTorch's GPU": lambda: torch.zeros(BYTES, dtype=torch.uint8, device="cuda"),
    "engine's host": lambda: transfer.zeros(BYTES, torch.uint8),
    "pinned host": lambda: torch.zeros(BYTES, dtype=torch.uint8, pin_memory=True),
    "pageable host": lambda: torch.zeros(BYTES, dtype=torch.uint8),
}
# Our memory, what we do, the peer's memory, and the transport if it is not the best.
CASES: list[tuple[str, str, str, Any]] = [
    ("engine's GPU", "read", "engine's GPU", None),
    ("PyTorch's GPU", "read", "PyTorch's GPU", None),
    ("PyTorch's GPU", "write", "PyTorch's GPU", None),
    *(
        (ours, action, "PyTorch's GPU", None)
        for ours in ["engine's host", "pinned host"]
        for action in ["read", "write"]
    ),
    *(("PyTorch's GPU", action, "engine's host", None) for action in ["read", "write"]),
    ("pageable host", "read", "PyTorch's GPU", None),
    ("PyTorch's GPU", "read", "pageable host", None),
    ("PyTorch's GPU", "read", "PyTorch's GPU", "tcp"),
    ("PyTorch's GPU", "read", "PyTorch's GPU", "tls"),
]


def numbered() -> Any:
    return torch.arange(BYTES // 4, dtype=torch.int32, device="cuda").view(torch.uint8)


def target(pipe: Connection) -> None:
    with transfer.Engine() as engine:
        for name in {case[2] for case in CASES}:
            engine.register(MEMORIES[name]().copy_(numbered()), name)
        pipe.send(engine.ticket)
        pipe.recv()


def median_seconds(call: Callable[[], Any], seconds: float) -> float:
    samples: list[float] = []
    end = time.monotonic() + seconds
    while len(samples) < 3 or time.monotonic() < end:
        samples.append(seconds_a_call(call))
    return statistics.median(samples)


class Initiator:
    def __init__(self, ticket: bytes, seconds: float) -> None:
        self.engine, self.ticket, self.seconds, self.source = transfer.Engine(), ticket, seconds, numbered()
        self.tensors = {name: make() for name, make in MEMORIES.items()}
        self.regions = {name: self.engine.register(tensor) for name, tensor in self.tensors.items()}

    def measure(self, case: tuple[str, str, str, Any], size: int) -> tuple[str, float, float]:
        """The transport, and the seconds of a transfer: with its request, and with one that was made before."""
        ours, action, theirs, transport = case
        peer, random = self.engine.connect(self.ticket, transport=transport), np.random.default_rng(size)
        here, there = (random.choice(BYTES // size, BLOCKS, replace=False) for _ in range(2))
        local, remote = self.regions[ours].blocks(size), peer.region(theirs).blocks(size)
        batch, move = transfer.Batch().add_blocks(local, here, remote, there), getattr(peer, action)
        rows = self.tensors[ours].view(-1, size)
        # A write sends back what was read, so the bytes are checked after each.
        for step in [None, move]:
            if step:
                step(batch)
            rows[here] = 0
            path = peer.read(batch)
            if not torch.equal(rows[here].cuda(), self.source.view(-1, size)[there]):
                raise SystemExit(f"{case} moved wrong bytes in blocks of {size}")
        whole = median_seconds(lambda: move(transfer.Batch().add_blocks(local, here, remote, there)), self.seconds)
        return path, whole, median_seconds(lambda: move(batch), self.seconds)

    def limit(self, into: str, source: str) -> float:
        """GB/s of a contiguous copy, between the GPU and pinned memory where either side is on the host."""
        first = self.tensors["engine's GPU" if "GPU" in into else "pinned host"][: BYTES // 2]
        second = self.source if "GPU" in source else self.tensors["pinned host"]

        def copy() -> None:
            first.copy_(second[: BYTES // 2], non_blocking=True)
            torch.cuda.synchronize()

        return BYTES / 2e9 / median_seconds(copy, self.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each figure")
    context = multiprocessing.get_context("spawn")
    seconds, (near, far) = parser.parse_args().seconds, context.Pipe()
    context.Process(target=target, args=(far,), daemon=True).start()
    far.close()
    torch.cuda.init()
    initiator = Initiator(near.recv(), seconds)
    title = f"{torch.cuda.get_device_name()}: GB/s, and in brackets with a request that was made before"
    print_head(title, "ours", "does", "the peer's", "by", *SIZES, "a plain copy")
    for case in CASES:
        cells, (ours, action, theirs, _) = [], case
        limit = initiator.limit(ours, theirs) if action == "read" else initiator.limit(theirs, ours)
        for title, size in SIZES.items():
            path, whole, prepared = initiator.measure(case, size)
            cells.append(f"{figure(size * BLOCKS / whole / 1e9)} ({figure(size * BLOCKS / prepared / 1e9)})")
            label = f"GPU transfers, beside a plain copy: {ours} {action}s {theirs} by {path}, {title}"
            record(label, size * BLOCKS / whole / 1e9 / limit)
        print_row(ours, action, theirs, path, *cells, figure(limit))
    near.send(None)


if __name__ == "__main__":
    main()
