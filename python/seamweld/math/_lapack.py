"""LAPACK. Routines work in place, and factors have LAPACK's formats, so pivots count from 1.

A routine that fails raises LinAlgError for the first matrix of a batch that did, after doing them all. With `infos`, a
vector of int32, it stores LAPACK's `info` for each matrix there instead. A Hermitian operand that is given as a plain
array stands for its lower triangle.
"""

from __future__ import annotations

from typing import Literal

from seamweld._types import InvalidError
from seamweld.math._core import Queue, run
from seamweld.math._types import (
    Array,
    Side,
    Transpose,
    array_of,
    new,
    real_type,
    shape_of,
)


def _vector(a: Array, dtype: str | None = None, less: int = 0) -> Array:
    """A vector for each matrix, as long as its shorter side."""
    shape = shape_of(a, "a")
    return new(a, (*shape[:-2], max(min(shape[-2:]) - less, 0)), dtype)


def getrf(a: Array, *, infos: Array = None, queue: Queue | None = None) -> Array:
    """a = p l u. Returns the pivots."""
    return run(queue, "getrf", (a,), None, None, infos)


def getrs(a: Array, pivots: Array, b: Array, transpose: Transpose = "no", *, queue: Queue | None = None) -> Array:
    """Solves for `b` with the factors that getrf gave."""
    return run(queue, "getrs", (a, pivots, b), None, ("left", transpose, 0, False))


def getri(a: Array, pivots: Array, *, infos: Array = None, queue: Queue | None = None) -> Array:
    """Replaces the factors that getrf gave with the inverse."""
    run(queue, "getri", (a, pivots), None, None, infos)
    return array_of(a)


def gesv(a: Array, b: Array, *, infos: Array = None, queue: Queue | None = None) -> Array:
    """Factors `a` as getrf does, and solves for `b`, which it returns."""
    return run(queue, "gesv", (a, b), None, None, infos)


def potrf(a: Array, *, infos: Array = None, queue: Queue | None = None) -> Array:
    """a = l lᴴ or uᴴ u, in the triangle that `a` stores. The other is left as it is."""
    return run(queue, "potrf", (a,), None, None, infos)


def potrs(a: Array, b: Array, *, queue: Queue | None = None) -> Array:
    """Solves for `b` with the `a` that potrf factored."""
    return run(queue, "potrs", (a, b))


def potri(a: Array, *, infos: Array = None, queue: Queue | None = None) -> Array:
    """Replaces the factor that potrf gave with that triangle of the inverse."""
    return run(queue, "potri", (a,), None, None, infos)


def sytrf(a: Array, *, infos: Array = None, queue: Queue | None = None) -> Array:
    """Bunch and Kaufman's factorisation of a symmetric or Hermitian `a`. Returns the pivots."""
    return run(queue, "sytrf", (a,), None, None, infos)


def trtrs(a: Array, b: Array, *, infos: Array = None, queue: Queue | None = None) -> Array:
    """Solves for `b` with a triangular `a`, unless that is singular."""
    return run(queue, "trtrs", (a, b), None, None, infos)


def gels(a: Array, b: Array, transpose: Transpose = "no", *, infos: Array = None, queue: Queue | None = None) -> Array:
    """Least squares for an `a` of full rank. `b` is as long as its longer side, and starts with the solution."""
    return run(queue, "gels", (a, b), None, ("left", transpose, 0, False), infos)


def geqrf(a: Array, *, queue: Queue | None = None) -> Array:
    """a = q r, with q as reflectors. Returns their taus."""
    return run(queue, "geqrf", (a,))


def gerqf(a: Array, *, queue: Queue | None = None) -> Array:
    """a = r q, with q as reflectors. Returns their taus."""
    return run(queue, "gerqf", (a,))


def orgqr(a: Array, taus: Array, *, queue: Queue | None = None) -> Array:
    """Replaces the reflectors that geqrf gave with the leading columns of q."""
    run(queue, "orgqr", (a, taus))
    return array_of(a)


def ormqr(
    a: Array, taus: Array, c: Array, side: Side = "left", transpose: Transpose = "no", *, queue: Queue | None = None
) -> Array:
    """Multiplies `c` by the q of geqrf. `a` has a column for each reflector."""
    return run(queue, "ormqr", (a, taus, c), None, (side, transpose, 0, False))


def ormrq(
    a: Array, taus: Array, c: Array, side: Side = "left", transpose: Transpose = "no", *, queue: Queue | None = None
) -> Array:
    """Multiplies `c` by the q of gerqf. `a` has a row for each reflector."""
    return run(queue, "ormrq", (a, taus, c), None, (side, transpose, 0, False))


def sytrd(a: Array, *, queue: Queue | None = None) -> tuple[Array, Array, Array]:
    """a = q t qᴴ for a Hermitian `a`. Returns the diagonal of t, what is beside that, and the taus of q."""
    results = _vector(a, real_type(a)), _vector(a, real_type(a), 1), _vector(a, less=1)
    run(queue, "sytrd", (a, *results))
    return results


def orgtr(a: Array, taus: Array, *, queue: Queue | None = None) -> Array:
    """Replaces the `a` that sytrd reduced with q."""
    run(queue, "orgtr", (a, taus))
    return array_of(a)


def ormtr(
    a: Array, taus: Array, c: Array, side: Side = "left", transpose: Transpose = "no", *, queue: Queue | None = None
) -> Array:
    """Multiplies `c` by the q of sytrd."""
    return run(queue, "ormtr", (a, taus, c), None, (side, transpose, 0, False))


def gebrd(a: Array, *, queue: Queue | None = None) -> tuple[Array, Array, Array, Array]:
    """a = q b pᴴ. Returns the diagonal of b, what is beside that, and the taus of q and of p."""
    results = _vector(a, real_type(a)), _vector(a, real_type(a), 1), _vector(a), _vector(a)
    run(queue, "gebrd", (a, *results))
    return results


def orgbr(a: Array, taus: Array, reduced_length: int, side: Side = "left", *, queue: Queue | None = None) -> Array:
    """Replaces gebrd's reflectors with q, given its matrix's columns; or on the right with pᴴ, given its rows."""
    run(queue, "orgbr", (a, taus), None, (side, "no", reduced_length, False))
    return array_of(a)


def syevd(a: Array, vectors: bool = True, *, infos: Array = None, queue: Queue | None = None) -> Array:
    """Returns the eigenvalues of a Hermitian `a`, ascending. It is overwritten, by the eigenvectors if `vectors`."""
    return run(queue, "syevd", (a,), None, ("left", "no", 0, vectors), infos)


def sygvd(
    a: Array,
    b: Array,
    vectors: bool = True,
    kind: Literal[1, 2, 3] = 1,
    *,
    infos: Array = None,
    queue: Queue | None = None,
) -> Array:
    """As syevd, for a x = λ b x, a b x = λ x or b a x = λ x. `b` is positive definite, and is left factored."""
    if kind not in (1, 2, 3):
        raise InvalidError(f"`kind` must be 1, 2 or 3, not {kind!r}")
    return run(queue, "sygvd", (a, b), None, ("left", "no", int(kind), vectors), infos)


def gesvd(
    a: Array, vectors: Literal["thin", "full", "none"] = "thin", *, infos: Array = None, queue: Queue | None = None
) -> tuple[Array, Array, Array]:
    """Returns u, the singular values and vt. `a` may be overwritten."""
    *batch, rows, columns = shape_of(a, "a")
    counts = {"thin": (min(rows, columns),) * 2, "full": (rows, columns), "none": (0, 0)}.get(vectors)
    if counts is None:
        raise InvalidError(f"`vectors` must be 'thin', 'full' or 'none', not {vectors!r}")
    u, values, vt = new(a, (*batch, rows, counts[0])), _vector(a, real_type(a)), new(a, (*batch, counts[1], columns))
    run(queue, "gesvd", (a, values, u, vt), None, None, infos)
    return u, values, vt
