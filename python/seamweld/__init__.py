"""Seamweld compiles tensor graphs into fused kernels, in milliseconds, and runs them.

model = seamweld.compile("bert.onnx")
outputs = model.run(None, {"input_ids": ids, "attention_mask": mask})
"""

from seamweld._native import Cancellation, DeviceArray, Model, __version__, compile
from seamweld._types import (
    CancelledError,
    DeviceError,
    Error,
    FileError,
    InvalidError,
    MissingFileError,
    OutOfMemoryError,
    OutOfRangeError,
    Plan,
    Port,
    UnsupportedError,
    VerificationError,
)

__all__ = [
    "Cancellation",
    "CancelledError",
    "DeviceArray",
    "DeviceError",
    "Error",
    "FileError",
    "InvalidError",
    "MissingFileError",
    "Model",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Plan",
    "Port",
    "UnsupportedError",
    "VerificationError",
    "__version__",
    "compile",
]
