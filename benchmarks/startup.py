"""Times loading, compiling and the first result, and measures the memory that they take.

Every sample is a fresh process. Importing the engine is not timed, and the model's file is in the page cache.
"""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import harness
import model_cases
from engines import ENGINES, Feeds


@dataclass
class Start:
    seconds: float
    peak_growth_bytes: int
    results: list[Any]


def start_once(engine: str, path: Path, feeds: Feeds, threads: int) -> Start:
    load = ENGINES[engine]()
    time.sleep(harness.PARKING_SECONDS)
    before = harness.memory_bytes("VmRSS")
    start = time.perf_counter()
    call = load(path, threads)(feeds)
    results = call()
    seconds = time.perf_counter() - start
    return Start(seconds, harness.memory_bytes("VmHWM") - before, list(results))


def start_all(engines: list[str], path: Path, feeds: Feeds, threads: int, rounds: int) -> dict[str, list[Start]]:
    starts: dict[str, list[Start]] = {engine: [] for engine in engines}
    for engine in engines * rounds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            starts[engine].append(process.submit(start_once, engine, path, feeds, threads).result())
    expected = ENGINES["onnxruntime"]()(path, 1)(feeds)()
    for engine in engines:
        harness.check(f"{engine} on {path.name}", starts[engine][0].results, expected)
    return starts


def main() -> None:
    # Imported here, so that the fresh processes, which import this file, do not load PyTorch.
    import fusion_cases

    settings = harness.options(
        __doc__, [*model_cases.CASES, *fusion_cases.CASES], ["onnxruntime", "openvino"]
    ).parse_args()
    engines = [harness.OURS, *settings.peers]
    models = {
        name: (case.onnx_file(settings.folder), case.feeds(case.sizes[0]))
        for name, case in model_cases.CASES.items()
        if name in settings.case
    }
    fusions = {
        name: (case.onnx_file("small", settings.folder), {key: x.numpy() for key, x in case.arguments("small").items()})
        for name, case in fusion_cases.CASES.items()
        if name in settings.case
    }
    for threads in settings.threads:
        peaks = {}
        for title, cases in [("models", models), ("small fusion cases", fusions)]:
            if not cases:
                continue
            table = harness.Comparison(f"First result, {title}, threads: {threads} (ms)", settings.peers, 1e-3)
            for name, (path, feeds) in cases.items():
                starts = start_all(engines, path, feeds, threads, settings.rounds)
                table.add(name, {key: statistics.median(start.seconds for start in starts[key]) for key in engines})
                peaks[name] = [max(start.peak_growth_bytes for start in starts[key]) for key in engines]
            table.finish()
        if models:
            harness.print_head(f"Peak memory growth over the file's size, threads: {threads}", "model", *engines)
        for name, (path, _) in models.items():
            harness.print_row(name, *(f"{peak / path.stat().st_size:.2f}" for peak in peaks[name]))


if __name__ == "__main__":
    main()
