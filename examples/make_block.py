"""Writes block.onnx: one transformer layer with seeded random weights, and symbolic batch and sequence axes."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

VOCABULARY, WIDTH, HEADS, HIDDEN = 64, 32, 2, 64


class Builder:
    """Collects nodes and weights, and names them."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.random = np.random.RandomState(0)

    def constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def weight(self, *shape: int) -> str:
        return self.constant((self.random.standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32))

    def node(self, operator: str, *operands: str, output: str = "", **attributes: Any) -> str:
        name = output or f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, operands, [name], name, **attributes))
        return name

    def linear(self, x: str, rows: int, columns: int) -> str:
        return self.node("Add", self.node("MatMul", x, self.weight(rows, columns)), self.weight(columns))

    def norm(self, x: str, output: str = "") -> str:
        gain = self.constant(self.random.uniform(0.5, 1.5, WIDTH).astype(np.float32))
        return self.node("LayerNormalization", x, gain, self.weight(WIDTH), output=output)

    def heads(self, x: str, order: list[int]) -> str:
        split = self.node("Reshape", self.linear(x, WIDTH, WIDTH), self.constant([0, 0, HEADS, WIDTH // HEADS]))
        return self.node("Transpose", split, perm=order)

    def attention(self, x: str) -> str:
        queries, keys, values = self.heads(x, [0, 2, 1, 3]), self.heads(x, [0, 2, 3, 1]), self.heads(x, [0, 2, 1, 3])
        scale = self.constant(np.float32((WIDTH // HEADS) ** -0.5))
        weights = self.node("Softmax", self.node("Mul", self.node("MatMul", queries, keys), scale))
        mixed = self.node("Transpose", self.node("MatMul", weights, values), perm=[0, 2, 1, 3])
        return self.linear(self.node("Reshape", mixed, self.constant([0, 0, WIDTH])), WIDTH, WIDTH)


def make_block() -> onnx.ModelProto:
    build = Builder()
    x = build.norm(build.node("Gather", build.weight(VOCABULARY, WIDTH), "tokens"))
    x = build.norm(build.node("Add", x, build.attention(x)))
    expanded = build.node("Gelu", build.linear(x, WIDTH, HIDDEN))
    build.norm(build.node("Add", x, build.linear(expanded, HIDDEN, WIDTH)), output="hidden")
    build.node("ReduceMean", "hidden", build.constant([1]), output="pooled", keepdims=0)

    inputs = [helper.make_tensor_value_info("tokens", onnx.TensorProto.INT64, ["batch", "sequence"])]
    outputs = [
        helper.make_tensor_value_info("hidden", onnx.TensorProto.FLOAT, ["batch", "sequence", WIDTH]),
        helper.make_tensor_value_info("pooled", onnx.TensorProto.FLOAT, ["batch", WIDTH]),
    ]
    graph = helper.make_graph(build.nodes, "block", inputs, outputs, build.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    helper.set_model_props(model, {"about": "one transformer layer with random weights"})
    return model


if __name__ == "__main__":
    onnx.save(make_block(), Path(__file__).with_name("block.onnx"))
