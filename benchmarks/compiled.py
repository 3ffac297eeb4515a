"""Times the fusion cases and the models through `torch.compile`, beside Inductor and eager mode."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import fusion_cases
import harness
import model_cases
import torch


def race(
    table: harness.Comparison, label: str, function: Callable[..., Any], tensors: Sequence[Any], rounds: int
) -> None:
    torch.compiler.reset()
    functions = {
        name: function if name == "eager" else torch.compile(function, backend=name, dynamic=False)
        for name in (harness.OURS, *table.peers)
    }
    calls = {name: partial(contender, *tensors) for name, contender in functions.items()}
    expected = fusion_cases.as_tuple(function(*tensors))
    for name, call in calls.items():
        harness.check(f"{name} on {label}", fusion_cases.as_tuple(call()), expected)
    table.add(label, harness.race(calls, rounds))


def first_output(module: Any, *tensors: Any) -> Any:
    return module(**dict(zip([module.main_input_name, "attention_mask"], tensors, strict=False)))[0]


def main() -> None:
    parser = harness.options(__doc__, [*fusion_cases.CASES, *model_cases.CASES], ["eager", "inductor"])
    parser.add_argument("--size", nargs="+", help="such as small, 1x128 or 4 (default: each case's own)")
    settings = parser.parse_args()
    torch.set_grad_enabled(False)
    for threads in settings.threads:
        torch.set_num_threads(threads)
        table = harness.Comparison(f"torch.compile, threads: {threads} (µs a call)", settings.peers, 1e-6)
        for name in settings.case:
            model = model_cases.CASES.get(name)
            function = partial(first_output, model.module()) if model else fusion_cases.CASES[name].function
            for size in model.sizes if model else fusion_cases.SIZES:
                if size in (settings.size or [size]):
                    feeds = model.feeds(size) if model else fusion_cases.CASES[name].arguments(size)
                    race(
                        table,
                        f"{name} {size}",
                        function,
                        [torch.as_tensor(array) for array in feeds.values()],
                        settings.rounds,
                    )
        table.finish()


if __name__ == "__main__":
    main()
