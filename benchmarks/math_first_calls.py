"""Times what a routine's first call costs more than its second, for one size after another in a new process.

    python benchmarks/math_first_calls.py target/release/libseamweld_blas.so

Each figure is that of the slowest type.
"""

import ctypes
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from math_libraries import CASES, TYPES, prepare, typed_name

SIZES = (101, 75, 118, 90, 67)


def extra_microseconds(path: str, name: str, words: str) -> list[float]:
    function, extras = getattr(ctypes.CDLL(path), name + "_"), []
    for size in SIZES:
        arguments, restore = prepare(name[0], words, size)
        pointers, times = [ctypes.c_void_p(argument.ctypes.data) for argument in arguments], []
        for _ in range(2):
            restore()
            start = time.perf_counter()
            function(*pointers)
            times.append(time.perf_counter() - start)
        extras.append(1e6 * (times[0] - times[1]))
    return extras


def in_new_process(path: str, name: str, words: str) -> list[float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(extra_microseconds, path, name, words).result()


def main() -> None:
    os.environ["SEAMWELD_NUM_THREADS"] = "1"
    print(f"{'microseconds':12}", *(f"{size:7}" for size in SIZES))
    for stems, variants in CASES.items():
        words, names = variants.split("|")[0], [typed_name(prefix, stems) for prefix in TYPES]
        runs = [[in_new_process(sys.argv[1], name, words) for name in names] for _ in range(3)]
        print(f"{stems:12}", *(f"{extra:7.0f}" for extra in np.median(runs, axis=0).max(axis=0)), flush=True)


if __name__ == "__main__":
    main()
