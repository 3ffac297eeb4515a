"""The BLAS and its extensions. A routine returns the array that it wrote, and makes one if it is given none."""

from __future__ import annotations

from collections.abc import Sequence

from seamweld._types import InvalidError
from seamweld.math import _core
from seamweld.math._core import Queue, run
from seamweld.math._types import (
    Array,
    Side,
    array_of,
    flat,
    new,
    shape_of,
    transposed,
)


def rot(x: Array, y: Array, c: float, s: complex, *, queue: Queue | None = None) -> None:
    """x, y = c x + s y, c y - conj(s) x"""
    run(queue, "rot", (x, y), (float(c), s, -s.conjugate(), float(c)))


def rotg(a: complex, b: complex) -> tuple[complex, float, complex]:
    """The rotation that takes (a, b) to (r, 0), as (r, c, s)."""
    is_complex = complex(a).imag != 0 or complex(b).imag != 0
    r, c, s = _core.givens(a, b, is_complex)
    return (r, c, s) if is_complex else (r.real, c, s.real)


def rotmg(d1: float, d2: float, x1: float, y1: float) -> tuple[list[float], list[float]]:
    """The modified rotation that zeroes the second element: the new [d1, d2, x1], and the parameters for rotm."""
    return _core.modified_givens(d1, d2, x1, y1)


def rotm(x: Array, y: Array, parameters: Sequence[float], *, queue: Queue | None = None) -> None:
    """Applies the modified rotation that rotmg gave."""
    run(queue, "rotm", (x, y), tuple(_core.modified_matrix(parameters) or (1, 0, 0, 1)))


def sdsdot(x: Array, y: Array, bias: float = 0, *, queue: Queue | None = None) -> float:
    """bias plus the sum of the products of float32 vectors, in float64."""
    result: float = bias + run(queue, "sdsdot", (x, y))
    return result


def gemv(
    a: Array, x: Array, y: Array = None, alpha: complex = 1, beta: complex = 0, *, queue: Queue | None = None
) -> Array:
    """y = alpha a x + beta y. With a structured, banded or packed `a`, this is gbmv, symv, hpmv and the rest."""
    return run(queue, "gemv", (a, x) if y is None else (a, x, y), (alpha, beta))


def trmv(a: Array, x: Array, *, queue: Queue | None = None) -> Array:
    """x = a x for a triangular `a`, which may be banded or packed."""
    return run(queue, "trmv", (a, x))


def trsv(a: Array, x: Array, *, queue: Queue | None = None) -> Array:
    """x = a⁻¹ x for a triangular `a`, which may be banded or packed."""
    return run(queue, "trsv", (a, x))


def ger(x: Array, y: Array, a: Array, alpha: complex = 1, *, queue: Queue | None = None) -> Array:
    """a += alpha x yᵀ. Pass conj(y) for yᴴ."""
    return run(queue, "ger", (x, y, a), (alpha, 1))


def syr(x: Array, a: Array, alpha: complex = 1, *, queue: Queue | None = None) -> Array:
    """a += alpha x xᵀ for a symmetric `a`, or alpha x xᴴ for a Hermitian one. It may be packed."""
    return run(queue, "syr", (x, a), (alpha, 1))


def syr2(x: Array, y: Array, a: Array, alpha: complex = 1, *, queue: Queue | None = None) -> Array:
    """As syr, for alpha x yᵀ and its mirror image."""
    return run(queue, "syr2", (x, y, a), (alpha, 1))


def gemm(
    a: Array, b: Array, c: Array = None, alpha: complex = 1, beta: complex = 0, *, queue: Queue | None = None
) -> Array:
    """c = alpha a b + beta c. With a structured factor, this is symm or hemm.

    16-bit floats give their own type or float32, and bytes give int32 or float32.
    """
    return run(queue, "gemm", (a, b) if c is None else (a, b, c), (alpha, beta))


def gemm_bias(
    a: Array,
    b: Array,
    bias: Array,
    c: Array = None,
    alpha: float = 1,
    beta: float = 0,
    offsets: tuple[int, int] = (0, 0),
    *,
    queue: Queue | None = None,
) -> Array:
    """c = alpha (a - offsets[0]) (b - offsets[1]) + beta c + bias, from bytes to int32. `bias` is broadcast."""
    if c is None:
        if beta != 0:
            raise InvalidError("`beta` must be zero unless `c` is given")
        left, right = shape_of(a, "a"), shape_of(b, "b")
        c = new(a, (*(left[:-2] or right[:-2]), left[-2], right[-1]), "int32")
    bias = transposed(bias) if len(shape_of(bias, "bias", 0)) == 1 else bias
    run(queue, "gemm_bias", (a, b, c, bias), (alpha, beta, *offsets))
    return array_of(c)


def gemmt(a: Array, b: Array, c: Array, alpha: complex = 1, beta: complex = 0, *, queue: Queue | None = None) -> Array:
    """As gemm, on the triangle that `c` stores."""
    return run(queue, "gemmt", (a, b, c), (alpha, beta))


def syrk(a: Array, c: Array, alpha: complex = 1, beta: complex = 0, *, queue: Queue | None = None) -> Array:
    """c = alpha a aᵀ + beta c for a symmetric `c`, or with aᴴ for a Hermitian one."""
    return run(queue, "syrk", (a, c), (alpha, beta))


def syr2k(a: Array, b: Array, c: Array, alpha: complex = 1, beta: complex = 0, *, queue: Queue | None = None) -> Array:
    """As syrk, for alpha a bᵀ and its mirror image."""
    return run(queue, "syr2k", (a, b, c), (alpha, beta))


def trmm(a: Array, b: Array, alpha: complex = 1, side: Side = "left", *, queue: Queue | None = None) -> Array:
    """b = alpha a b or alpha b a for a triangular `a`."""
    return run(queue, "trmm", (a, b), (alpha,), (side, "no", 0, False))


def trsm(a: Array, b: Array, alpha: complex = 1, side: Side = "left", *, queue: Queue | None = None) -> Array:
    """b = alpha a⁻¹ b or alpha b a⁻¹ for a triangular `a`."""
    return run(queue, "trsm", (a, b), (alpha,), (side, "no", 0, False))


def dgmm(x: Array, a: Array, c: Array = None, side: Side = "left", *, queue: Queue | None = None) -> Array:
    """c = diag(x) a or a diag(x)"""
    c = new(a, shape_of(a, "a")) if c is None else c
    return run(queue, "dgmm", (x, a, c), None, (side, "no", 0, False))


def omatadd(
    a: Array, b: Array, c: Array = None, alpha: complex = 1, beta: complex = 1, *, queue: Queue | None = None
) -> Array:
    """c = alpha a + beta b"""
    return run(queue, "omatadd", (a, b) if c is None else (a, b, c), (alpha, beta))


def imatcopy(a: Array, alpha: complex = 1, *, queue: Queue | None = None) -> Array:
    """Stores alpha a row by row in the memory of `a`, which must be contiguous. Pass transposed(a) to transpose."""
    return run(queue, "imatcopy", (a, flat(array_of(a), "a").reshape(shape_of(a, "a"))), (alpha,))
