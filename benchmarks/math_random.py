"""Times every generator and distribution on one core, from Python, beside NumPy's default generator and MKL's own.

python benchmarks/math_random.py [libmkl_rt.so]
"""

import argparse
import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import harness
import numpy as np
from seamweld import math as sm

# MKL's numbers for the same algorithms.
ALGORITHMS: dict[Any, int] = {"philox4x32x10": 16 << 20, "mrg32k3a": 3 << 20, "mcg31m1": 1 << 20, "mcg59": 4 << 20}
FLOATS, INTEGERS = (np.float32, np.float64), (np.int32,)


class Law(NamedTuple):
    """A distribution as each library is asked for it. MKL takes a method, and then the parameters."""

    dtypes: tuple[Any, ...]
    ours: Callable[[Any, Any], object]
    numpy: Callable[[Any, Any], object]
    mkl: tuple[Any, ...]


def normal(generator: Any, out: Any) -> object:
    return generator.standard_normal(out=out, dtype=out.dtype)


def gamma(shape: float) -> Law:
    return Law(
        FLOATS,
        lambda g, out: g.gamma(out, shape),
        lambda g, out: g.standard_gamma(shape, out=out, dtype=out.dtype),
        ("Gamma", 0, shape, 0.0, 1.0),
    )


def beta(p: float, q: float) -> Law:
    return Law(
        FLOATS, lambda g, out: g.beta(out, p, q), lambda g, out: g.beta(p, q, len(out)), ("Beta", 0, p, q, 0.0, 1.0)
    )


def poisson(mean: float) -> Law:
    return Law(
        INTEGERS, lambda g, out: g.poisson(out, mean), lambda g, out: g.poisson(mean, len(out)), ("Poisson", 0, mean)
    )


LAWS = {
    "uniform": Law(
        FLOATS,
        lambda g, out: g.uniform(out),
        lambda g, out: g.random(out=out, dtype=out.dtype),
        ("Uniform", 0, 0.0, 1.0),
    ),
    "Gaussian": Law(FLOATS, lambda g, out: g.gaussian(out), normal, ("Gaussian", 1, 0.0, 1.0)),
    "Gaussian, icdf": Law(FLOATS, lambda g, out: g.gaussian(out, method="icdf"), normal, ("Gaussian", 2, 0.0, 1.0)),
    "lognormal": Law(
        FLOATS,
        lambda g, out: g.lognormal(out),
        lambda g, out: g.lognormal(size=len(out)),
        ("Lognormal", 0, 0.0, 1.0, 0.0, 1.0),
    ),
    "exponential": Law(
        FLOATS,
        lambda g, out: g.exponential(out),
        lambda g, out: g.standard_exponential(out=out, dtype=out.dtype),
        ("Exponential", 0, 0.0, 1.0),
    ),
    "gamma 0.4": gamma(0.4),
    "gamma 1": gamma(1.0),
    "gamma 3.5": gamma(3.5),
    "beta 2, 5": beta(2.0, 5.0),
    "beta 1, 4": beta(1.0, 4.0),
    "beta 0.1, 3": beta(0.1, 3.0),
    "integers": Law(
        INTEGERS,
        lambda g, out: g.integers(out, 0, 1000),
        lambda g, out: g.integers(0, 1000, len(out), np.int32),
        ("Uniform", 0, 0, 1000),
    ),
    "Bernoulli": Law(
        INTEGERS, lambda g, out: g.bernoulli(out, 0.3), lambda g, out: g.random(len(out)) < 0.3, ("Bernoulli", 0, 0.3)
    ),
    "geometric": Law(
        INTEGERS, lambda g, out: g.geometric(out, 0.3), lambda g, out: g.geometric(0.3, len(out)), ("Geometric", 0, 0.3)
    ),
    "Poisson 3": poisson(3.0),
    "Poisson 200": poisson(200.0),
}


def mkl_fill(mkl: ctypes.CDLL, algorithm: int, law: Law, out: Any) -> Callable[[], object]:
    stream, (name, method, *parameters) = ctypes.c_void_p(), law.mkl
    mkl.vslNewStream(ctypes.byref(stream), algorithm, 1)
    real = ctypes.c_float if out.dtype == np.float32 else ctypes.c_double
    typed = [real(each) if isinstance(each, float) else each for each in parameters]
    routine = getattr(mkl, f"v{out.dtype.char.replace('f', 's')}Rng{name}")
    fill = partial(routine, method, stream, len(out), ctypes.c_void_p(out.ctypes.data), *typed)
    if fill():
        raise SystemExit(f"MKL refuses {law.mkl}")
    return fill


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mkl", nargs="?", type=ctypes.CDLL)
    parser.add_argument("--lengths", nargs="+", type=int, default=[1009, 100_003])
    settings = parser.parse_args()
    if not settings.mkl:
        harness.record_absent("MKL, for math_random.py")
    for length in settings.lengths:
        peers = ["numpy", *(["mkl"] if settings.mkl else [])]
        table = harness.Comparison(f"Random numbers, {length} a call (ns a value)", peers, 1e-9 * length)
        for algorithm, number in ALGORITHMS.items():
            generator = sm.Generator(1, algorithm, queue=sm.Queue(threads=1))
            for name, law in LAWS.items():
                for out in (np.empty(length, dtype) for dtype in law.dtypes):
                    fills: dict[str, Callable[[], object]] = {
                        harness.OURS: partial(law.ours, generator, out),
                        "numpy": partial(law.numpy, np.random.default_rng(1), out),
                    }
                    fills |= {"mkl": mkl_fill(settings.mkl, number, law, out)} if settings.mkl else {}
                    table.add(f"{algorithm} {name} {out.dtype}", harness.sprint(fills))
        table.finish()


if __name__ == "__main__":
    main()
