"""ONNX Runtime's usual calls, so that a script changes only its import.

import seamweld.ort as ort
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

import seamweld
from seamweld import __version__

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}
_MODEL_FIELDS = ("producer_name", "graph_name", "domain", "description", "model_version", "producer_version")

Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted, and without effect: every model is optimised in full."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted, and without effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Only `intra_op_num_threads` has an effect. Any other attribute may be set."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = 2
    _entries: dict[str, str] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, length: int) -> None:
        """Seamweld plans for the shapes that it meets, so it needs no promise about them."""


class RunOptions:
    """Setting `terminate`, from any thread, ends the calls that were given these options."""

    def __init__(self) -> None:
        self.cancellation = seamweld.Cancellation()

    @property
    def terminate(self) -> bool:
        return self.cancellation.cancelled

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if value:
            self.cancellation.cancel()
        elif self.terminate:
            self.cancellation = seamweld.Cancellation()


class NodeArg(NamedTuple):
    """One input or output, with a type such as "tensor(float)"."""

    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    """What a model says of itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class OrtValue:
    """A tensor in the host's memory. Calls on a GPU copy it there."""

    def __init__(self, array: Any) -> None:
        self._array = np.asarray(array)

    @staticmethod
    def ortvalue_from_numpy(array: Any, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        return OrtValue(array if device_type == "cpu" else np.array(array))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return OrtValue(np.zeros(shape, element_type))

    def numpy(self) -> Any:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return _type_name(self._array.dtype.name)

    def device_name(self) -> str:
        return "cpu"

    def update_inplace(self, array: Any) -> None:
        self._array[...] = array


class IOBinding:
    """The inputs and outputs for `run_with_iobinding`."""

    def __init__(self) -> None:
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, OrtValue | None] = {}
        self.results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, array: Any) -> None:
        self.inputs[name] = array

    def bind_ortvalue_input(self, name: str, value: OrtValue) -> None:
        self.inputs[name] = value

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        self.outputs[name] = None

    def bind_ortvalue_output(self, name: str, value: OrtValue) -> None:
        self.outputs[name] = value

    def get_outputs(self) -> list[OrtValue]:
        return self.results

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [result.numpy().copy() for result in self.results]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()

    def synchronize_inputs(self) -> None:
        """Bound values are on the host, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs


class InferenceSession:
    """A model on the first of `providers` that this machine has. Those of other vendors are passed over."""

    def __init__(
        self,
        path_or_bytes: str | PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: Any,
    ) -> None:
        self._source, self._options = path_or_bytes, sess_options or SessionOptions()
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        device = _device(providers or (), provider_options or ())
        self._providers = [_CPU] if device == "cpu" else [_CUDA, _CPU]
        self.model = seamweld.compile(self._source, device=device, threads=self._options.intra_op_num_threads or None)

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        feed = {name: value.numpy() if isinstance(value, OrtValue) else value for name, value in input_feed.items()}
        return self.model.run(output_names, feed, cancellation=run_options.cancellation if run_options else None)

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        results = self.run_with_ort_values(iobinding.outputs, iobinding.inputs, run_options)
        for index, bound in enumerate(iobinding.outputs.values()):
            if bound is not None:
                bound.update_inplace(results[index].numpy())
                results[index] = bound
        iobinding.results = results

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_describe, self.model.get_inputs()))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_describe, self.model.get_outputs()))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none: an input with an initializer is a constant."""
        return []

    def get_providers(self) -> list[str]:
        return self._providers

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_modelmeta(self) -> ModelMetadata:
        custom = self.model.metadata
        producer, graph, domain, description, version, _ = (custom.pop(key, "") for key in _MODEL_FIELDS)
        return ModelMetadata(producer, graph, domain, description, int(version or 0), custom)


def get_available_providers() -> list[str]:
    return [_CUDA, _CPU] if seamweld.card_count() else [_CPU]


def get_all_providers() -> list[str]:
    return [_CUDA, _CPU]


def preload_dlls(*_: Any, **__: Any) -> None:
    """Seamweld needs no CUDA library but the driver."""


def get_device() -> str:
    return "GPU" if seamweld.card_count() else "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Seamweld logs nothing."""


def _device(providers: Sequence[Provider], options: Sequence[Mapping[str, Any]]) -> str:
    for index, provider in enumerate(providers):
        name, own = (provider, options[index] if options else {}) if isinstance(provider, str) else provider
        if name == _CPU:
            break
        if name == _CUDA and seamweld.card_count():
            return f"cuda:{own.get('device_id', 0)}"
    return "cpu"


def _type_name(dtype: str) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype, dtype)})"


def _describe(port: seamweld.Port) -> NodeArg:
    return NodeArg(port.name, _type_name(port.dtype), port.shape or [])


__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
