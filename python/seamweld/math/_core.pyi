from collections.abc import Sequence
from typing import Any, final

__all__ = ["Queue", "State", "givens", "modified_givens", "modified_matrix", "run"]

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
    def fill(self, queue: Queue | None, out: Any, name: str, parameters: tuple[float, ...]) -> None: ...

def run(
    queue: Queue | None,
    routine: str,
    operands: tuple[Any, ...],
    factors: tuple[complex, ...] | None = None,
    options: tuple[str, str, int, bool] | None = None,
    infos: Any = None,
) -> Any:
    """Runs a routine, and makes its last operand if that is left out. Returns its number, or else that array."""

def givens(a: complex, b: complex, is_complex: bool) -> tuple[complex, float, complex]: ...
def modified_givens(d1: float, d2: float, x1: float, y1: float) -> tuple[list[float], list[float]]: ...
def modified_matrix(parameters: Sequence[float]) -> list[complex] | None: ...
