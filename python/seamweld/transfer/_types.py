"""The records and exceptions of `seamweld.transfer`, and how it finds the memory of Python's objects."""

from __future__ import annotations

import builtins
import ctypes
import math
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import seamweld


class TransferError(seamweld.Error):
    """The base of the transfer library's exceptions."""

    link_survives = True
    """Whether the peer is, for all that this error shows, still there to be used."""


class InvalidError(TransferError, seamweld.InvalidError):
    """An argument is wrong."""


class OutOfRangeError(TransferError, seamweld.OutOfRangeError):
    """A range or an index lies outside its region or list."""


class DeniedError(TransferError, PermissionError):
    """The secret is wrong, encryption is required, or the memory is read-only."""


class StaleError(TransferError):
    """The region was deregistered, or the lease has ended."""


class NotFoundError(TransferError, LookupError):
    """Nothing has that name."""


class TimeoutError(TransferError, builtins.TimeoutError):
    """The deadline passed."""


class PeerLostError(TransferError, ConnectionError):
    """The peer is unreachable, dead or restarted."""

    link_survives = False


class ExhaustedError(TransferError):
    """A queue, a pool or the system has no room."""


class UnsupportedError(TransferError, seamweld.UnsupportedError):
    """The required transport cannot do this, the memory is on an unknown device, or the peer speaks another version."""


class CancelledError(TransferError, seamweld.CancelledError):
    """The transfer was cancelled, or its engine closed."""


class DeviceError(TransferError, seamweld.DeviceError):
    """A GPU or its driver failed."""


class Span(NamedTuple):
    """Memory given by its address. Whoever makes one promises that it stays valid while it is registered."""

    address: int
    nbytes: int
    writable: bool = True
    owner: object = None
    """Kept alive for as long as the memory may be touched."""
    on_gpu: bool = False


@dataclass(eq=False)
class HostArray:
    """Bytes in the form that NumPy views."""

    address: int
    nbytes: int
    owner: object

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "typestr": "|u1", "shape": (self.nbytes,), "data": (self.address, False)}


@dataclass(eq=False)
class GpuArray:
    """A dense array on a GPU, which `cupy.asarray`, `torch.as_tensor` and Numba view without a copy."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "typestr": self.dtype.str, "shape": self.shape, "data": (self.address, False)}


class Slice(NamedTuple):
    """Part of a KV cache. Token `t` is in `blocks[t // tokens in a block]`."""

    blocks: Sequence[int] | np.ndarray[Any, Any]
    """A sequence's blocks in order, or its one row of a contiguous cache."""
    tokens: range | None = None
    """By default as many as the other side names, or else all that the blocks hold."""
    layers: range | None = None
    heads: range | None = None


class _View(NamedTuple):
    """A strided view. Its strides are in bytes, and its span runs from its first element to its last."""

    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    span: Span


def _view(value: Any) -> _View:
    if hasattr(value, "untyped_storage"):
        # PyTorch's own accessors serve bfloat16 and fp8 too, which NumPy cannot view.
        if value.device.type not in ("cpu", "cuda"):
            raise UnsupportedError(f"a tensor on {value.device} cannot be registered")
        itemsize, on_gpu = value.element_size(), value.is_cuda
        strides = tuple(stride * itemsize for stride in value.stride())
        address, writable, owner = value.data_ptr(), True, value.untyped_storage()
    elif interface := getattr(value, "__cuda_array_interface__", None):
        itemsize, lengths, on_gpu = np.dtype(value.dtype).itemsize, interface["shape"], True
        dense = [itemsize * math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
        strides = tuple(interface.get("strides") or dense)
        address, writable, owner = interface["data"][0], not interface["data"][1], value
    else:
        value = _as_array(value)
        itemsize, strides, on_gpu = value.itemsize, value.strides, False
        address, writable, owner = value.__array_interface__["data"][0], value.flags.writeable, value
    shape = tuple(value.shape)
    steps = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    if 0 not in shape and min(steps, default=0) < 0:
        raise InvalidError("an array with a reversed axis cannot be registered")
    memory = Span(address, 0 if 0 in shape else sum(steps) + itemsize, writable, owner, on_gpu)
    return _View(str(value.dtype).removeprefix("torch."), itemsize, shape, strides, memory)


def _as_array(value: Any) -> np.ndarray[Any, Any]:
    if not isinstance(value, np.ndarray):
        value = np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(memoryview(value))
    if value.dtype.hasobject:
        raise InvalidError("an array of Python objects cannot be registered")
    array: np.ndarray[Any, Any] = value
    return array


def _check_readable(memory: Span) -> None:
    """Has the kernel read both ends, so that a wrong address fails here, and not in a thread that serves a peer."""
    outlet, inlet = os.pipe()
    try:
        for address in (memory.address, memory.address + memory.nbytes - 1):
            os.write(inlet, (ctypes.c_char * 1).from_address(address))
    except OSError:
        raise InvalidError(f"the host has no {memory.nbytes} bytes at {memory.address:#x}") from None
    finally:
        os.close(outlet)
        os.close(inlet)


def span(value: Any) -> Span:
    """The memory of an array, a tensor or a buffer, which must have no gaps."""
    if isinstance(value, Span):
        if value.nbytes > 0 and not value.on_gpu:
            _check_readable(value)
        return value
    view = _view(value)
    dense = view.itemsize
    for stride, length in sorted(zip(view.strides, view.shape, strict=True)):
        if length > 1 and stride != dense and view.span.nbytes:
            raise InvalidError("an array with gaps cannot be registered; register its base, and use `blocks`")
        dense *= length
    return view.span


def cache_layout(layers: Iterable[Iterable[Any]]) -> tuple[str, Sequence[int], Sequence[int], int, int, list[Span]]:
    """The fields of a cache's layout, then its tensors' memory."""
    nested = [[_view(tensor) for tensor in layer] for layer in layers]
    views = [view for layer in nested for view in layer]
    if not views or any(len(layer) != len(nested[0]) for layer in nested):
        raise InvalidError("a cache needs layers, each with the same number of tensors")
    first = views[0]
    if len(first.shape) != 4:
        raise InvalidError(f"a layer lists tensors with the axes block, token, head and channel, not {first.shape}")
    if first.shape[3] > 1 and first.strides[3] != first.itemsize:
        raise InvalidError(f"a cache's channels must be dense, not {first.strides[3]} bytes apart")
    for index, view in enumerate(views):
        if (view.dtype, view.shape, view.strides) != (first.dtype, first.shape, first.strides):
            raise InvalidError(f"tensor {index} of the cache differs from the first in type, shape or strides")
    head_bytes = first.shape[3] * first.itemsize
    return first.dtype, first.shape[:3], first.strides[:3], head_bytes, len(nested[0]), [view.span for view in views]


def after(given: Any, gpu: int) -> tuple[bool, int]:
    """Whether it is an event and not a stream, and its handle. With none given, it is PyTorch's current stream."""
    if given is None:
        torch = sys.modules.get("torch")
        # The public call builds an object, which takes as long as a launch.
        return False, torch._C._cuda_getCurrentRawStream(gpu) if torch and torch.cuda.is_initialized() else 0
    if hasattr(given, "cuda_event"):
        return True, given.cuda_event
    handle = given.__cuda_stream__()[1] if hasattr(given, "__cuda_stream__") else getattr(given, "cuda_stream", given)
    if not isinstance(handle, int):
        raise InvalidError(f"`after` takes a CUDA stream or PyTorch's event, not {given!r}")
    return False, handle
