"""One-sided reads and writes between processes, and KV caches on top of them.

engine = Engine()
peer = engine.connect(ticket)  # another process's `engine.ticket`
peer.read(Batch().add(engine.register(array), peer.region("weights")))
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from seamweld.transfer._engine import (
    Batch,
    Blocks,
    Cache,
    Engine,
    Group,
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
    DeviceError,
    ExhaustedError,
    GpuArray,
    HostArray,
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
    "DeviceError",
    "Engine",
    "ExhaustedError",
    "GpuArray",
    "Group",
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


def zeros(shape: int | Sequence[int], dtype: Any = np.uint8, device: Any = "cpu") -> Any:
    """An array that peers on this host can map, which is the fastest way to reach it or any view of it.

    It is a tensor if `dtype` is PyTorch's. Otherwise it is NumPy's on "cpu", and a `GpuArray` on "cuda" or "cuda:N".
    """
    lengths = tuple(int(length) for length in np.atleast_1d(shape))
    if min(lengths, default=0) < 0:
        raise InvalidError(f"the shape {shape} has a negative length")
    if not (named := re.fullmatch(r"cpu|(cuda)(?::(\d+))?", str(device))):
        raise InvalidError(f"'{device}' is not cpu, cuda or cuda:N")
    torch = __import__("torch") if type(dtype).__module__ == "torch" else None
    gpu = int(named[2] or (torch.cuda.current_device() if torch else 0)) if named[1] else None
    nbytes = math.prod(lengths) * (dtype if torch else np.dtype(dtype)).itemsize
    if torch and nbytes == 0:
        return torch.zeros(lengths, dtype=dtype, device=device)
    memory = SharedMemory(nbytes, gpu)
    if gpu is None:
        flat = np.asarray(HostArray(memory.address, nbytes, memory))
        return (torch.from_numpy(flat) if torch else flat).view(dtype).reshape(lengths)
    if torch:
        flat = torch.as_tensor(GpuArray(memory.address, (nbytes,), np.dtype(np.uint8), memory), device=f"cuda:{gpu}")
        return flat.view(dtype).reshape(lengths)
    return GpuArray(memory.address, lengths, np.dtype(dtype), memory)
