"""Seamweld compiles tensor graphs into fused kernels, in milliseconds, and runs them.

model = seamweld.compile("bert.onnx")
outputs = model.run(None, {"input_ids": ids, "attention_mask": mask})
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from seamweld._native import Cancellation, DeviceArray, Kernel, LanguageModel, Model, __version__, card_count, compile
from seamweld._types import (
    CancelledError,
    Completion,
    DeviceError,
    Error,
    Explanation,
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
    "Explanation",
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

# A type checker that saw this would accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> ModuleType:
        """`seamweld.triton` needs Triton, so it is imported on first use."""
        if name == "triton":
            return importlib.import_module("seamweld.triton")
        raise AttributeError(f"module 'seamweld' has no attribute '{name}'")
