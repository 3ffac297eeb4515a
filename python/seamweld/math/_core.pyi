from collections.abc import Sequence
from typing import Any, final

__all__ = [
    "Queue",
    "State",
    "asum",
    "axpby",
    "axpy",
    "copy",
    "dot",
    "givens",
    "iamax",
    "iamin",
    "modified_givens",
    "modified_matrix",
    "nrm2",
    "omatcopy",
    "run",
    "scal",
    "swap",
]

@final
class Queue:
    """A device and the back ends that serve its routines."""

    def __new__(cls, device: str = "cpu", backend: str = "native", threads: int | None = None) -> Queue:
        """`backend` is "native", "system", "system:LIBRARY[,LIBRARY]" or "vendor". What it lacks falls to the next."""

    def backend_of(self, routine: str, dtype: Any = None, order: int = 1000) -> str:
        """The name of the back end that serves a routine, such as "gemm", for a type and a number of rows."""

@final
class State:
    def __new__(cls, algorithm: str, seed: Sequence[int]) -> State: ...
    def copy(self) -> State: ...
    def skip_ahead(self, words: Sequence[int]) -> None: ...
    def leapfrog(self, first: int, stride: int) -> None: ...
    def fill(self, queue: Queue | None, out: Any, dtype: str, name: str, parameters: tuple[float, ...], /) -> Any:
        """Fills and returns `out`, or an array of `dtype` if that is a shape."""

def run(
    queue: Queue | None,
    routine: str,
    operands: tuple[Any, ...],
    factors: tuple[complex, ...] | None = None,
    options: tuple[str, str, int, bool] | None = None,
    infos: Any = None,
    /,
) -> Any:
    """Runs a routine. If an operand is left out, it makes that: the last, or the pivots of `gesv`.

    Returns the routine's number, or else its last array.
    """

def axpy(x: Any, y: Any, alpha: complex = 1, *, queue: Queue | None = None) -> Any:
    """y += alpha x"""

def axpby(x: Any, y: Any, alpha: complex = 1, beta: complex = 1, *, queue: Queue | None = None) -> Any:
    """y = alpha x + beta y"""

def copy(x: Any, y: Any, *, queue: Queue | None = None) -> Any:
    """y = x"""

def omatcopy(a: Any, b: Any = None, alpha: complex = 1, *, queue: Queue | None = None) -> Any:
    """b = alpha a"""

def scal(x: Any, alpha: complex, *, queue: Queue | None = None) -> Any:
    """x *= alpha"""

def swap(x: Any, y: Any, *, queue: Queue | None = None) -> None:
    """Exchanges the elements of x and y."""

def dot(x: Any, y: Any, *, queue: Queue | None = None) -> complex:
    """The sum of the products. Pass conj(x) for the inner product of complex vectors."""

def asum(x: Any, *, queue: Queue | None = None) -> float:
    """The sum of the absolute values of the real and imaginary parts."""

def nrm2(x: Any, *, queue: Queue | None = None) -> float:
    """The Euclidean norm. Nothing overflows or underflows on the way."""

def iamax(x: Any, *, queue: Queue | None = None) -> int:
    """The position of the first element with the greatest |re| + |im|."""

def iamin(x: Any, *, queue: Queue | None = None) -> int:
    """The position of the first element with the least |re| + |im|."""

def givens(a: complex, b: complex, is_complex: bool) -> tuple[complex, float, complex]: ...
def modified_givens(d1: float, d2: float, x1: float, y1: float) -> tuple[list[float], list[float]]: ...
def modified_matrix(parameters: Sequence[float]) -> list[complex] | None: ...
