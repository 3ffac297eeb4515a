"""Times each family of operators alone, from ONNX or through `torch.compile`, beside ONNX Runtime and eager PyTorch.

On a GPU the peer is a CUDA graph of eager PyTorch.
"""

import argparse
import contextlib
import math
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import engines
import gpu
import harness
import seamweld
import torch
from operator_cases import CASES, Case, as_array

Calls = dict[str, Callable[[], Any]]
# Eager mode's running sums of a million floats are no closer to the truth than this.
TOLERANCES = {"f16": 1e-2, "bf16": 2e-2, "f32": 1e-3, "f64": 1e-10}


def with_gaps(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, as every other element of a larger tensor."""
    return torch.stack([tensor, tensor], -1)[..., 0]


def contenders(case: Case, threads: int, settings: argparse.Namespace) -> Calls:
    tensors = case.tensors(settings.device)
    if settings.through != "onnx":
        torch.compiler.reset()
        first, *others = tensors.values()
        arguments = [with_gaps(first) if settings.through == "strided" else first, *others]
        compiled = torch.compile(lambda *given: case.function(*given), backend="seamweld", dynamic=False)
        return {harness.OURS: partial(compiled, *arguments), "eager": partial(case.function, *arguments)}
    model, is_cpu = case.model(tensors), settings.device == "cpu"
    feeds = {name: as_array(own) if is_cpu else own for name, own in tensors.items() if not name.startswith("w")}
    ours, eager = (
        seamweld.compile(model, device=settings.device, threads=threads),
        partial(case.function, *tensors.values()),
    )
    calls: Calls = {harness.OURS: partial(ours.run, None, feeds), "eager": eager}
    # ONNX Runtime lacks many of these types.
    if is_cpu and "onnxruntime" in settings.peers:
        with tempfile.NamedTemporaryFile() as file, contextlib.suppress(Exception):
            Path(file.name).write_bytes(model)
            call = engines.onnxruntime_loader()(Path(file.name), threads)(feeds)
            call()
            calls["onnxruntime"] = call
    return calls


def check(name: str, calls: Calls) -> None:
    result = calls[harness.OURS]()
    result = result[0] if isinstance(result, list) else result
    actual, expected = (as_array(own) if torch.is_tensor(own) else own for own in (result, calls["eager"]()))
    if not (error := harness.relative_error(actual, expected)) <= TOLERANCES.get(CASES[name].dtype, 0):
        raise SystemExit(f"{name} is wrong: its relative error is {error:.2g}")


def race(name: str, calls: Calls, settings: argparse.Namespace) -> dict[str, float]:
    if settings.device == "cpu":
        return harness.race(calls, settings.rounds)
    # A size that depends on data cannot be captured.
    if not name.startswith(("nonzero", "histogram")):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            calls["eager"]()
        ours: Any = calls[harness.OURS]
        calls = {harness.OURS: ours, "eager": graph.replay}
        # That graph allocates nothing. Checking `out` takes longer than making a small result, but not a large one.
        if settings.through == "onnx":
            calls["out"] = partial(ours, out=ours())
    seconds = gpu.race(calls, settings.rounds)
    return seconds | {harness.OURS: min(seconds[harness.OURS], seconds.get("out", math.inf))}


def main() -> None:
    parser = harness.options(__doc__, CASES, ["eager", "onnxruntime"])
    parser.add_argument("--like", default="", type=re.compile, help="only the cases that this expression finds")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--through", choices=["onnx", "torch", "strided"], default="onnx")
    settings = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    for threads in settings.threads if settings.device == "cpu" else settings.threads[-1:]:
        torch.set_num_threads(threads)
        title = f"Operators through {settings.through} on {settings.device}, threads: {threads} (µs a call)"
        table = harness.Comparison(title, settings.peers, 1e-6)
        for name in filter(settings.like.search, settings.case):
            calls = contenders(CASES[name], threads, settings)
            try:
                check(name, calls)
            except NotImplementedError:
                continue  # Eager mode has no integer products on a GPU.
            table.add(name, dict.fromkeys(settings.peers, math.inf) | race(name, calls, settings))
        table.finish()


if __name__ == "__main__":
    main()
