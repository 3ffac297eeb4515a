"""Measures what a shape that has not been seen adds to a call, and memory over many calls with changing shapes."""

import random
import statistics
import time
from pathlib import Path

import harness
import seamweld
from model_cases import CASES, TEXT_SIZES, Case


def sizes_of(case: Case, longest: int) -> list[str]:
    if case.sizes is TEXT_SIZES:
        return [f"{batch}x{length}" for batch in (1, 2, 3) for length in range(1, longest + 1)]
    return [str(batch) for batch in range(1, 7)]


def new_shape_costs(case: Case, path: Path, threads: int) -> list[str]:
    """Times `prepare`, which is all that a call does for a new shape before it runs as any other does."""
    model = seamweld.compile(path, threads=threads)
    model.run(None, case.feeds(case.sizes[0]))
    milliseconds: dict[bool, list[float]] = {False: [], True: []}
    for size in sizes_of(case, 160):
        shapes = {name: array.shape for name, array in case.feeds(size).items()}
        plans = model.plans_built
        start = time.perf_counter()
        model.prepare(shapes)
        milliseconds[model.plans_built > plans].append((time.perf_counter() - start) * 1e3)
    return [
        f"{harness.figure(statistics.median(times))} / {harness.figure(max(times))} ({len(times)})" if times else "none"
        for times in milliseconds.values()
    ]


def memory_over_calls(case: Case, path: Path, threads: int, calls: int) -> list[str]:
    before = harness.memory_bytes("VmRSS")
    model = seamweld.compile(path, threads=threads)
    feeds = [case.feeds(size) for size in sizes_of(case, 24)]
    choose = random.Random(0).choice
    megabytes = []
    for _ in range(10):
        for _ in range(calls // 10):
            model.run(None, choose(feeds))
        megabytes.append((harness.memory_bytes("VmRSS") - before) / 1e6)
    return [f"{value:.1f}" for value in (megabytes[0], megabytes[4], megabytes[9])]


def main() -> None:
    parser = harness.options(__doc__, CASES, [])
    parser.add_argument("--calls", type=int, default=10_000, help="calls of the first model, to watch its memory")
    settings = parser.parse_args()
    cases = [CASES[name] for name in settings.case]
    paths = [case.onnx_file(settings.folder) for case in cases]
    threads = max(settings.threads)

    # Memory first, before other models have left the allocator with free space to grow into.
    if settings.calls:
        marks = [f"after {settings.calls * tenths // 10:,} calls" for tenths in (1, 5, 10)]
        harness.print_head("Growth of resident memory with changing shapes (MB)", "model", *marks)
        harness.print_row(cases[0].name, *memory_over_calls(cases[0], paths[0], threads, settings.calls))
    harness.print_head("A new shape (ms: median / worst, and how many)", "model", "guards hold", "new plan")
    for case, path in zip(cases, paths, strict=True):
        harness.print_row(case.name, *new_shape_costs(case, path, threads))


if __name__ == "__main__":
    main()
