"""Times what a routine's first call costs more than its second, for one size after another in a new process.

python benchmarks/math_first_calls.py target/release/libseamweld_blas.so
"""

import ctypes
import itertools
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from math_cases import Case, cases
from math_libraries import Timer, build_loop, exported_routines

SIZES = (101, 75, 118, 90, 67)
LOOP = build_loop()


def extra_microseconds(path: str, case: Case) -> list[float]:
    routine = getattr(ctypes.CDLL(path), case.name + "_")
    timers = [Timer(LOOP, Case(case.name, case.letter, case.words, str(size))) for size in SIZES]
    return [1e6 * (timer.seconds(routine) - timer.seconds(routine)) for timer in timers]


def in_new_process(path: str, case: Case) -> list[float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(extra_microseconds, path, case).result()


def main() -> None:
    os.environ["SEAMWELD_NUM_THREADS"] = "1"
    print(f"{'microseconds':12}", *(f"{size:7}" for size in SIZES))
    for name, variants in itertools.groupby(cases(exported_routines(sys.argv[1]), "1"), lambda case: case.name):
        case = next(variants)
        extras = np.median([in_new_process(sys.argv[1], case) for _ in range(3)], axis=0)
        print(f"{name:12}", *(f"{extra:7.0f}" for extra in extras), flush=True)


if __name__ == "__main__":
    main()
