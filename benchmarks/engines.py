"""Seamweld and the peers that read ONNX, each at its best settings for f32 latency.

Each is imported only when asked for, so that a fresh process holds just one.
"""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
Call = Callable[[], Sequence[Any]]
Session = Callable[[Feeds], Call]
Loader = Callable[[Path, int], Session]


def seamweld_loader(precision: Literal["f32", "bf16"] = "f32") -> Loader:
    import seamweld

    def load(path: Path, threads: int) -> Session:
        model = seamweld.compile(path, threads=threads, precision=precision)
        return lambda feeds: lambda: model.run(None, feeds)

    return load


def onnxruntime_loader() -> Loader:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    def load(path: Path, threads: int) -> Session:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda feeds: lambda: session.run(None, feeds)

    return load


def openvino_loader() -> Loader:
    # Importing OpenVINO's model converter would start its telemetry; it runs without the converter.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    def load(path: Path, threads: int) -> Session:
        # Without the precision hint it would compute in bf16 on processors that have it.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda feeds: lambda: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()

    return load


ENGINES: dict[str, Callable[[], Loader]] = {
    "seamweld": seamweld_loader,
    "onnxruntime": onnxruntime_loader,
    "openvino": openvino_loader,
}
