"""Times portable code beside AVX2 code, on an x86 that has both."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import fusion_cases
import harness
import model_cases
import seamweld
from engines import Call, Feeds

INSTRUCTION_SETS = ["avx2", "portable", "sse4"]
CASES = ["add_layer_norm", "bias_gelu", "masked_softmax", "rotary", "transpose_add", "minilm", "resnet50"]


def inputs(names: list[str], folder: Path) -> Iterator[tuple[str, Path, Feeds]]:
    for name in names:
        if fused := fusion_cases.CASES.get(name):
            feeds = {key: tensor.numpy() for key, tensor in fused.arguments("medium").items()}
            yield name, fused.onnx_file("medium", folder), feeds
        else:
            model = model_cases.CASES[name]
            yield f"{name} {model.sizes[0]}", model.onnx_file(folder), model.feeds(model.sizes[0])


def started(path: Path, feeds: Feeds, threads: int, isa: str) -> tuple[Call, float]:
    """A call of the model, and the seconds from its file to its first result."""
    os.environ["SEAMWELD_ISA"] = isa
    start = time.perf_counter()
    model = seamweld.compile(path, threads=threads)
    model.run(None, feeds)
    return lambda: model.run(None, feeds), time.perf_counter() - start


def main() -> None:
    settings = harness.options(__doc__, CASES, []).parse_args()
    for threads in settings.threads:
        title = f"Threads: {threads} (ms a call, and ms to the first result)"
        harness.print_head(title, "case", *INSTRUCTION_SETS, *(f"first, {isa}" for isa in INSTRUCTION_SETS))
        for name, path, feeds in inputs(settings.case, settings.folder):
            calls, firsts = {}, {}
            for isa in INSTRUCTION_SETS:
                calls[isa], firsts[isa] = started(path, feeds, threads, isa)
                harness.check(f"{isa} on {name}", calls[isa](), calls["avx2"]())
            seconds = [*harness.race(calls, settings.rounds).values(), *firsts.values()]
            harness.print_row(name, *(harness.figure(1e3 * each) for each in seconds))


if __name__ == "__main__":
    main()
