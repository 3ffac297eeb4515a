"""Times shapes and types that no GPU schedule was tuned for, beside eager PyTorch in a CUDA graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gpu
import harness
import onnx.parser
import seamweld
import torch
from torch import Tensor
from torch.nn import functional

ONNX_TYPES = {torch.float32: "float", torch.bfloat16: "bfloat16", torch.int64: "int64"}
CONSTANTS = "<int64 zero = {0}, int64[1] first = {0}>"


@dataclass
class Shape:
    """Nodes in ONNX's text syntax from `a`, `b` and `c` to `y`, and the same in PyTorch."""

    nodes: str
    function: Callable[..., Tensor]
    operands: list[tuple[int, ...]]
    dtype: torch.dtype = torch.bfloat16

    def tensors(self) -> list[Tensor]:
        """A scatter's second operand is indices into its first."""
        tensors = [torch.randn(shape, dtype=self.dtype, device="cuda") for shape in self.operands]
        if "Scatter" in self.nodes:
            tensors[1] = torch.randint(len(tensors[0]), self.operands[1], device="cuda")
        return tensors

    def model(self, tensors: list[Tensor], result: Tensor) -> bytes:
        def port(name: str, tensor: Tensor) -> str:
            return f"{ONNX_TYPES[tensor.dtype]}{list(tensor.shape)} {name}"

        graph = f"({', '.join(map(port, 'abc', tensors))}) => ({port('y', result)}) {CONSTANTS} {{ {self.nodes} }}"
        text = f'<ir_version: 10, opset_import: ["" : 23]> shape {graph}'
        return bytes(onnx.parser.parse_model(text).SerializeToString())


def product(rows: int, depth: int, columns: int, dtype: torch.dtype = torch.bfloat16) -> Shape:
    return Shape("y = Gemm<transB = 1>(a, b)", functional.linear, [(rows, depth), (columns, depth)], dtype)


def attention(queries: tuple[int, ...], heads: int, keys: int, causal: bool = False, **options: Any) -> Shape:
    function = partial(functional.scaled_dot_product_attention, is_causal=causal, enable_gqa=heads != queries[1])
    memory = (queries[0], heads, keys, queries[3])
    return Shape(f"y = Attention<is_causal = {int(causal)}>(a, b, c)", function, [queries, memory, memory], **options)


def scatter(*operands: tuple[int, ...]) -> Shape:
    nodes = 'y = ScatterND<reduction = "add">(a, b, c)'
    return Shape(nodes, lambda a, b, c: a.index_add(0, b[:, 0], c), list(operands), torch.float32)


SHAPES = {
    "product 2048x2048x2048": product(2048, 2048, 2048),
    "product 3000x1000x5000": product(3000, 1000, 5000),
    "product 1001x1003x999": product(1001, 1003, 999),
    "product 2048x2048x2048 f32": product(2048, 2048, 2048, torch.float32),
    "product 1x4096x4096": product(1, 4096, 4096),
    "product 8x4096x4096": product(8, 4096, 4096),
    "product 16x8192x1024": product(16, 8192, 1024),
    "causal 4x16x2048x128": attention((4, 16, 2048, 128), 16, 2048, True),
    "causal grouped 1x32x4096x64": attention((1, 32, 4096, 64), 8, 4096, True),
    "attention 8x12x577x80": attention((8, 12, 577, 80), 12, 577),
    "attention 2x8x1024x64 f32": attention((2, 8, 1024, 64), 8, 1024, dtype=torch.float32),
    "one query, grouped 4x32x4096x128": attention((4, 32, 1, 128), 8, 4096),
    "softmax 4096x1001": Shape("y = Softmax(a)", partial(torch.softmax, dim=-1), [(4096, 1001)]),
    "add 4097x1001": Shape("y = Add(a, b)", torch.add, [(4097, 1001), (1001,)]),
    "transpose 2001x3003": Shape("y = Transpose(a)", lambda a: a.t().contiguous(), [(2001, 3003)]),
    "column sums 30000x64": Shape(
        "y = ReduceSum(a, first)", lambda a: a.sum(0, keepdim=True), [(30000, 64)], torch.float32
    ),
    "scan 4000000": Shape("y = CumSum(a, zero)", partial(torch.cumsum, dim=0), [(4_000_000,)], torch.float32),
    "scatter 20000x768": scatter((5000, 768), (20000, 1), (20000, 768)),
    "scatter 200000": scatter((50000,), (200_000, 1), (200_000,)),
}


def measure(name: str, rounds: int) -> dict[str, float]:
    shape = SHAPES[name]
    tensors = shape.tensors()
    expected = shape.function(*tensors)
    model = seamweld.compile(shape.model(tensors, expected), device="cuda")
    ours = partial(model.run, None, dict(zip("abc", tensors, strict=False)))
    error = torch.dist(ours()[0].float(), expected.float()) / expected.float().norm()
    if not error < (1e-2 if shape.dtype == torch.bfloat16 else 1e-4):
        raise SystemExit(f"{name} is wrong: its error is {error:.2g}")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        shape.function(*tensors)
    return gpu.race({harness.OURS: ours, "eager-graph": graph.replay}, rounds)


def main() -> None:
    settings = harness.options(__doc__, SHAPES, ["eager-graph"]).parse_args()
    table = harness.Comparison(f"Untuned shapes, on {torch.cuda.get_device_name()} (µs a call)", settings.peers, 1e-6)
    for name in settings.case:
        table.add(name, measure(name, settings.rounds))
    table.finish()


if __name__ == "__main__":
    main()
