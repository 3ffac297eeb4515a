"""Times every BLAS and LAPACK routine of our C library beside other libraries, in turns, through the Fortran symbols.

    python benchmarks/math_libraries.py target/release/libseamweld_blas.so libopenblas.so libmkl_rt.so

The last column is the best other library's time over the first library's. It needs a C compiler and `nm`.
"""

import argparse
import ctypes
import math
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import harness
from math_cases import Case, cases

NOT_ARITHMETIC = {"xerbla", "lsame", "scabs1", "dcabs1"}
MOST_ARGUMENTS = 20
BATCH_SECONDS = 5e-5
# After a call this long, one more gives a library's time well enough.
LONG_CALL_SECONDS = 0.01


def exported_routines(path: str) -> set[str]:
    """The library's Fortran routines. It is an error if one has no case."""
    symbols = subprocess.run(["nm", "-D", "--defined-only", path], capture_output=True, text=True, check=True).stdout
    routines = set(re.findall(r" T ([a-z0-9]+)_$", symbols, re.MULTILINE)) - NOT_ARITHMETIC
    if missing := routines - {case.name for case in cases(routines)}:
        raise SystemExit(f"math_cases.py has no case for {', '.join(sorted(missing))}")
    return routines


def build_loop() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("math_loop.c"), f"{folder}/loop.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        loop = ctypes.CDLL(library).seconds_a_call
    loop.restype, loop.argtypes = ctypes.c_double, [ctypes.c_void_p] * 6
    return loop


class Timer:
    """Times routines on the arguments of one case."""

    def __init__(self, loop: Any, case: Case) -> None:
        self.loop, self.case = loop, case
        self.arguments, self.written = case.arguments()
        self.original = self.written.copy()
        addresses = [argument.ctypes.data for argument in self.arguments]
        # Fortran takes the lengths of its options last.
        self.pointers = (ctypes.c_void_p * MOST_ARGUMENTS)(*addresses, *[1] * (MOST_ARGUMENTS - len(addresses)))
        self.restoring = self.written.ctypes.data, self.original.ctypes.data, self.written.nbytes

    def seconds(self, routine: Any, count: int = 1) -> float:
        seconds: float = self.loop(routine, self.pointers, count, *self.restoring)
        if self.case.words[-1] == "i" and self.arguments[-1][0]:
            raise SystemExit(f"{self.case.label} ended with info {self.arguments[-1][0]}")
        return seconds

    def best(self, routines: list[Any], pause: float) -> list[float]:
        """The least time of each routine. They take turns, and `pause` lets the threads of one go to sleep."""
        best = [math.inf] * len(routines)
        for turn in range(2 if pause else 4):
            for index, routine in enumerate(routines):
                if routine is None or (turn > 0 and best[index] > LONG_CALL_SECONDS):
                    continue
                time.sleep(pause) if pause else None
                deadline, estimate = time.perf_counter() + pause / 2, self.seconds(routine)
                count = math.ceil(BATCH_SECONDS / min(estimate, best[index]))
                best[index] = min(best[index], estimate)
                while estimate < 10 * LONG_CALL_SECONDS:
                    overhead = min(self.seconds(None, count) for _ in range(3)) if count > 1 else 0
                    best[index] = min(best[index], max(self.seconds(routine, count) - overhead, 1e-9))
                    if time.perf_counter() > deadline:
                        break
        return best


def find(library: ctypes.CDLL, name: str) -> Any:
    """PyPI's OpenBLAS has a prefix on its names."""
    return getattr(library, f"{name}_", None) or getattr(library, f"scipy_{name}_", None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", nargs="*")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--shapes", help="instead of the usual ones, such as '2000, m=100000 n=8, n=50 inc=2'")
    parser.add_argument("--only", default="", help="a regular expression for the cases' labels")
    options = parser.parse_args()
    if len(options.libraries) < 2:
        harness.record_absent("another BLAS, for math_libraries.py")
    if not options.libraries:
        return
    os.environ.update(OMP_NUM_THREADS=str(options.threads))
    # Each library's idle threads spin for about a millisecond, as ours do, and not through another's turn.
    os.environ.update(KMP_BLOCKTIME="1", GOMP_SPINCOUNT="30000", OPENBLAS_THREAD_TIMEOUT="21")
    # So MKL returns complex numbers as the others do.
    os.environ.update(MKL_INTERFACE_LAYER="LP64,GNU")
    libraries = [ctypes.CDLL(path, os.RTLD_LOCAL | os.RTLD_DEEPBIND) for path in options.libraries]
    loop, ratios = build_loop(), []
    print(f"{'microseconds':36}", *(f"{Path(path).name.split('.')[0][3:]:>14}" for path in options.libraries))
    for case in cases(exported_routines(options.libraries[0]), options.shapes):
        if re.search(options.only, case.label):
            routines = [find(library, case.name) for library in libraries]
            times = Timer(loop, case).best(routines, 0.002 * (options.threads > 1))
            ratio = min(times[1:], default=math.inf) / times[0]
            print(f"{case.label:36}", *(f"{1e6 * each:14.3f}" for each in times), f"{ratio:6.2f}", flush=True)
            if math.isfinite(ratio):
                ratios.append(ratio)
                harness.record(f"BLAS from C, threads: {options.threads}: {case.label}", ratio)
    if ratios:
        mean, losses = math.exp(sum(map(math.log, ratios)) / len(ratios)), sum(ratio < 0.8 for ratio in ratios)
        print(f"{len(ratios)} cases: geometric mean {mean:.2f}, {losses} under 0.8, the worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
