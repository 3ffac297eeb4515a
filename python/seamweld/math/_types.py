"""Operands with a structure, exceptions, and what the routines share."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from seamweld._types import Error, InvalidError

Array: TypeAlias = Any
"""A NumPy array or a DLPack tensor, with any strides. A further leading axis makes it a batch."""
Side: TypeAlias = Literal["left", "right"]
Transpose: TypeAlias = Literal["no", "yes", "adjoint"]
Triangle: TypeAlias = Literal["lower", "upper"]


class LinAlgError(Error, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or an iteration did not converge."""

    matrix: int | None
    """Its place in the batch, if it is in one."""
    index: int | None
    """The pivot that failed, from 0."""


class LibraryError(Error, OSError):
    """A back end's library cannot be loaded."""


class Operand(NamedTuple):
    """An array and what it stands for. The functions of this module make them."""

    array: Array
    structure: str = "general"
    is_lower: bool = True
    is_transposed: bool = False
    is_conjugated: bool = False
    band: tuple[int, int] | None = None
    is_packed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the matrix or the batch that is meant."""
        shape = tuple(self.array.shape)
        if self.is_packed:
            return (*shape[:-1], *[math.isqrt(2 * shape[-1])] * 2)
        if self.band:
            shape = (*shape[:-2], self.band[0], shape[-1])
        return (*shape[:-2], *shape[:-3:-1]) if self.is_transposed else shape


def _operand(a: Array) -> Operand:
    return a if isinstance(a, Operand) else Operand(a)


def _structured(a: Array, triangle: Triangle, structure: str) -> Operand:
    if triangle not in ("lower", "upper"):
        raise InvalidError(f"`triangle` must be 'lower' or 'upper', not {triangle!r}")
    if isinstance(a, Operand):
        return a._replace(structure=structure, is_lower=(triangle == "lower") != a.is_transposed)
    return Operand(a, structure, triangle == "lower")


def symmetric(a: Array, triangle: Triangle = "lower") -> Operand:
    """The symmetric matrix of which `a` holds one triangle."""
    return _structured(a, triangle, "symmetric")


def hermitian(a: Array, triangle: Triangle = "lower") -> Operand:
    """The Hermitian matrix of which `a` holds one triangle."""
    return _structured(a, triangle, "hermitian")


def triangular(a: Array, triangle: Triangle = "lower", *, unit: bool = False) -> Operand:
    """One triangle of `a`, with ones for its diagonal if `unit`."""
    return _structured(a, triangle, "unit triangular" if unit else "triangular")


def banded(bands: Array, above: int, rows: int | None = None) -> Operand:
    """The matrix whose element (i, j) is `bands[above + i - j, j]`, as in SciPy. `bands` is in Fortran's order."""
    return Operand(bands, band=(bands.shape[-1] if rows is None else rows, above))


def packed(elements: Array) -> Operand:
    """The triangle whose columns follow each other in `elements`. It needs a structure, such as `symmetric`."""
    return Operand(elements, is_packed=True)


def transposed(a: Array) -> Operand:
    """The transpose, with no copy."""
    operand = _operand(a)
    return operand._replace(is_transposed=not operand.is_transposed)


def conj(a: Array) -> Operand:
    """The complex conjugate, with no copy."""
    operand = _operand(a)
    return operand._replace(is_conjugated=not operand.is_conjugated)


def adjoint(a: Array) -> Operand:
    """The conjugate transpose, with no copy."""
    return conj(transposed(a))


def array_of(a: Array) -> Array:
    return a.array if isinstance(a, Operand) else a


def shape_of(a: Array, name: str, axes: int = 2) -> tuple[int, ...]:
    """The shape of `a`, which must have at least so many axes."""
    shape: tuple[int, ...] = getattr(a, "shape", ())
    if len(shape) < axes:
        raise InvalidError(f"`{name}` must be a NumPy array or a DLPack tensor of at least {axes} axes")
    return shape


@functools.cache
def type_name(dtype: Any) -> str:
    """NumPy's name for any library's type. None is float64."""
    name = str(dtype).removeprefix("torch.")
    return name if name.isalnum() and dtype is not None else np.dtype(dtype).name


def real_type(a: Array) -> str:
    name = type_name(array_of(a).dtype)
    return {"complex64": "float32", "complex128": "float64"}.get(name, name)


def new(like: Array, shape: tuple[int, ...], dtype: str | None = None) -> Array:
    """An array of the same library and device as `like`, with unspecified elements."""
    if isinstance(like, np.ndarray):
        return np.empty(shape, dtype or like.dtype)
    if isinstance(like, Operand):
        return new(like.array, shape, dtype)
    roots = (kind.__module__.partition(".")[0] for kind in reversed(type(like).__mro__))
    library = next((sys.modules[root] for root in roots if hasattr(sys.modules[root], "empty")), None)
    if library is None:
        raise InvalidError(f"cannot make a result like {type(like).__name__}; pass one")
    wanted = getattr(library, dtype) if dtype else like.dtype
    return like.new_empty(shape, dtype=wanted) if hasattr(like, "new_empty") else library.empty(shape, dtype=wanted)


def flat(array: Array, name: str) -> Array:
    """A view of a contiguous array as a vector."""
    if not (array.is_contiguous() if hasattr(array, "is_contiguous") else array.flags.c_contiguous):
        raise InvalidError(f"`{name}` must be contiguous")
    return array.reshape(-1)


def to_fill(out: Array, dtype: str) -> tuple[Array, Array]:
    """The array that a generator's `out` stands for, and a view of it as a vector."""
    if isinstance(out, (int, np.integer, tuple, list)):
        out = np.empty(out, dtype)
    elif not hasattr(out, "__dlpack__"):
        raise InvalidError(f"`out` must be an array or a shape, not {type(out).__name__}")
    return out, out if getattr(out, "ndim", 1) == 1 else flat(out, "out")
