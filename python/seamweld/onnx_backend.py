"""ONNX's back-end interface. It needs the `onnx` package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import seamweld


class Representation(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: seamweld.Model) -> None:
        self.model = model
        self._inputs = [port.name for port in model.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [port.name for port in model.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping from names, a list in the model's order, or the only array."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            if len(listed) != len(self._inputs):
                raise seamweld.InvalidError(f"the model takes {len(self._inputs)} inputs, not {len(listed)}")
            inputs = dict(zip(self._inputs, listed, strict=True))
        return self._outputs(*self.model.run(None, inputs))


class Backend(base.Backend):
    """A device is "CPU", "CUDA" or "CUDA:N". Other keywords go to `seamweld.compile`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Representation:
        return Representation(seamweld.compile(model.SerializeToString(), device=device.lower(), **kwargs))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except (seamweld.UnsupportedError, seamweld.DeviceError):
            return False
        return True

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        # As constants, the inputs also settle any output's type and shape.
        constants = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        model = helper.make_model(helper.make_graph([node], "node", [], outputs, constants), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run([])

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind, _, number = device.partition(":")
        return kind == "CPU" or (kind == "CUDA" and int(number or 0) < seamweld.card_count())


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
