"""Seamweld compiles tensor graphs into fused kernels, in milliseconds, and runs them.

model = seamweld.compile("bert.onnx")
outputs = model.run(None, {"input_ids": ids, "attention_mask": mask})
"""

from seamweld._native import Cancellation, DeviceArray, Kernel, LanguageModel, Model, __version__, card_count, compile
from seamweld._types import (
    CancelledError,
    Completion,
    DeviceError,
    Error,
    FileError,
    InvalidError,
    MissingFileError,
    OutOfMemoryError,
    OutOfRangeError,
    Plan,
    Port,
    Scope,
    UnsupportedError,
    VerificationError,
)

__all__ = [
    "Cancellation",
    "CancelledError",
    "Completion",
    "DeviceArray",
    "DeviceError",
    "Error",
    "FileError",
    "InvalidError",
    "Kernel",
    "LanguageModel",
    "MissingFileError",
    "Model",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Plan",
    "Port",
    "Scope",
    "UnsupportedError",
    "VerificationError",
    "__version__",
    "card_count",
    "compile",
]
