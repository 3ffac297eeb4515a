"""Times calls on a GPU in bf16, from Python, beside PyTorch: eager and compiled, each with and without CUDA graphs."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import harness
import seamweld
import torch
from gpu_workloads import FUSION, WORKLOADS, Workload, errors, export_missing, is_accurate
from torch import Tensor

PEERS = ["eager", "eager-graph", "compiled", "compiled-graph"]
TURN_SECONDS = 0.02


def graphed(function: Callable[..., Any], tensors: list[Tensor]) -> Callable[[], Any]:
    """A replay of `function`, which must first copy its arguments to where it was recorded."""
    fixed, graph = [x.clone() for x in tensors], torch.cuda.CUDAGraph()
    function(*fixed)
    with torch.cuda.graph(graph):
        results = function(*fixed)

    def call() -> Any:
        torch._foreach_copy_(fixed, tensors)
        graph.replay()
        return results

    return call


def peers(names: list[str], module: Any, tensors: list[Tensor]) -> dict[str, Callable[[], Any]]:
    torch.compiler.reset()
    functions = {"eager": module, "compiled": torch.compile(module, dynamic=False)}
    return {
        name: graphed(function, tensors) if name.endswith("-graph") else partial(function, *tensors)
        for name in names
        for function in [functions[name.removesuffix("-graph")]]
    }


def seconds_a_call(call: Callable[[], Any], count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def card_seconds(call: Callable[[], Any], count: int = 20) -> float:
    """The card's own time for a call: it is kept busy while the launches are queued."""
    times = []
    for _ in range(5):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(20_000_000)
        start.record()
        for _ in range(count):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / count)
    return float(statistics.median(times))


def race(calls: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Each contender's median wall time a call, over turns of calls that follow each other without waiting."""
    for call in calls.values():
        seconds_a_call(call, 3)
    counts = {name: max(3, round(TURN_SECONDS / seconds_a_call(call, 5))) for name, call in calls.items()}
    turns = [{name: seconds_a_call(call, counts[name]) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in calls}


def measure(workload: Workload, module: Any, size: str, settings: argparse.Namespace) -> tuple[dict[str, float], float]:
    """The time of each contender, and Seamweld's time from the file to its first result."""
    tensors = [x.cuda() for x in workload.tensors(size)]
    feeds = {f"arg{index}": x for index, x in enumerate(tensors)}
    start = time.perf_counter()
    model = seamweld.compile(workload.onnx_file(size, settings.folder), device="cuda", target=settings.target)
    results = model.run(None, feeds)
    torch.cuda.synchronize()
    first = time.perf_counter() - start
    ours, eager = errors(module, tensors, results)
    if not is_accurate(ours, eager):
        raise SystemExit(f"{workload.name} {size} is wrong: its error is {ours:.2g}, and PyTorch's {eager:.2g}")
    if workload.name == "resnet50":
        module, tensors = (
            module.to(memory_format=torch.channels_last),
            [x.to(memory_format=torch.channels_last) for x in tensors],
        )
    calls: dict[str, Callable[[], Any]] = {harness.OURS: partial(model.run, None, feeds)}
    calls.update(peers(settings.peers, module, tensors))
    return race(calls, settings.rounds), first


def main() -> None:
    parser = harness.options(__doc__, WORKLOADS, PEERS)
    parser.add_argument("--target", choices=["sm_80", "sm_90a"])
    settings = parser.parse_args()
    export_missing(settings.case, settings.folder)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    chosen = [WORKLOADS[name] for name in settings.case]
    tables = {f"Fusion, {size}": [(w, size) for w in chosen if w in FUSION] for size in FUSION[0].arguments}
    tables["Products and models"] = [(w, size) for w in chosen if w not in FUSION for size in w.arguments]
    modules, firsts = {workload.name: workload.build().cuda() for workload in chosen}, {}
    for title, rows in tables.items():
        if rows:
            table = harness.Comparison(f"{title}, on {torch.cuda.get_device_name()} (µs a call)", settings.peers, 1e-6)
            for workload, size in rows:
                label = f"{workload.name} {size}"
                seconds, firsts[label] = measure(workload, modules[workload.name], size, settings)
                table.add(label, seconds)
            table.finish()
    print("\nSeconds to the first result:", ", ".join(f"{label} {first:.2f}" for label, first in firsts.items()))


if __name__ == "__main__":
    main()
