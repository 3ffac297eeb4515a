"""`seamweld bandwidth` beside TransferBench, and beside independent measurements of the same copies.

The checks need a C compiler with OpenMP, and on a GPU, PyTorch. Each figure in the table is an executor's, as printed.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

from harness import record, record_absent

LARGE, SMALL = 256 << 20, 64 << 10
CPU_COPY, CPU_READ = "1 4 (C0->C0->C0)", "1 4 (C0->C0->N0)"
ENGINE_COPY = "1 1 (G0->D0->G0)"
CPU_LINES = [CPU_COPY, CPU_READ, "1 4 (N0->C0->C0)", "1 16 (C0->C0->C0)", "1 16 (C0->C0->N0)"]
GPU_LINES = [
    "1 132 (G0->G0->G0)",
    "1 8 (G0->G0->G0)",
    "1 132 (G0->G0->N0)",
    "1 132 (N0->G0->G0)",
    "1 132 (G0G0->G0->G0G0)",
    "1 16 (C0->G0->G0)",
    "1 16 (G0->G0->C0)",
    ENGINE_COPY,
    "1 1 (C0->D0->G0)",
    "1 1 (G0->D0->C0)",
]


def output(command: list[str], **variables: str) -> str:
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True).stdout


def executor_rates(command: list[str]) -> list[float]:
    return [float(rate) for rate in re.findall(r"Executor:.*?([\d.]+) GB/s", output(command))]


def rates(program: list[str], lines: list[str], folder: Path) -> list[float]:
    """The GB/s of each line at the large size, and then of each at the small one."""
    tuples = [line.split(" ", 2) for line in lines]
    config = folder / "lines.cfg"
    config.write_text("".join(f"-1 {it[2]} {it[1]} {size}\n" for size in (LARGE, SMALL) for it in tuples))
    return executor_rates([*program, str(config)])


def plain_gpu_copy(is_queued: bool) -> float:
    """GB/s by events around one copy. If it is queued behind another, the cost of starting it is hidden."""
    import torch

    source = torch.rand(LARGE // 4, device="cuda")
    destination, times = torch.empty_like(source), []
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    for _ in range(33):
        if is_queued:
            destination.copy_(source)
        start.record()
        destination.copy_(source)
        stop.record()
        stop.synchronize()
        times.append(float(start.elapsed_time(stop)))
    return LARGE / 1e6 / statistics.mean(times[3:])


def check_engine(ours: list[str], rounds: int) -> None:
    """A copy engine's Transfer is timed by events. Its executor has the host's clock, which adds the launch."""
    for _ in range(rounds):
        report = json.loads(output([*ours, "cmdline", str(LARGE), ENGINE_COPY, "--json"]))
        (figure,) = report["tests"][0]["transfers"]
        by_events, by_host = (LARGE / 1e6 / figure[key] for key in ("milliseconds", "executor_milliseconds"))
        print(
            f"`{ENGINE_COPY}`: {by_events:.0f} GB/s, and its executor {by_host:.0f}; "
            f"events around a plain copy: {plain_gpu_copy(False):.0f}; queued: {plain_gpu_copy(True):.0f}"
        )


def check_cpu(ours: list[str], rounds: int, folder: Path) -> None:
    """At 1 GiB, since a last-level cache may hold a changing part of 256 MiB."""
    loop, source, size = str(folder / "loop"), str(Path(__file__).with_name("bandwidth_loop.c")), str(1 << 30)
    output(["cc", "-O3", "-march=native", "-fopenmp", source, "-o", loop])
    # The C library streams its stores only above this size.
    streaming = {"GLIBC_TUNABLES": "glibc.cpu.x86_non_temporal_threshold=0x100000"}
    for line, mode in [(CPU_COPY, "copy"), (CPU_READ, "read")]:
        pairs = [
            (executor_rates([*ours, "cmdline", size, line])[0], float(output([loop, mode, "4", size], **streaming)))
            for _ in range(rounds)
        ]
        measured, independent = map(statistics.median, zip(*pairs, strict=True))
        print(f"`{line}` at 1 GiB: {measured:.1f} GB/s; an independent loop: {independent:.1f}")
        record(f"Bandwidth, beside a plain loop: {line}", measured / independent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", default="seamweld bandwidth", type=shlex.split, help="our command")
    parser.add_argument("--peer", type=shlex.split, help="a TransferBench built for this machine")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    has_gpu = "NumGpus,0" not in output(arguments.ours, OUTPUT_TO_CSV="1")
    lines = (GPU_LINES if has_gpu else []) + CPU_LINES
    programs = [arguments.ours, *([arguments.peer] if arguments.peer else [])]
    if not arguments.peer:
        record_absent("TransferBench, for bandwidth.py")
    with tempfile.TemporaryDirectory() as name:
        rounds = [[rates(program, lines, Path(name)) for program in programs] for _ in range(arguments.rounds)]
        print("| Line | 256 MiB, GB/s: ours, peer | 64 KiB, µs: ours, peer |\n|---|---:|---:|")
        for number, line in enumerate(lines):
            large, small = (
                [statistics.median(each[program][at] for each in rounds) for program in range(len(programs))]
                for at in (number, len(lines) + number)
            )
            times = ", ".join(f"{SMALL / rate / 1e3:.1f}" for rate in small)
            print(f"| `{line}` | {', '.join(f'{rate:.1f}' for rate in large)} | {times} |")
            for title, (our_rate, *peer_rates) in [("256 MiB", large), ("64 KiB", small)]:
                for rate in peer_rates:
                    record(f"Bandwidth: {line}, {title}", our_rate / rate)
        check_cpu(arguments.ours, 5, Path(name))
    if has_gpu:
        check_engine(arguments.ours, arguments.rounds)


if __name__ == "__main__":
    main()
