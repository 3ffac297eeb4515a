from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, final, overload

from numpy.typing import ArrayLike, NDArray

from seamweld._types import Completion, Explanation, Plan, Port, Scope
from seamweld.transfer import Engine

__all__ = [
    "Cancellation",
    "DeviceArray",
    "Kernel",
    "LanguageModel",
    "Model",
    "Region",
    "__version__",
    "aten_operators",
    "card_count",
    "check_aten",
    "compile",
    "compile_aten",
    "main",
]
__version__: str

class _DLPack(Protocol):
    def __dlpack__(self) -> Any: ...

_Buffer = TypeVar("_Buffer", bound=_DLPack)
_Feed: TypeAlias = Mapping[str, ArrayLike | _DLPack]
_Flag: TypeAlias = bool | int | str | Sequence[int] | None
_Prompt: TypeAlias = str | Iterable[int] | Iterable[Mapping[str, str]]
_Shapes: TypeAlias = Mapping[str, Sequence[int]]

def compile(
    model: str | PathLike[str] | bytes | bytearray,
    *,
    device: str = "cpu",
    precision: str = "f32",
    target: str | None = None,
    threads: int | None = None,
    super_kernel: str = "auto",
    scopes: Sequence[str | Scope] = ...,
    tune: bool = False,
    interpret: bool = False,
    entry: str | None = None,
    split: int | None = None,
    **flags: _Flag,
) -> Model: ...
def aten_operators() -> list[str]: ...
def card_count() -> int: ...
def check_aten(program: tuple[Any, ...], shapes: list[list[int]]) -> list[list[int]]: ...
def compile_aten(
    program: tuple[Any, ...],
    device: str,
    precision: str,
    threads: int | None,
    super_kernel: str = "auto",
    scopes: Sequence[Scope] = ...,
    interpret: bool = False,
    tune: bool = False,
) -> Model: ...
def main(words: Sequence[str]) -> int: ...

@final
class Cancellation:
    def cancel(self) -> None: ...
    @property
    def cancelled(self) -> bool: ...

@final
class DeviceArray:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...

@final
class Kernel:
    def __new__(
        cls,
        source: str | PathLike[str] | bytes | bytearray,
        *,
        device: str = "cpu",
        target: str | None = None,
        threads: int | None = None,
        tune: bool = False,
        interpret: bool = False,
        entry: str | None = None,
        split: int | None = None,
        names: Sequence[str] = ...,
        num_warps: int | None = None,
        num_stages: int | None = None,
        **flags: _Flag,
    ) -> Kernel: ...
    def launch(self, grid: Sequence[int] | None, *arguments: Any) -> None: ...
    def explain(self, grid: Sequence[int] | None, *arguments: Any) -> Explanation: ...
    def emit(self, stage: str) -> str: ...
    def save(self, path: str | PathLike[str]) -> None: ...
    def get_inputs(self) -> list[Port]: ...
    def get_outputs(self) -> list[Port]: ...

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
    ) -> list[Any]: ...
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
    def trace(self, output_names: Iterable[str] | None, input_feed: _Feed) -> str: ...
    def explain(
        self, output_names: Iterable[str] | None, input_feed: _Feed, *, title: str = "Model"
    ) -> Explanation: ...
    def prepare(self, shapes: _Shapes, output_names: Iterable[str] | None = None) -> Plan: ...
    def emit(self, stage: Literal["graph", "plan", "kernel", "asm", "ptx", "hfusion"], shapes: _Shapes) -> str: ...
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

@final
class LanguageModel:
    def __new__(
        cls,
        model: str | PathLike[str],
        *,
        revision: str = "main",
        dtype: str | None = None,
        device: str = "cpu",
        threads: int | None = None,
        super_kernel: str = "auto",
        interpret: bool = False,
        progress: Callable[[str, int, int], object] | None = None,
    ) -> LanguageModel: ...
    @property
    def context(self) -> int: ...
    def use_prefill(
        self, ticket: bytes | None, *, timeout: float | None = None, encrypt: bool | None = None
    ) -> None: ...
    def serve_prefill(self, engine: Engine, *, cancellation: Cancellation | None = None) -> None: ...
    def encode(self, prompt: _Prompt, *, raw: bool = False) -> list[int]: ...
    def logits(self, prompt: _Prompt, *, raw: bool = False) -> NDArray[Any]: ...
    def trace(self, prompt: _Prompt, *, raw: bool = False) -> str: ...
    def generate(
        self,
        prompts: Iterable[_Prompt],
        *,
        raw: bool = False,
        max_tokens: int = 256,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_tokens: Sequence[int] | None = None,
        on_text: Callable[[int, str], object] | None = None,
    ) -> list[Completion]: ...

@final
class Region:
    def __new__(
        cls, model: Model, example: Any, inputs: Sequence[Any], outputs: Sequence[Any], conform: Any
    ) -> Region: ...
    def __call__(self, *arguments: Any) -> list[Any]: ...
