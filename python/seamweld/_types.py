"""The records and exceptions that the native module hands out."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Port(NamedTuple):
    """One input or output of a model."""

    name: str
    dtype: str
    """NumPy's name for its type, such as "float32"."""
    shape: list[int | str | None] | None
    """For each axis a length, a symbol or None; or None if even the rank is open."""


class Plan(NamedTuple):
    """What a call with certain shapes will do."""

    output_shapes: list[tuple[int, ...]]
    kernels: int
    """How many kernels it launches."""
    arena_bytes: int
    """The memory that it needs for intermediates."""
    launches: int
    """The number of kernels, with each super kernel as one."""


class Explanation(NamedTuple):
    """What a call does, why, and how fast."""

    table: str
    """The slowest kernels and the reasons for not fusing, for a terminal."""
    data: dict[str, Any]
    """All of it, as `seamweld explain --json` prints it."""
    html: str
    """One page that needs no other file."""
    trace: str
    """The tasks of one call, as a Chrome trace."""

    def __repr__(self) -> str:
        return self.table


class Scope(NamedTuple):
    """A part of a model that is to be one super kernel."""

    name: str
    """It holds the node with this name, and those whose names go on from it with a slash."""
    strict: bool = False
    """Whether it is an error if the scope has to be split."""


class Completion(NamedTuple):
    """What a language model wrote after one prompt."""

    text: str
    token_ids: list[int]
    """The new tokens, with the stop token if there is one."""
    finish_reason: str
    """Either "stop" or "length"."""
    prefill_seconds: float
    """The time from the prompt to the first token, less any compiling."""
    decode_seconds: float
    """The time for the other tokens, likewise."""


class Error(Exception):
    """The base of Seamweld's exceptions."""


class InvalidError(Error, ValueError):
    """A model, an option or the arguments of a call are wrong."""


class UnsupportedError(Error, NotImplementedError):
    """A model needs something that Seamweld cannot do."""


class OutOfRangeError(Error, IndexError):
    """An index that came from data lies outside its axis."""


class OutOfMemoryError(Error, MemoryError):
    """A tensor cannot be allocated."""


class DeviceError(Error, RuntimeError):
    """A GPU cannot be used, or has failed."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class CancelledError(Error):
    """A call was ended by its `Cancellation`."""


class VerificationError(Error):
    """A kernel's result differs from the reference evaluator's."""


def as_array(value: Any, wanted: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """An input that is not an array. Python's numbers have no width, so they take the wanted one if they fit it."""
    array = np.asarray(value)
    if hasattr(value, "dtype") or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(wanted)
    return converted if wanted.kind not in "biu" or np.array_equal(converted, array) else array
