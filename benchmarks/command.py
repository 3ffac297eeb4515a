"""Times a small and a large ONNX model through the command line and the Rust API, beside ONNX Runtime.

A call's time is what `seamweld run --json` reports, which is that of the Rust API's `Call::run`. A process is all of
`seamweld run`, or of a script for ONNX Runtime, from the files of the model and its inputs to the file of its outputs.
"""

import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import fusion_cases
import harness
import model_cases
import numpy as np
from engines import ENGINES, Feeds

PEER = "onnxruntime"
PEER_SCRIPT = """
import sys, numpy, engines
model, inputs, outputs, threads = sys.argv[1:]
numpy.savez(outputs, *engines.onnxruntime_loader()(model, int(threads))(dict(numpy.load(inputs)))())
"""


def output(command: list[object]) -> str:
    words = list(map(str, command))
    return subprocess.run(words, cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True, check=True).stdout


def measure(program: list[str], path: Path, feeds: Feeds, threads: int, rounds: int) -> list[dict[str, float]]:
    """The median seconds of each contender's call, and of its process."""
    peer_call = ENGINES[PEER]()(path, threads)(feeds)
    with tempfile.TemporaryDirectory() as folder:
        inputs, outputs = f"{folder}/inputs.npz", f"{folder}/outputs.npz"
        np.savez(inputs, allow_pickle=False, **feeds)
        ours: list[object] = [*program, "run", path, "--inputs", inputs, "--outputs", outputs, "--threads", threads]
        script: list[object] = [sys.executable, "-c", PEER_SCRIPT, path, inputs, outputs, threads]
        samples = []
        for _ in range(rounds):
            our_call = json.loads(output([*ours, "--json"]))["median_seconds"]
            harness.check(f"seamweld run {path.name}", list(np.load(outputs).values()), peer_call())
            # The command always times a call after the first, so it makes one more than the script.
            processes = [harness.seconds_a_call(partial(output, each)) for each in ([*ours, "--repeat", 1], script)]
            samples.append([our_call, statistics.median(harness.take_turn(peer_call)), *processes])
    return [dict(zip([harness.OURS, PEER], pair, strict=True)) for pair in np.median(samples, axis=0).reshape(2, 2)]


def main() -> None:
    parser = harness.options(__doc__, ["add_layer_norm", "minilm"], [PEER])
    parser.add_argument("--ours", default="seamweld", type=shlex.split, help="our command")
    settings = parser.parse_args()
    cases: dict[str, tuple[Path, Feeds]] = {}
    for name in settings.case:
        if model := model_cases.CASES.get(name):
            cases[name] = model.onnx_file(settings.folder), model.feeds(model.sizes[1])
        else:
            fusion = fusion_cases.CASES[name]
            feeds = {key: tensor.numpy() for key, tensor in fusion.arguments("small").items()}
            cases[name] = fusion.onnx_file("small", settings.folder), feeds
    for threads in settings.threads:
        table = harness.Comparison(f"Rust and the command line, threads: {threads} (ms)", [PEER], 1e-3)
        for name, (path, feeds) in cases.items():
            call, process = measure(settings.ours, path.resolve(), feeds, threads, settings.rounds)
            table.add(f"{name}, a call", call)
            table.add(f"{name}, a process", process)
        table.finish()


if __name__ == "__main__":
    main()
