"""The `torch.compile` back end, which PyTorch finds by its entry point.

fast = torch.compile(module, backend="seamweld")
"""

from seamweld.torch._backend import Fallback, backend, fallbacks, load
from seamweld.torch._scopes import super_kernel

__all__ = ["Fallback", "backend", "fallbacks", "load", "super_kernel"]
