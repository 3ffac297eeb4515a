"""Runs the benchmarks that have a peer, on each instruction set and device here, and lists their ratios worst first.

A whole run takes hours on two cores. Each benchmark's own tables go to standard error.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import seamweld

ON_A_CPU = [
    "operators.py",
    "operators.py --through torch --peers eager",
    "operators.py --through strided --peers eager",
    "networks.py",
    "networks.py --through torch",
    "training.py",
    "fusion.py",
    "models.py",
    "public_models.py",
    "compiled.py",
    "mlir.py",
    "triton_speed.py",
    "startup.py",
    "command.py",
    "generate.py",
    "math_libraries.py",
    "math_libraries.py --threads {cores}",
    "math_batches.py",
    "math_python.py",
    "math_random.py",
    "transfer.py",
    "bandwidth.py",
]
ON_A_GPU = [
    "operators.py --device cuda --peers eager",
    "networks.py --device cuda",
    "gpu.py",
    "compiled.py --device cuda",
    "training.py --device cuda",
    "training.py --device cuda --type bf16",
    "training_gpu.py",
    "generate_gpu.py",
    "triton_speed.py --device cuda",
    "math_gpu.py",
    "transfer_gpu.py",
]
# The peers are held to AVX2 too, as far as they can be: ONNX Runtime cannot.
ONLY_AVX2 = {
    "SEAMWELD_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "BLIS_ARCH_TYPE": "haswell",
}
WITH_AVX2 = [
    "operators.py --peers eager",
    "networks.py --through torch",
    "compiled.py",
    "math_libraries.py",
    "math_batches.py",
    "math_python.py",
    "math_random.py",
]


def ratios(
    command: str, variables: dict[str, str], peers: dict[str, list[str]]
) -> tuple[list[tuple[float, str]], bool]:
    """What one benchmark records, and whether it ran to its end."""
    script, *words = command.format(cores=len(os.sched_getaffinity(0))).split()
    words = peers.get(script, []) + words
    with tempfile.NamedTemporaryFile("r") as file:
        # Some machines set these for all programs, which would hold OpenBLAS below its best.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        environment = inherited | variables | {harness.RATIOS: file.name}
        done = subprocess.run([sys.executable, Path(__file__).with_name(script), *words], env=environment, stdout=2)
        lines = (line.rstrip().split(" ", 1) for line in file)
        return [(float(ratio), f"AVX2: {case}" if variables else case) for ratio, case in lines], not done.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run just the commands that hold one of these words")
    parser.add_argument("--blas", nargs="+", help="our C library and its peers, for the math benchmarks")
    parser.add_argument("--mkl", help="libmkl_rt.so, for math_random.py")
    parser.add_argument("--llama", nargs=2, metavar=("LLAMA_BENCH", "GGUF"), help="the peer for generate.py")
    parser.add_argument("--transferbench", help="the peer for bandwidth.py")
    settings = parser.parse_args()
    peers = {
        "math_libraries.py": settings.blas or [],
        "math_batches.py": (settings.blas or [])[1:],
        "math_random.py": [settings.mkl] if settings.mkl else [],
        "generate.py": ["--peer", *settings.llama] if settings.llama else [],
        "bandwidth.py": ["--peer", settings.transferbench] if settings.transferbench else [],
    }
    commands = ON_A_CPU + (ON_A_GPU if seamweld.card_count() else [])
    runs: list[tuple[str, dict[str, str]]] = [(command, {}) for command in commands]
    runs += [(command, ONLY_AVX2) for command in WITH_AVX2 if "avx512f" in Path("/proc/cpuinfo").read_text()]
    runs = [run for run in runs if any(word in run[0] for word in settings.only or [""])]
    outcomes = [ratios(*run, peers) for run in runs]
    found = [pair for pairs, _ in outcomes for pair in pairs]
    harness.print_head("The best peer's time over ours", "case", "speed-up")
    for ratio, case in sorted(pair for pair in found if not math.isnan(pair[0])):
        harness.print_row(case, f"{ratio:.2f}")
    absent = {peer.removeprefix("AVX2: ") for ratio, peer in found if math.isnan(ratio)}
    if absent := absent | (set() if seamweld.card_count() else {"a GPU"}):
        print(f"\nAbsent, and so not timed: {'; '.join(sorted(absent))}.")
    if failed := [command for (command, _), (_, is_whole) in zip(runs, outcomes, strict=True) if not is_whole]:
        raise SystemExit(f"These did not run to their end: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
