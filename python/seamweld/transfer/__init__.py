"""One-sided reads and writes between processes, and KV caches on top of them.

engine = Engine()
peer = engine.connect(ticket)  # another process's `engine.ticket`
peer.read(Batch().add(engine.register(array), peer.region("weights")))
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from seamweld.transfer._engine import (
    Batch,
    Blocks,
    Cache,
    Engine,
    Offer,
    Peer,
    Region,
    RemoteCache,
    SharedMemory,
    Transfer,
)
from seamweld.transfer._types import (
    CancelledError,
    DeniedError,
    ExhaustedError,
    InvalidError,
    NotFoundError,
    OutOfRangeError,
    PeerLostError,
    Slice,
    Span,
    StaleError,
    TimeoutError,
    TransferError,
    UnsupportedError,
)

__all__ = [
    "Batch",
    "Blocks",
    "Cache",
    "CancelledError",
    "DeniedError",
    "Engine",
    "ExhaustedError",
    "InvalidError",
    "NotFoundError",
    "Offer",
    "OutOfRangeError",
    "Peer",
    "PeerLostError",
    "Region",
    "RemoteCache",
    "Slice",
    "Span",
    "StaleError",
    "TimeoutError",
    "Transfer",
    "TransferError",
    "UnsupportedError",
    "zeros",
]


def zeros(shape: int | Sequence[int], dtype: DTypeLike = np.uint8) -> NDArray[Any]:
    """An array that peers on this host can map, which is the fastest way to reach it or any view of it."""
    lengths = [int(length) for length in np.atleast_1d(shape)]
    if min(lengths, default=0) < 0:
        raise InvalidError(f"the shape {shape} has a negative length")
    memory = SharedMemory(math.prod(lengths) * np.dtype(dtype).itemsize)
    return np.asarray(memory).view(dtype).reshape(lengths)
