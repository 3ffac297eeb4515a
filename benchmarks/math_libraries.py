"""Times BLAS and LAPACK routines in several shared libraries, in turns, through their Fortran symbols.

    python benchmarks/math_libraries.py target/release/libseamweld_blas.so libopenblas.so libmkl_rt.so

The last column is the best other library's time over the first library's.
"""

import argparse
import ctypes
import math
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
import numpy as np

TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}

# Each word is an argument. A, B and C are matrices, x and y vectors, p pivots, w and v workspace of l elements,
# and i takes `info`. M is restored before each call: it is positive definite. Other capitals are options.
CASES = {
    "axpy": "n*n 1.0 A 1 C 1",
    "scal": "n*n -1.0 C 1",
    "gemv": "N n n 1.0 A n x 1 0.0 y 1 | T n n 1.0 A n x 1 0.0 y 1",
    "gbmv": "N n n 20 20 1.0 A n x 1 0.0 y 1 | T n n 20 20 1.0 A n x 1 0.0 y 1",
    "symv hemv": "L n 1.0 A n x 1 0.0 y 1 | U n 1.0 A n x 1 0.0 y 1",
    "sbmv hbmv": "L n 20 1.0 A n x 1 0.0 y 1",
    "spmv hpmv": "U n 1.0 A x 1 0.0 y 1",
    "trmv": "L N U n A n x 1 | U T U n A n x 1",
    "trsv": "L N N n A n x 1 | U T N n A n x 1",
    "tbsv": "L N U n 20 A n x 1",
    "tpsv": "U N U n A x 1",
    "ger gerc": "n n 1.0 x 1 y 1 C n",
    "syr her": "L n 1.0 x 1 C n",
    "syr2 her2": "U n 1.0 x 1 y 1 C n",
    "gemm": "N N n n n 1.0 A n B n 0.0 C n | T N n n n 1.0 A n B n 0.0 C n | N T n n n 1.0 A n B n 1.0 C n",
    "symm hemm": "L L n n 1.0 A n B n 0.0 C n | R U n n 1.0 A n B n 0.0 C n",
    "syrk herk": "L N n n 1.0 B n 0.0 C n | U N n n 1.0 B n 0.0 C n",
    "syr2k her2k": "L N n n 1.0 A n B n 0.0 C n",
    "trmm": "L L N N n n 1.0 A n C n | R U T N n n 1.0 A n C n",
    "trsm": "L L N N n n 1.0 A n C n | L U T N n n 1.0 A n C n | R L T N n n 1.0 A n C n",
    "potrf": "L n M n i | U n M n i",
    "potri": "L n M n i",
    "getrf": "n n M n p i",
    "sytrf hetrf": "L n M n p w l i",
    "geqrf": "n n M n y w l i",
    "sytrd hetrd": "L n M n x y v w l i",
    "syevd heevd": "V L n M n y w l [v l] p l i",
    "gesvd": "S S n n M n y B n C n w l [v] i",
}


def typed_name(prefix: str, stems: str) -> str:
    return prefix + stems.split()[-1 if prefix in "cz" else 0]


def prepare(prefix: str, words: str, n: int) -> tuple[list[Any], Callable[[], object]]:
    """A case's arguments, and what must be done before each call."""
    dtype, real, random = TYPES[prefix], TYPES["s" if prefix in "sc" else "d"], np.random.default_rng(0)

    def matrix() -> Any:
        return random.uniform(-1, 1, (n, n * (2 if prefix in "cz" else 1))).astype(real).view(dtype)

    # Near the identity, so that repeated products and solves in place stay in range.
    near_identity = (np.eye(n) + 1e-7 * matrix()).astype(dtype)
    square, room = matrix(), 8 * n * n + 200 * n
    definite = (square + square.conj().T + 4 * math.sqrt(n) * np.eye(n)).astype(dtype)
    arrays = {"A": near_identity, "B": matrix(), "C": matrix(), "M": definite.copy(), "x": matrix(), "y": matrix()}
    arrays |= {"w": np.zeros(room, dtype), "v": np.zeros(room, dtype), "p": np.zeros(room, np.int32)}
    integers = {"n": n, "n*n": n * n, "l": room, "i": 0}

    def argument(word: str) -> Any:
        if word in arrays:
            return arrays[word]
        if word.isupper():
            return np.array(word.encode())
        return np.array(float(word), dtype) if "." in word else np.array(integers.get(word, word), np.int32)

    words = re.sub(r"\[(.*?)\]", r"\1" if prefix in "cz" else "", words)
    restore = (lambda: np.copyto(arrays["M"], definite)) if " M " in words else (lambda: None)
    return [argument(word) for word in words.split()], restore


def best_times(functions: list[Any], arguments: list[Any], restore: Callable[[], object], pause: float) -> list[float]:
    pointers = [ctypes.c_void_p(argument.ctypes.data) for argument in arguments]
    best = [math.inf] * len(functions)
    for _ in range(3):
        for index, function in enumerate(functions):
            time.sleep(pause)
            deadline = time.perf_counter() + 0.004
            while function and time.perf_counter() < deadline:
                restore()
                start = time.perf_counter()
                function(*pointers)
                best[index] = min(best[index], time.perf_counter() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", nargs="+")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 1000])
    parser.add_argument("--only", default="", help="a regular expression for the routines' names")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS=str(options.threads), KMP_BLOCKTIME="1", OPENBLAS_THREAD_TIMEOUT="21")
    libraries = [ctypes.CDLL(path, os.RTLD_LOCAL | os.RTLD_DEEPBIND) for path in options.libraries]
    print(f"{'microseconds':24}", *(f"{Path(path).name.split('.')[0][3:]:>14}" for path in options.libraries))
    ratios = []
    for stems, variants in CASES.items():
        for prefix in TYPES:
            name = typed_name(prefix, stems)
            functions = [getattr(library, name + "_", None) for library in libraries]
            for words in variants.split("|") if re.search(options.only, name) else []:
                for n in options.sizes:
                    times = best_times(functions, *prepare(prefix, words, n), 0.003 * (options.threads > 1))
                    ratios.append(min(times[1:]) / times[0])
                    label = f"{name} {''.join(re.findall('[LUNTRVS]', words))} {n}"
                    print(f"{label:24}", *(f"{1e6 * each:14.1f}" for each in times), f"{ratios[-1]:6.2f}", flush=True)
                    harness.record(f"BLAS from C: {label}", ratios[-1])
    print(f"geometric mean {math.exp(np.log(ratios).mean()):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
