"""Times models with a super kernel and without, in bf16 with random weights, on either device."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gpu_workloads
import harness
import seamweld
import torch

MODES = ["off", "on", "auto"]
CASES = ["chain", "minilm", "bert", "resnet50"]


def seconds_a_call(call: Callable[[], Any], wait: Callable[[], None]) -> float:
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < harness.TURN_SECONDS / 4:
        call()
        count += 1
    wait()
    return (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--target")
    parser.add_argument("--threads", type=int)
    settings = parser.parse_args()
    options = {name: getattr(settings, name) for name in ("device", "target", "threads")}
    wait = torch.cuda.synchronize if settings.device != "cpu" else lambda: None
    gpu_workloads.export_missing(settings.case, harness.default_folder())
    harness.print_head(f"Microseconds a call, {options}", "case", *MODES)
    for workload in map(gpu_workloads.WORKLOADS.__getitem__, settings.case):
        size = next(iter(workload.arguments))
        feeds = {f"arg{index}": x.to(settings.device) for index, x in enumerate(workload.tensors(size))}
        path = workload.onnx_file(size, harness.default_folder())
        calls = [partial(seamweld.compile(path, super_kernel=mode, **options).run, None, feeds) for mode in MODES]
        turns = [[seconds_a_call(call, wait) for call in calls] for _ in range(15)]
        times = (harness.figure(1e6 * statistics.median(column)) for column in zip(*turns, strict=True))
        harness.print_row(f"{workload.name} {size}", *times)


if __name__ == "__main__":
    main()
