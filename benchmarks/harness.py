"""What the benchmarks share: options, checking, interleaved timing and Markdown tables."""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from engines import Call

OURS = "seamweld"
RATIOS = "SEAMWELD_RATIOS"
TOLERANCE = 1e-4
# Long enough for every contender's spinning threads to go to sleep.
PARKING_SECONDS = 0.1
TURN_SECONDS = 0.06
# A call this long needs no warming up, and short turns leave the machine less time to change its speed between them.
LONG_CALL_SECONDS = 0.1


def default_folder() -> Path:
    """Where exported models are kept."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    return Path(os.environ.get("SEAMWELD_MODELS", cache / "seamweld" / "benchmarks"))


def options(description: str | None, cases: Iterable[str], peers: Sequence[str]) -> argparse.ArgumentParser:
    """A parser with the options that every benchmark has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--case", nargs="+", choices=list(cases), default=list(cases))
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="with no names, time only Seamweld")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender")
    parser.add_argument(
        "--folder",
        type=Path,
        default=default_folder(),
        help="where exported models are kept (default: $SEAMWELD_MODELS, or %(default)s)",
    )
    return parser


def relative_error(actual: Any, expected: Any) -> float:
    """The norm of the difference over the norm."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if actual.shape != expected.shape:
        raise SystemExit(f"a result has shape {actual.shape}, not {expected.shape}")
    # Not `linalg.norm`, which would leave a BLAS's threads spinning beside the contenders.
    return float(np.sqrt(np.square(actual - expected).sum() / np.square(expected).sum()))


def check(label: str, actual: Sequence[Any], expected: Sequence[Any], tolerance: float = TOLERANCE) -> None:
    """Stops the benchmark if a result is wrong."""
    for ours, theirs in zip(actual, expected, strict=True):
        error = relative_error(ours, theirs)
        if not error <= tolerance:
            raise SystemExit(f"{label} is wrong: its relative error is {error:.2g}")


def seconds_a_call(call: Callable[[], object], count: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def take_turn(call: Call) -> list[float]:
    """Warms up, then times batches of about two milliseconds, or single calls where they take longer."""
    warm = time.perf_counter() + TURN_SECONDS / 3
    estimate = seconds_a_call(call)
    if estimate > LONG_CALL_SECONDS:
        return [estimate]
    while time.perf_counter() < warm:
        estimate = seconds_a_call(call)
    count = max(1, round(2e-3 / estimate))
    return [seconds_a_call(call, count) for _ in range(max(2, round(TURN_SECONDS / (estimate * count))))]


def race(calls: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """Each contender's median seconds a call. They take turns, so that a busy machine slows them all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if len(calls) > 1:
                time.sleep(PARKING_SECONDS)
            samples[name] += take_turn(call)
    return {name: statistics.median(times) for name, times in samples.items()}


def sprint(calls: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Each contender's least seconds a call, in brief turns. That serves for work on one thread."""
    counts = {name: math.ceil(2e-4 / min(seconds_a_call(call) for _ in range(2))) for name, call in calls.items()}
    turns = [{name: seconds_a_call(call, counts[name]) for name, call in calls.items()} for _ in range(3)]
    return {name: min(turn[name] for turn in turns) for name in calls}


def memory_bytes(field: str) -> int:
    """This process's resident memory: "VmRSS" for now, "VmHWM" for its peak."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[field].split()[0]) * 1024


def figure(value: float) -> str:
    if math.isinf(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_head(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row("---", *["---:"] * (len(columns) - 1))


def record(case: str, speed_up: float) -> None:
    """Tells `gaps.py`, if that has started this benchmark."""
    if path := os.environ.get(RATIOS):
        with Path(path).open("a") as file:
            print(speed_up, case, file=file)


def record_absent(peer: str) -> None:
    """Says that a peer is not here, so that nobody takes a missing ratio for a good one."""
    print(f"Not timed beside {peer}: it is not here.")
    record(peer, math.nan)


class Comparison:
    """A table of times, printed as it grows, with the best peer's time over ours in the last column."""

    def __init__(self, title: str, peers: Sequence[str], unit_seconds: float) -> None:
        self.title, self.peers, self.unit_seconds = title, peers, unit_seconds
        self.speedups: dict[str, float] = {}
        print_head(title, "case", OURS, *peers, *(["speed-up"] if peers else []))

    def add(self, case: str, seconds: Mapping[str, float]) -> None:
        cells = [figure(seconds[name] / self.unit_seconds) for name in (OURS, *self.peers)]
        if self.peers:
            self.speedups[case] = min(seconds[peer] for peer in self.peers) / seconds[OURS]
            cells.append(f"{self.speedups[case]:.2f}")
            record(f"{self.title.split(' (')[0]}: {case}", self.speedups[case])
        print_row(case, *cells)

    def finish(self) -> None:
        if self.speedups:
            worst = min(self.speedups, key=self.speedups.__getitem__)
            mean = statistics.geometric_mean(self.speedups.values())
            print(f"\nGeometric mean {mean:.2f}x the best peer; worst is {worst}, at {self.speedups[worst]:.2f}x.")
