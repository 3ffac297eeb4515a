"""The `torch.compile` back end, which PyTorch finds by its entry point.

fast = torch.compile(module, backend="seamweld")
"""

from seamweld.torch._backend import Fallback, backend, fallbacks

__all__ = ["Fallback", "backend", "fallbacks"]
