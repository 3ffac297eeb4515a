"""The calls of NIXL that vLLM and SGLang make, on Seamweld's engine.

An agent listens on loopback unless `SEAMWELD_LISTEN` gives a `host:port`, and uses RDMA only if `SEAMWELD_ENCRYPT`
is 0. Its metadata is a ticket, and so a secret.
"""

from __future__ import annotations

import enum
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seamweld import transfer
from seamweld.transfer import Batch, Blocks, InvalidError, NotFoundError, Peer, Region, Span, UnsupportedError
from seamweld.transfer._types import span

nixlRemoteDisconnectError = transfer.PeerLostError
nixlNotFoundError = NotFoundError
nixlInvalidParamError = InvalidError

_LOCAL = ("NIXL_INIT_AGENT", "")
_HOST, _GPU = ("DRAM", "cpu"), ("VRAM", "cuda")
# Scripts ask for NIXL's default back end by this name. The engine chooses the transport.
_BACKEND = "UCX"
# In seconds: the gap between checks that shows a busy loop, and the most that one such check waits.
_HASTE, _NAP = 10e-6, 500e-6


class nixl_thread_sync_t(enum.Enum):
    """Accepted and ignored: an agent is always safe to share among threads."""

    NIXL_THREAD_SYNC_NONE = 0
    NIXL_THREAD_SYNC_STRICT = 1
    NIXL_THREAD_SYNC_RW = 2
    NIXL_THREAD_SYNC_DEFAULT = 0


@dataclass
class nixl_agent_config:
    """NIXL's settings. None changes what the engine does."""

    enable_prog_thread: bool = True
    enable_listen_thread: bool = False
    listen_port: int = 0
    capture_telemetry: bool = False
    num_threads: int = 0
    backends: Sequence[str] = (_BACKEND,)
    sync_mode: nixl_thread_sync_t | None = None


@dataclass(eq=False)
class Descriptors:
    """Rows of address, length, stride and count, with the objects that own the memory where those are known."""

    runs: NDArray[np.int64]
    spans: Sequence[Span] = ()
    on_gpu: bool = False

    def descCount(self) -> int:
        return int(self.runs[:, 3].sum())


@dataclass
class nixlXferTelemetry:
    """Times are in microseconds."""

    startTime: int
    postDuration: int
    xferDuration: int
    totalBytes: int
    descCount: int


@dataclass(eq=False)
class nixl_prepped_dlist_handle:
    blocks: Blocks
    peer: Peer | None

    def release(self) -> None:
        """A list holds nothing but its own memory, which goes with this object."""


@dataclass(eq=False)
class nixl_xfer_handle:
    post: Callable[..., transfer.Transfer]
    batch: Batch
    notification: bytes
    posted: transfer.Transfer | None = None
    began_at: float = 0
    posted_at: float = 0
    checked_at: float = 0
    hasty_checks: int = 0

    def release(self) -> None:
        """Cancels the transfer if it is under way, and returns once nothing touches its memory."""
        if self.posted is not None:
            self.posted.cancel()


@dataclass
class _Remote:
    peer: Peer
    regions: list[Region]


class nixl_agent:
    """One end of transfers. Every call that takes `backends` ignores it."""

    def __init__(self, agent_name: str, nixl_conf: nixl_agent_config | None = None, instantiate_all: bool = False):
        for backend in (nixl_conf or nixl_agent_config()).backends:
            self.create_backend(backend)
        self.name = agent_name
        listen, advertise = os.environ.get("SEAMWELD_LISTEN"), os.environ.get("SEAMWELD_ADVERTISE")
        encrypt = {"0": False, "1": True}.get(setting := os.environ.get("SEAMWELD_ENCRYPT", ""))
        if setting and encrypt is None:
            raise InvalidError(f"SEAMWELD_ENCRYPT is 0 or 1, not '{setting}'")
        self._engine = transfer.Engine(agent_name, listen=listen, advertise=advertise, encrypt=encrypt)
        self._regions: list[Region] = []
        self._remotes: dict[str, _Remote] = {}
        # Notifications that are still queued at exit get their chance to leave.
        weakref.finalize(self, self._engine.close)

    def get_plugin_list(self) -> list[str]:
        return [_BACKEND]

    def create_backend(self, backend: str, initParams: Mapping[str, str] | None = None) -> None:
        if backend != _BACKEND:
            raise UnsupportedError(f"there is no back end '{backend}'; use '{_BACKEND}'")

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> Descriptors:
        """Takes tensors, or rows that start with address, length and device and may go on to stride and count."""
        if isinstance(descs, Descriptors):
            return descs
        if mem_type not in (None, *_HOST, *_GPU):
            raise UnsupportedError(f"only DRAM and VRAM can be transferred, not {mem_type}")
        descs = [descs] if hasattr(descs, "data_ptr") else descs
        if len(descs) and hasattr(descs[0], "data_ptr"):
            spans = [span(tensor) for tensor in descs]
            return Descriptors(np.array([(it.address, it.nbytes, it.nbytes, 1) for it in spans], np.int64), spans)
        if mem_type is None:
            raise InvalidError("addresses need a mem_type")
        if not isinstance(descs, np.ndarray):
            # A row of four ends with a registration's label.
            rows = [row[:3] if len(row) == 4 else row for row in descs]
            descs = np.array(rows or np.empty((0, 3)), np.int64)
        if descs.ndim != 2 or descs.shape[1] not in (3, 5) or descs.dtype.kind not in "iu":
            raise InvalidError(f"descriptors are 3 or 5 columns of integers, not {descs.shape} of {descs.dtype}")
        runs = np.ones((len(descs), 4), np.int64)
        runs[:, :2] = descs[:, :2]
        if descs.shape[1] == 5:
            runs[:, 2:] = descs[:, 3:]
        return Descriptors(runs, on_gpu=mem_type in _GPU)

    get_reg_descs = get_xfer_descs

    def register_memory(self, reg_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()) -> Descriptors:
        descs = self.get_reg_descs(reg_list, mem_type)
        spans = descs.spans or [Span(run[0], run[1], on_gpu=descs.on_gpu) for run in descs.runs.tolist()]
        self._regions.extend([self._engine.register(memory) for memory in spans])
        return descs

    def deregister_memory(self, dereg_list: Descriptors, backends: Sequence[str] = ()) -> None:
        for address, nbytes in dereg_list.runs[:, :2].tolist():
            region = next((it for it in self._regions if (it.address, it.nbytes) == (address, nbytes)), None)
            if region is None:
                raise NotFoundError(f"{nbytes} bytes at {address:#x} are not registered")
            self._regions.remove(region)
            self._engine.deregister(region)

    def get_agent_metadata(self) -> bytes:
        return self._engine.ticket

    def add_remote_agent(self, metadata: bytes) -> str:
        """Connects, learns the agent's regions, and returns its name."""
        peer = self._engine.connect(metadata)
        known = self._remotes.get(peer.name)
        if known is not None and known.peer.incarnation == peer.incarnation:
            peer = known.peer
        self._remotes[peer.name] = _Remote(peer, peer.regions())
        return peer.name

    def check_remote_metadata(self, agent: str, descs: Descriptors | None = None) -> bool:
        try:
            self._remote(agent) if descs is None else self.prep_xfer_dlist(agent, descs)
        except (NotFoundError, transfer.OutOfRangeError):
            return False
        return True

    def make_connection(self, remote_agent: str, backends: Sequence[str] = ()) -> None:
        self._remote(remote_agent).peer.ping()

    def remove_remote_agent(self, agent: str) -> None:
        self._remote(agent).peer.disconnect()
        del self._remotes[_text(agent)]

    def prep_xfer_dlist(
        self, agent_name: str, xfer_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()
    ) -> nixl_prepped_dlist_handle:
        runs = self.get_xfer_descs(xfer_list, mem_type).runs
        remote = None if agent_name in _LOCAL else self._remote(agent_name)
        regions = remote.regions if remote else self._regions
        if not regions:
            raise NotFoundError(f"agent '{remote.peer.name if remote else self.name}' has registered no memory")
        return nixl_prepped_dlist_handle(Blocks(regions, runs), remote.peer if remote else None)

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: Sequence[int] | NDArray[Any] | None,
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: Sequence[int] | NDArray[Any] | None,
        notif_msg: bytes = b"",
        backends: Sequence[str] = (),
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        if operation not in ("READ", "WRITE"):
            raise InvalidError(f"the operation is READ or WRITE, not {operation!r}")
        if remote_xfer_side.peer is None:
            raise InvalidError("the remote list was prepared for the local agent")
        batch = Batch().add_blocks(local_xfer_side.blocks, local_indices, remote_xfer_side.blocks, remote_indices)
        post = remote_xfer_side.peer.post_read if operation == "READ" else remote_xfer_side.peer.post_write
        return nixl_xfer_handle(post, batch, _bytes(notif_msg))

    def initialize_xfer(
        self,
        operation: str,
        local_descs: Descriptors,
        remote_descs: Descriptors,
        remote_agent: str,
        notif_msg: bytes = b"",
        backends: Sequence[str] = (),
    ) -> nixl_xfer_handle:
        local, remote = self.prep_xfer_dlist(_LOCAL[0], local_descs), self.prep_xfer_dlist(remote_agent, remote_descs)
        return self.make_prepped_xfer(operation, local, None, remote, None, notif_msg)

    def transfer(self, handle: nixl_xfer_handle, notif_msg: bytes = b"") -> str:
        if handle.posted is not None and handle.posted.duration is None:
            raise InvalidError("the transfer is still in progress")
        message = notif_msg or handle.notification
        handle.began_at = time.monotonic()
        posted = handle.post(handle.batch, notify=_bytes(message)) if message else handle.post(handle.batch)
        handle.posted, handle.posted_at, handle.hasty_checks = posted, time.monotonic(), 0
        return "DONE" if posted.poll() else "PROC"

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        """Gives "DONE" or "PROC". A transfer that has failed raises its error."""
        if handle.posted is None:
            raise InvalidError("the transfer has not been posted")
        # A caller that does nothing but ask would take a core from the transfer, so it is made to sleep instead.
        handle.hasty_checks = handle.hasty_checks + 1 if time.monotonic() - handle.checked_at < _HASTE else 0
        done = handle.posted.poll(_NAP if handle.hasty_checks > 8 else None)
        handle.checked_at = time.monotonic()
        return "DONE" if done else "PROC"

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> nixlXferTelemetry:
        if handle.posted is None or handle.posted.duration is None:
            raise InvalidError("the transfer has not finished")
        start, posted = handle.began_at, handle.posted_at
        times = [round(seconds * 1e6) for seconds in (start, posted - start, handle.posted.duration)]
        return nixlXferTelemetry(times[0], times[1], times[2], handle.batch.nbytes, len(handle.batch))

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        handle.release()

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        handle.release()

    def send_notif(self, remote_agent_name: str, notif_msg: bytes, backend: str | None = None) -> None:
        """Queues a message behind the transfers posted to that agent, without waiting for it to arrive."""
        self._remote(remote_agent_name).peer.post_write(Batch(), notify=_bytes(notif_msg)).poll()

    def get_new_notifs(self, backends: Sequence[str] = ()) -> dict[str, list[bytes]]:
        by_sender: dict[str, list[bytes]] = {}
        for sender, message in self._engine.notifications():
            by_sender.setdefault(sender, []).append(message)
        return by_sender

    def _remote(self, name: str) -> _Remote:
        remote = self._remotes.get(_text(name))
        if remote is None:
            raise NotFoundError(f"agent {name!r} has not been added")
        return remote


def _bytes(value: bytes | str) -> bytes:
    return value.encode() if isinstance(value, str) else value


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value
