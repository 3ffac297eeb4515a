"""Runs the benchmarks that have a peer, on each instruction set and device here, and lists their ratios worst first.

A whole run takes hours on two cores. Each benchmark's own tables go to standard error.
"""

import argparse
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
    "fusion.py",
    "models.py",
    "public_models.py",
    "compiled.py",
    "mlir.py",
    "triton_speed.py",
]
ON_A_GPU = [
    "operators.py --device cuda --peers eager",
    "networks.py --device cuda",
    "gpu.py",
    "compiled.py --device cuda",
    "generate_gpu.py",
    "triton_speed.py --device cuda",
    "math_gpu.py",
]
# The peers are held to AVX2 too, as far as they can be: ONNX Runtime cannot.
ONLY_AVX2 = {
    "SEAMWELD_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
WITH_AVX2 = ["operators.py --peers eager", "networks.py --through torch", "compiled.py"]


def ratios(command: str, variables: dict[str, str]) -> tuple[list[tuple[float, str]], bool]:
    """What one benchmark records, and whether it ran to its end."""
    script, *words = command.split()
    with tempfile.NamedTemporaryFile("r") as file:
        environment = os.environ | variables | {harness.RATIOS: file.name}
        done = subprocess.run([sys.executable, Path(__file__).with_name(script), *words], env=environment, stdout=2)
        lines = (line.rstrip().split(" ", 1) for line in file)
        return [(float(ratio), f"AVX2: {case}" if variables else case) for ratio, case in lines], not done.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run just the commands that hold one of these words")
    parser.add_argument("--blas", nargs="+", help="our C library and its peers, for math_libraries.py")
    parser.add_argument("--mkl", help="libmkl_rt.so, for math_random.py")
    settings = parser.parse_args()
    commands = ON_A_CPU + (ON_A_GPU if seamweld.card_count() else [])
    commands += [f"math_libraries.py {' '.join(settings.blas)}"] if settings.blas else []
    commands += [f"math_random.py {settings.mkl}"] if settings.mkl else []
    runs: list[tuple[str, dict[str, str]]] = [(command, {}) for command in commands]
    runs += [(command, ONLY_AVX2) for command in WITH_AVX2 if "avx512f" in Path("/proc/cpuinfo").read_text()]
    runs = [run for run in runs if any(word in run[0] for word in settings.only or [""])]
    outcomes = [ratios(*run) for run in runs]
    harness.print_head("The best peer's time over ours", "case", "speed-up")
    for ratio, case in sorted(pair for found, _ in outcomes for pair in found):
        harness.print_row(case, f"{ratio:.2f}")
    if failed := [command for (command, _), (_, is_whole) in zip(runs, outcomes, strict=True) if not is_whole]:
        raise SystemExit(f"These did not run to their end: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
