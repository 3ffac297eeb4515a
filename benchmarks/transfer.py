"""Reads between two processes, from Python, beside NIXL, Mooncake and a bare socket.

The run moves itself into a network namespace that has only loopback, since Mooncake listens on every interface.
Each contender has its own pair of processes. A scattered read's time includes making its request from block numbers.
UCX's shared memory stands in for the card of `rdma`, so that row shows only what our side of it costs.
"""

import argparse
import ctypes.util
import importlib.util
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from harness import figure, print_head, print_row, record, record_absent, seconds_a_call
from numpy.typing import NDArray

BYTES = 512 << 20
# The size and number of the blocks in a read.
CASES = {
    "8 B, µs": (8, 1),
    "4 KiB": (4 << 10, 4096),
    "16 KiB": (16 << 10, 4096),
    "128 KiB": (128 << 10, 4096),
    "one 64 MiB": (64 << 20, 1),
}
SECONDS_A_CASE = 0.25

Array = NDArray[Any]
Read = Callable[[], Any]


class Contender:
    """One library's end of a pair. `card` is what the other end needs in order to reach this one."""

    array: Array
    card: Any

    def serve(self, pipe: Connection) -> None:
        pipe.recv()

    def connect(self, card: Any) -> None:
        self.target = card

    def prepare(self, size: int, ours: Array, theirs: Array) -> Read:
        """A call that reads blocks. The request for a single block is made once, where the library allows that."""
        raise NotImplementedError


class Seamweld(Contender):
    def __init__(self, path: Any, name: str) -> None:
        from seamweld import transfer

        self.array = transfer.zeros(BYTES) if path == "mapped" else np.zeros(BYTES, np.uint8)
        settings: dict[str, Any] = {"encrypt": False, "ucx": {"TLS": "sysv"}} if path == "rdma" else {}
        self.path, self.engine = path, transfer.Engine(name, **settings)
        self.local, self.card = self.engine.register(self.array, "data"), self.engine.ticket

    def prepare(self, size: int, ours: Array, theirs: Array) -> Read:
        from seamweld.transfer import Batch

        peer = self.engine.connect(self.target, transport=self.path)
        local, remote = self.local.blocks(size), peer.region("data").blocks(size)
        if len(ours) == 1:
            batch = Batch().add_blocks(local, ours, remote, theirs)
            return lambda: peer.read(batch)
        return lambda: peer.read(Batch().add_blocks(local, ours, remote, theirs))


class Nixl(Contender):
    """NIXL itself, or with the path "seamweld" the same script on `seamweld.nixl`."""

    def __init__(self, path: str, name: str) -> None:
        if path == "tcp":
            os.environ.update(UCX_TLS="tcp", UCX_TCP_TX_SEG_SIZE="256k", UCX_TCP_RX_SEG_SIZE="256k")
        if path == "no-attach":
            os.environ["UCX_TLS"] = "^cma"
        os.environ["NIXL_LOG_LEVEL"] = "ERROR"
        api = __import__("seamweld.nixl" if path == "seamweld" else "nixl._api", fromlist=["nixl_agent"])
        # Its progress thread competes for a core, so only the target, which needs it, has one.
        config = api.nixl_agent_config(enable_prog_thread=name == "target")
        self.array, self.agent = np.zeros(BYTES, np.uint8), api.nixl_agent(name, config)
        self.agent.register_memory([(self.array.ctypes.data, BYTES, 0, "")], "DRAM")
        self.card = self.agent.get_agent_metadata(), self.array.ctypes.data

    def connect(self, card: Any) -> None:
        self.target = self.agent.add_remote_agent(card[0]), card[1]

    def prepare(self, size: int, ours: Array, theirs: Array) -> Read:
        agent, count = self.agent, min(BYTES // size, 1 << 17)
        local, remote = (
            agent.prep_xfer_dlist(name, np.array([[address, size, 0, size, count]], np.uint64), mem_type="DRAM")
            for name, address in [("NIXL_INIT_AGENT", self.array.ctypes.data), self.target]
        )

        def finish(handle: Any) -> None:
            state = agent.transfer(handle)
            while state == "PROC":
                state = agent.check_xfer_state(handle)

        def read() -> None:
            handle = agent.make_prepped_xfer("READ", local, ours, remote, theirs)
            finish(handle)
            agent.release_xfer_handle(handle)

        if len(ours) == 1:
            handle = agent.make_prepped_xfer("READ", local, ours, remote, theirs)
            return lambda: finish(handle)
        return read


class Mooncake(Contender):
    def __init__(self, path: str, name: str) -> None:
        os.environ.update(MC_LOG_LEVEL="ERROR", GLOG_minloglevel="2", MC_TCP_ENABLE_CONNECTION_POOL="1")
        self.engine = __import__("mooncake.engine", fromlist=["TransferEngine"]).TransferEngine()
        self.array = np.zeros(BYTES, np.uint8)
        self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", path, "")
        self.engine.register_memory(self.array.ctypes.data, BYTES)
        self.card = f"127.0.0.1:{self.engine.get_rpc_port()}", self.array.ctypes.data

    def prepare(self, size: int, ours: Array, theirs: Array) -> Read:
        name, base = self.target
        local, remote = (self.array.ctypes.data + ours * size).tolist(), (base + theirs * size).tolist()
        # It refuses a batch that overflows its queue.
        parts = [(local[at : at + 512], remote[at : at + 512]) for at in range(0, len(local), 512)]
        return lambda: [self.engine.batch_transfer_sync_read(name, *part, [size] * len(part[0])) for part in parts]


class BareSocket(Contender):
    """The limit of one TCP stream: the same bytes, from and to one contiguous range."""

    def __init__(self, path: str, name: str) -> None:
        self.array, self.listener = np.zeros(BYTES, np.uint8), socket.create_server(("127.0.0.1", 0))
        self.card = self.listener.getsockname()

    def serve(self, pipe: Connection) -> None:
        stream = self.listener.accept()[0]
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while request := stream.recv(8):
            stream.sendall(self.array.data[: int.from_bytes(request, "little")])

    def connect(self, card: Any) -> None:
        self.stream = socket.create_connection(card)

    def prepare(self, size: int, ours: Array, theirs: Array) -> Read:
        ours[:] = theirs[:] = np.arange(len(ours))
        total = size * len(ours)
        request, view = total.to_bytes(8, "little"), self.array.data
        return lambda: (self.stream.send(request), self.stream.recv_into(view, total, socket.MSG_WAITALL))


CONTENDERS: dict[str, tuple[Callable[[str, str], Contender], str]] = {
    "mapped": (Seamweld, "mapped"),
    "attach": (Seamweld, "attach"),
    "local": (Seamweld, "local"),
    "rdma": (Seamweld, "rdma"),
    "seamweld.nixl": (Nixl, "seamweld"),
    "nixl": (Nixl, "any"),
    "nixl-no-attach": (Nixl, "no-attach"),
    "tcp": (Seamweld, "tcp"),
    "tls": (Seamweld, "tls"),
    "nixl-tcp": (Nixl, "tcp"),
    "mooncake-tcp": (Mooncake, "tcp"),
    "bare-tcp": (BareSocket, "tcp"),
}
# Whom each of ours is compared with. `local` is taken only where cross-memory attach is forbidden, to NIXL too.
RIVALS = {
    **dict.fromkeys(["mapped", "attach", "seamweld.nixl"], ("nixl", "mooncake-tcp")),
    **dict.fromkeys(["local", "rdma"], ("nixl-no-attach", "nixl-tcp", "mooncake-tcp")),
    **dict.fromkeys(["tcp", "tls"], ("nixl-tcp", "mooncake-tcp")),
}


def target(name: str, pipe: Connection) -> None:
    make, path = CONTENDERS[name]
    contender = make(path, "target")
    contender.array.view(np.uint32)[:] = np.arange(1, BYTES // 4 + 1, dtype=np.uint32)
    pipe.send(contender.card)
    contender.serve(pipe)


def initiator(name: str, card: Any, pipe: Connection) -> None:
    """Sends the median seconds of each case, having checked every byte of it."""
    make, path = CONTENDERS[name]
    contender, random, medians = make(path, "initiator"), np.random.default_rng(0), []
    contender.connect(card)
    for size, count in CASES.values():
        ours, theirs = (random.choice(min(BYTES // size, 1 << 17), count, replace=False) for _ in range(2))
        read, words = contender.prepare(size, ours, theirs), contender.array.view(np.uint32).reshape(-1, size // 4)
        words[ours] = 0
        read()
        expected = np.arange(1, size // 4 + 1, dtype=np.uint32)
        for here, there in zip(ours.tolist(), theirs.tolist(), strict=True):
            if not np.array_equal(words[here], expected + there * (size // 4)):
                raise SystemExit(f"{name} read wrong bytes in blocks of {size}")
        repeats, end = max(1, int(2e-3 / seconds_a_call(read))), time.monotonic() + SECONDS_A_CASE
        samples: list[float] = []
        while len(samples) < 3 or time.monotonic() < end:
            samples.append(seconds_a_call(read, repeats))
        medians.append(statistics.median(samples))
    pipe.send(medians)


def measure(name: str) -> list[float]:
    context, started = multiprocessing.get_context("spawn"), []

    def first_word(role: Callable[..., None], *arguments: Any) -> Any:
        near, far = context.Pipe()
        process = context.Process(target=role, args=(name, *arguments, far))
        process.start()
        started.append((process, near))
        far.close()
        return near.recv()

    try:
        return list(first_word(initiator, first_word(target)))
    finally:
        for process, _ in reversed(started):
            process.kill()
            process.join()


def isolate() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"] or "--isolated" not in sys.argv:
        if "--isolated" in sys.argv:
            raise SystemExit("the network namespace has interfaces other than loopback")
        os.execvp("unshare", ["unshare", "--net", "--map-root-user", sys.executable, *sys.argv, "--isolated"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    isolate()
    names = options.only
    for package in ("nixl", "mooncake"):
        if not importlib.util.find_spec(package):
            record_absent(f"{package}, for transfer.py")
            names = [name for name in names if not name.startswith(package)]
    if not ctypes.util.find_library("ucp"):
        record_absent("UCX, for transfer.py")
        names = [name for name in names if name != "rdma"]
    rounds = [[measure(name) for name in names] for _ in range(options.rounds)]
    seconds = dict(zip(names, np.median(rounds, axis=0), strict=True))
    print_head("Reads: GB/s, and in brackets the speed-up over the better peer", "path", *CASES)
    for name, times in seconds.items():
        rivals = [seconds[rival] for rival in RIVALS.get(name, ()) if rival in seconds]
        cells = []
        for case, (title, (size, count)) in enumerate(CASES.items()):
            value = times[case] * 1e6 if size == 8 else size * count / times[case] / 1e9
            cells.append(figure(value))
            if rivals:
                ratio = min(rival[case] for rival in rivals) / times[case]
                cells[-1] += f" ({ratio:.1f}x)"
                record(f"Transfers: {name}, {title}", ratio)
        print_row(name, *cells)


if __name__ == "__main__":
    main()
