"""Times `seamweld.math` beside the better of NumPy and SciPy, on row-major arrays and one thread.

Where a routine works in place, every contender's time includes a copy of what it overwrites.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
from collections.abc import Callable
from typing import Any

import harness
import numpy as np
from scipy import linalg
from seamweld import math as sm

Calls = tuple[Callable[[], object], ...]
BATCH = 200


def cases(n: int, dtype: Any) -> dict[str, Calls]:
    """Our call, and then those of the peers."""
    random, queue = np.random.default_rng(0), sm.Queue(threads=1)
    a, b, c, x, y = (random.uniform(-1, 1, shape).astype(dtype) for shape in [(n, n)] * 3 + [n] * 2)
    definite, tall = a @ a.T + n * np.eye(n, dtype=dtype), np.concatenate([a, b, c])
    target, lower = np.concatenate([x, y, x]), sm.triangular(definite)
    letter = "s" if dtype == np.float32 else "d"
    scipy = {name[1:]: each for name, each in (vars(linalg.blas) | vars(linalg.lapack)).items() if name[0] == letter}

    def inverse() -> object:
        factors = a.copy()
        return sm.getri(factors, sm.getrf(factors, queue=queue), queue=queue)

    table: dict[str, Calls] = {
        "axpy": (lambda: sm.axpy(x, y, 0.5, queue=queue), lambda: y + 0.5 * x, lambda: scipy["axpy"](x, y, n, 0.5)),
        "dot": (lambda: sm.dot(x, y, queue=queue), lambda: x @ y, lambda: scipy["dot"](x, y)),
        "nrm2": (lambda: sm.nrm2(x, queue=queue), lambda: np.linalg.norm(x), lambda: scipy["nrm2"](x)),
        "gemv": (lambda: sm.gemv(a, x, queue=queue), lambda: a @ x, lambda: scipy["gemv"](1, a.T, x, trans=1)),
        "gemm": (lambda: sm.gemm(a, b, queue=queue), lambda: a @ b, lambda: scipy["gemm"](1, b.T, a.T)),
        "syrk": (lambda: sm.syrk(a, c, queue=queue), lambda: a @ a.T, lambda: scipy["syrk"](1, a.T, trans=1)),
        "transpose": (lambda: sm.omatcopy(a.T, queue=queue), lambda: a.T.copy()),
        "trsm": (lambda: sm.trsm(lower, b.copy(), queue=queue), lambda: scipy["trtrs"](definite.T, b, trans=1)),
        "gesv": (
            lambda: sm.gesv(a.copy(), x.copy(), queue=queue),
            lambda: np.linalg.solve(a, x),
            lambda: scipy["gesv"](a, x),
        ),
        "inverse": (inverse, lambda: np.linalg.inv(a), lambda: linalg.inv(a, check_finite=False)),
        "potrf": (
            lambda: sm.potrf(definite.copy(), queue=queue),
            lambda: np.linalg.cholesky(definite),
            lambda: scipy["potrf"](definite.T),
        ),
        "geqrf": (
            lambda: sm.geqrf(tall.copy(), queue=queue),
            lambda: np.linalg.qr(tall, "raw"),
            lambda: scipy["geqrf"](tall, 64 * n),
        ),
        "gels": (
            lambda: sm.gels(tall.copy(), target.copy(), queue=queue),
            lambda: scipy["gels"](tall, target, lwork=65 * n),
        ),
        "syevd": (
            lambda: sm.syevd(definite.copy(), queue=queue),
            lambda: np.linalg.eigh(definite),
            lambda: linalg.eigh(definite, driver="evd"),
        ),
        "syevd, values": (
            lambda: sm.syevd(definite.copy(), False, queue=queue),
            lambda: np.linalg.eigvalsh(definite),
            lambda: linalg.eigvalsh(definite),
        ),
        "gesvd": (lambda: sm.gesvd(a.copy(), queue=queue), lambda: np.linalg.svd(a), lambda: linalg.svd(a)),
        "gesvd, values": (
            lambda: sm.gesvd(a.copy(), "none", queue=queue),
            lambda: np.linalg.svdvals(a),
            lambda: linalg.svdvals(a),
        ),
    }
    if n <= 40:
        many, definites = np.stack([a] * BATCH), np.stack([definite] * BATCH)
        table |= {
            "gemm, batch": (lambda: sm.gemm(many, definites, queue=queue), lambda: many @ definites),
            "gesv, batch": (
                lambda: sm.gesv(many.copy(), definites.copy(), queue=queue),
                lambda: np.linalg.solve(many, definites),
            ),
            "potrf, batch": (lambda: sm.potrf(definites.copy(), queue=queue), lambda: np.linalg.cholesky(definites)),
            "syevd, batch": (lambda: sm.syevd(definites.copy(), queue=queue), lambda: np.linalg.eigh(definites)),
            "gesvd, batch": (lambda: sm.gesvd(many.copy(), queue=queue), lambda: np.linalg.svd(many)),
        }
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", nargs="+", type=int, default=[3, 37, 401])
    settings = parser.parse_args()
    table = harness.Comparison("Math from Python (µs a call)", ["best peer"], 1e-6)
    for order in settings.orders:
        for dtype in (np.float32, np.float64):
            for name, calls in cases(order, dtype).items():
                ours, *peers = harness.sprint({str(at): call for at, call in enumerate(calls)}).values()
                table.add(f"{name} {np.dtype(dtype)} {order}", {harness.OURS: ours, "best peer": min(peers)})
    table.finish()


if __name__ == "__main__":
    main()
