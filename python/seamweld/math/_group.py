"""Grouped batches: problems that differ in size or lie apart."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from seamweld._types import InvalidError
from seamweld.math._types import LinAlgError

Result = TypeVar("Result")


def group(routine: Callable[..., Result], *arguments: Sequence[Any], **options: Any) -> list[Result]:
    """Calls `routine` on each problem in turn, as in `group(gemm, lefts, rights, alpha=2)`.

    Each of `arguments` has an entry for every problem, and all problems share the `options`.
    """
    lengths = [len(argument) for argument in arguments]
    if len(set(lengths)) > 1:
        raise InvalidError(f"`arguments` must have one length, but they have {lengths}")
    results = []
    for place, problem in enumerate(zip(*arguments, strict=True)):
        try:
            results.append(routine(*problem, **options))
        except (InvalidError, LinAlgError) as error:
            error.args = (f"problem {place}: {error}",)
            raise
    return results
