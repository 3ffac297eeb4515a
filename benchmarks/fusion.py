"""Times the fusion cases beside eager PyTorch, Inductor, ONNX Runtime and OpenVINO."""

import argparse
from collections.abc import Sequence

import harness
import torch
from engines import ENGINES, Call
from fusion_cases import CASES, SIZES, Case, as_tuple


def contender(name: str, case: Case, size: str, threads: int, settings: argparse.Namespace) -> Call:
    """A call of one case on one engine, which has been checked against PyTorch in float64."""
    arguments = case.arguments(size)
    tensors = list(arguments.values())
    if name in ENGINES:
        session = ENGINES[name]()(case.onnx_file(size, settings.folder), threads)
        call = session({key: tensor.numpy() for key, tensor in arguments.items()})
    else:
        function = case.function
        if name == "inductor":
            torch.compiler.reset()
            function = torch.compile(function, dynamic=False)

        def call() -> Sequence[torch.Tensor]:
            return as_tuple(function(*tensors))

    harness.check(f"{name} on {case.function.__name__}", call(), case.exact_results(size))
    return call


def main() -> None:
    parser = harness.options(__doc__, CASES, ["eager", "inductor", "onnxruntime", "openvino"])
    parser.add_argument("--size", nargs="+", choices=list(SIZES), default=list(SIZES))
    settings = parser.parse_args()
    torch.set_grad_enabled(False)
    for threads in settings.threads:
        torch.set_num_threads(threads)
        for size in settings.size:
            table = harness.Comparison(f"Fusion, {size}, threads: {threads} (µs a call)", settings.peers, 1e-6)
            for name in settings.case:
                names = [harness.OURS, *settings.peers]
                calls = {engine: contender(engine, CASES[name], size, threads, settings) for engine in names}
                table.add(name, harness.race(calls, settings.rounds))
            table.finish()


if __name__ == "__main__":
    main()
