from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, final, overload

from numpy.typing import ArrayLike, NDArray

from seamweld._types import Plan, Port

__all__ = ["Cancellation", "Model", "__version__", "compile", "main"]
__version__: str

class _DLPack(Protocol):
    def __dlpack__(self) -> Any: ...

_Buffer = TypeVar("_Buffer", bound=_DLPack)
_Feed: TypeAlias = Mapping[str, ArrayLike | _DLPack]
_Shapes: TypeAlias = Mapping[str, Sequence[int]]

def compile(
    model: str | PathLike[str] | bytes | bytearray,
    *,
    device: str = "cpu",
    threads: int | None = None,
    interpret: bool = False,
) -> Model: ...
def main(words: Sequence[str]) -> int: ...

@final
class Cancellation:
    def cancel(self) -> None: ...
    @property
    def cancelled(self) -> bool: ...

@final
class Model:
    @overload
    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: _Feed,
        *,
        out: None = None,
        cancellation: Cancellation | None = None,
    ) -> list[NDArray[Any]]: ...
    @overload
    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: _Feed,
        *,
        out: Iterable[_Buffer],
        cancellation: Cancellation | None = None,
    ) -> list[_Buffer]: ...
    def verify(self, output_names: Iterable[str] | None, input_feed: _Feed) -> list[NDArray[Any]]: ...
    def prepare(self, shapes: _Shapes, output_names: Iterable[str] | None = None) -> Plan: ...
    def emit(self, stage: Literal["graph", "plan", "kernel", "asm"], shapes: _Shapes) -> str: ...
    def save(self, path: str | PathLike[str], shapes: _Shapes) -> list[str]: ...
    def get_inputs(self) -> list[Port]: ...
    def get_outputs(self) -> list[Port]: ...
    @property
    def metadata(self) -> dict[str, str]: ...
    @property
    def threads(self) -> int: ...
    @property
    def target(self) -> str: ...
    @property
    def plans_built(self) -> int: ...
