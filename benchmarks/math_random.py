"""Times Philox on one core beside MKL's: python benchmarks/math_random.py libmkl_rt.so"""

import ctypes
import sys
import timeit
from collections.abc import Callable
from functools import partial

import harness
import numpy as np
from seamweld import math as sm

PHILOX, BOX_MULLER_2, ICDF = 16 << 20, 1, 2
LENGTH = 1 << 16


def millions_a_second(fills: list[Callable[[], object]]) -> list[float]:
    rounds = [[timeit.timeit(fill, number=3) for fill in fills] for _ in range(200)]
    return [3e-6 * LENGTH / min(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    mkl, stream = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
    mkl.vslNewStream(ctypes.byref(stream), PHILOX, 1)
    generator = sm.Generator(queue=sm.Queue(threads=1))
    print(f"{'millions a second':24} {'Seamweld':>9} {'MKL':>9}")
    for letter, real in (("s", ctypes.c_float), ("d", ctypes.c_double)):
        out = np.empty(LENGTH, real)
        arguments = stream, LENGTH, ctypes.c_void_p(out.ctypes.data), real(0), real(1)
        uniform, gaussian = getattr(mkl, f"v{letter}RngUniform"), getattr(mkl, f"v{letter}RngGaussian")
        cases: dict[str, list[Callable[[], object]]] = {
            "uniform": [partial(generator.uniform, out), partial(uniform, 0, *arguments)],
            "Gaussian": [partial(generator.gaussian, out), partial(gaussian, BOX_MULLER_2, *arguments)],
            "Gaussian, icdf": [partial(generator.gaussian, out, method="icdf"), partial(gaussian, ICDF, *arguments)],
        }
        for name, fills in cases.items():
            ours, theirs = millions_a_second(fills)
            print(f"{out.dtype} {name:16} {ours:9.0f} {theirs:9.0f} {ours / theirs:6.2f}")
            harness.record(f"Random numbers: {out.dtype} {name}", ours / theirs)


if __name__ == "__main__":
    main()
