"""Times compiling MLIR beside bishengir-compile and IREE, and the compiled kernels beside IREE's."""

import argparse
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import fusion_cases
import harness
import mlir_peers
import seamweld
import torch
from fusion_cases import Case, normal

# HFusion has no gather that its compiler takes, so neither peer would get a fair program for these.
CASES = {name: case for name, case in fusion_cases.CASES.items() if name not in ("cross_entropy", "embed_norm")}


def linear_relu(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return (x @ weights + bias).relu()


CASES["linear_relu"] = Case(linear_relu, lambda m, n: normal((min(m, 1024), min(n, 1024)), (min(n, 1024), n), (n,)))


def hfusion(case: Case, size: str, folder: Path) -> str:
    shapes = {name: tensor.shape for name, tensor in case.arguments(size).items()}
    return seamweld.compile(case.onnx_file(size, folder)).emit("hfusion", shapes)


def compile_times(text: str, command: str, rounds: int) -> dict[str, float]:
    """Whole processes, from the file to code. The vendor's stops at HIVM, since its back end is not packaged."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (ours := folder / "kernel.mlir").write_text(text)
        (theirs := folder / "upstream.mlir").write_text(mlir_peers.upstream(text))
        iree = str(files("iree.compiler") / "_mlir_libs" / "iree-compile")
        run = partial(subprocess.run, check=True, capture_output=True)
        calls: dict[str, Callable[[], Any]] = {
            harness.OURS: partial(run, [command, "compile", ours, "--emit", "asm"]),
            "bishengir-compile": partial(mlir_peers.lower_to_hivm, ours, folder),
            "IREE": partial(run, [iree, theirs, *mlir_peers.IREE_FLAGS, "-o", folder / "kernel.vmfb"]),
        }
        return {
            peer: statistics.median(harness.seconds_a_call(call) for _ in range(rounds)) for peer, call in calls.items()
        }


def kernel_times(options: argparse.Namespace) -> Iterator[tuple[str, dict[str, float]]]:
    for name in options.case:
        for size in options.size:
            case = CASES[name]
            text, feed = hfusion(case, size, options.folder), {k: v.numpy() for k, v in case.arguments(size).items()}
            ours = partial(seamweld.compile(text.encode()).run, None, feed)
            theirs = mlir_peers.iree_function(mlir_peers.upstream(text), "main")(list(feed.values()))
            expected, results = case.exact_results(size), theirs()
            harness.check(name, ours(), expected)
            harness.check(f"IREE's {name}", results if isinstance(results, tuple) else [results], expected)
            yield f"{name}, {size}", harness.race({harness.OURS: ours, "IREE": theirs}, options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=["compile", "run"], default=["compile", "run"])
    parser.add_argument("--case", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--size", nargs="+", choices=list(fusion_cases.SIZES), default=["medium", "large"])
    parser.add_argument("--command", default=shutil.which("target/release/seamweld") or "seamweld")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=harness.default_folder())
    options = parser.parse_args()
    if "compile" in options.part:
        table = harness.Comparison("A whole compile, in ms", ["bishengir-compile", "IREE"], 1e-3)
        for name in options.case:
            table.add(
                name, compile_times(hfusion(CASES[name], "small", options.folder), options.command, options.rounds)
            )
    if "run" in options.part:
        table = harness.Comparison("A call, in µs", ["IREE"], 1e-6)
        for label, seconds in kernel_times(options):
            table.add(label, seconds)


if __name__ == "__main__":
    main()
