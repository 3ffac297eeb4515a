"""Random numbers. On the native back end a seed gives one stream, on any device and for any number of threads."""

from __future__ import annotations

import copy
import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias

from seamweld._types import InvalidError
from seamweld.math._core import Queue, State
from seamweld.math._types import Array

Algorithm: TypeAlias = Literal["philox4x32x10", "mrg32k3a", "mcg31m1", "mcg59"]
Method: TypeAlias = Literal["box_muller", "icdf"]


def _words(number: int, name: str, most: int | None = None) -> list[int]:
    number = operator.index(number)
    count = (number.bit_length() + 63) // 64
    if number < 0 or count > (most or count):
        raise InvalidError(f"`{name}` must not be negative" + (f", and must fit {64 * most} bits" if most else ""))
    return [number >> 64 * word & (1 << 64) - 1 for word in range(max(count, 1))]


class Generator:
    """A stream of random numbers, equal to oneMKL's for the same algorithm and seed.

    Each method takes `out`: a contiguous array to fill, which may be on a GPU, or the shape of a new NumPy array of
    float64 or int32. It returns that array.
    """

    def __init__(
        self, seed: int | Sequence[int] = 1, algorithm: Algorithm = "philox4x32x10", *, queue: Queue | None = None
    ) -> None:
        words = seed if isinstance(seed, Sequence) else [seed]
        self._state = State(algorithm, [_words(word, "seed", 1)[0] for word in words])
        self._raw_type = "uint64" if algorithm == "mcg59" else "uint32"
        self._queue = queue

    def copy(self) -> Generator:
        """A generator that repeats this one's stream from here."""
        return copy.copy(self)

    def __copy__(self) -> Generator:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, _state=self._state.copy())
        return other

    def __deepcopy__(self, memo: dict[int, object]) -> Generator:
        """The queue is shared, since it never changes."""
        return copy.copy(self)

    def skip_ahead(self, outputs: int) -> None:
        """Moves past any number of outputs.

        A value takes one, but Box and Muller's method, gamma and beta unless a shape is 1, and Poisson from a mean of
        10 make two values of two outputs. For those only an even skip gives the values of the whole draw, and any skip
        but 0 drops a pair that is half drawn.
        """
        self._state.skip_ahead(_words(outputs, "outputs"))

    def leapfrog(self, first: int, stride: int) -> None:
        """Keeps only the outputs first, first + stride, and so on. Only MCG31m1 and MCG59 can.

        Values that come in pairs (see skip_ahead) and rejected integers depend on two outputs, so they are then no
        subsequence of the whole draw. A pair that is half drawn is dropped.
        """
        self._state.leapfrog(_words(first, "first", 1)[0], _words(stride, "stride", 1)[0])

    def uniform(self, out: Array, low: float = 0, high: float = 1, *, accurate: bool = False) -> Array:
        """Floats from low to high. Rounding may reach a bound, or unless `accurate` pass it."""
        return self._state.fill(self._queue, out, "float64", "uniform accurate" if accurate else "uniform", (low, high))

    def integers(self, out: Array, low: int, high: int) -> Array:
        """int32 from low to high - 1, all equally likely."""
        return self._state.fill(self._queue, out, "int32", "integers", (low, high))

    def gaussian(self, out: Array, mean: float = 0, deviation: float = 1, *, method: Method = "box_muller") -> Array:
        return self._state.fill(self._queue, out, "float64", f"gaussian {method}", (mean, deviation))

    def lognormal(
        self,
        out: Array,
        mean: float = 0,
        deviation: float = 1,
        shift: float = 0,
        scale: float = 1,
        *,
        method: Method = "box_muller",
    ) -> Array:
        """shift + scale exp(x), where x is Gaussian."""
        return self._state.fill(self._queue, out, "float64", f"lognormal {method}", (mean, deviation, shift, scale))

    def exponential(self, out: Array, shift: float = 0, scale: float = 1) -> Array:
        return self._state.fill(self._queue, out, "float64", "exponential", (shift, scale))

    def gamma(self, out: Array, shape: float, shift: float = 0, scale: float = 1) -> Array:
        return self._state.fill(self._queue, out, "float64", "gamma", (shape, shift, scale))

    def beta(self, out: Array, p: float, q: float, shift: float = 0, scale: float = 1) -> Array:
        return self._state.fill(self._queue, out, "float64", "beta", (p, q, shift, scale))

    def bernoulli(self, out: Array, probability: float) -> Array:
        return self._state.fill(self._queue, out, "int32", "bernoulli", (probability,))

    def geometric(self, out: Array, probability: float) -> Array:
        """The failures before the first success."""
        return self._state.fill(self._queue, out, "int32", "geometric", (probability,))

    def poisson(self, out: Array, mean: float) -> Array:
        return self._state.fill(self._queue, out, "int32", "poisson", (mean,))

    def bits(self, out: Array) -> Array:
        """The generator's own outputs: uint32, or uint64 from MCG59."""
        return self._state.fill(self._queue, out, self._raw_type, "bits", ())

    def uniform_bits(self, out: Array) -> Array:
        """uint32 or uint64 in which every bit is uniform. Only from Philox and MCG59."""
        return self._state.fill(self._queue, out, "uint32", "uniform bits", ())
