"""Times what tuning gains over the cost model, and what it costs, with an empty cache."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import fusion_cases
import gpu
import harness
import seamweld
from gpu_workloads import WORKLOADS, export_missing
from model_cases import CASES as MODELS

Subject = tuple[str, Path, dict[str, Any]]


def on_processor(name: str, settings: argparse.Namespace) -> Iterator[Subject]:
    if name in MODELS:
        for size in MODELS[name].sizes:
            yield size, MODELS[name].onnx_file(settings.folder), dict(MODELS[name].feeds(size))
    elif name in fusion_cases.CASES:
        case = fusion_cases.CASES[name]
        for size in fusion_cases.SIZES:
            yield (
                size,
                case.onnx_file(size, settings.folder),
                {key: x.numpy() for key, x in case.arguments(size).items()},
            )


def on_card(name: str, settings: argparse.Namespace) -> Iterator[Subject]:
    export_missing([name], settings.folder)
    workload = WORKLOADS[name]
    for size in workload.arguments:
        feeds = {f"arg{index}": x.cuda() for index, x in enumerate(workload.tensors(size))}
        yield size, workload.onnx_file(size, settings.folder), feeds


def measure(label: str, path: Path, feeds: dict[str, Any], settings: argparse.Namespace) -> None:
    calls: dict[str, Callable[[], Any]] = {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SEAMWELD_CACHE"] = cache
        for name in ("usual", "tuned"):
            start = time.perf_counter()
            model = seamweld.compile(path, device=settings.device, threads=settings.threads[-1], tune=name == "tuned")
            model.prepare({key: tuple(x.shape) for key, x in feeds.items()})
            calls[name], first = partial(model.run, None, feeds), time.perf_counter() - start
    usual, tuned = (harness.race if settings.device == "cpu" else gpu.race)(calls, settings.rounds).values()
    harness.print_row(label, *map(harness.figure, (usual * 1e6, tuned * 1e6, usual / tuned, first)))


def main() -> None:
    parser = harness.options(__doc__, WORKLOADS, [])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--size", nargs="+", help="such as medium or 1x128 (default: all)")
    settings = parser.parse_args()
    harness.print_head(f"Tuning on {settings.device}", "case", "µs a call", "tuned", "speed-up", "seconds to tune")
    for name in settings.case:
        for size, path, feeds in (on_processor if settings.device == "cpu" else on_card)(name, settings):
            if size in (settings.size or [size]):
                measure(f"{name} {size}", path, feeds, settings)


if __name__ == "__main__":
    main()
