"""Super-kernel scopes, which travel through tracing as annotations of the nodes."""

from typing import Any

import torch.fx.traceback
from torch.fx import Node

from seamweld import Scope


def super_kernel(name: str, *, strict: bool = False) -> Any:
    """A context, inside a compiled function, whose work is to be one super kernel.

    With `strict` it is an error if a fallback splits it. Outside `torch.compile` it does nothing.
    """
    return torch.fx.traceback.annotate({"seamweld_scope": name, "seamweld_strict": strict})


def scope_of(node: Node) -> Scope | None:
    notes = node.meta.get("custom") or {}
    return Scope(notes["seamweld_scope"], notes["seamweld_strict"]) if "seamweld_scope" in notes else None
