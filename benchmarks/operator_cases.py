"""Each family of operators alone, at sizes and in types that no schedule was made for."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import torch
from torch import Tensor
from torch.nn import functional

TYPES: dict[str, Any] = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i64": torch.int64,
    "i32": torch.int32,
    "u8": torch.uint8,
}


class Indices(NamedTuple):
    """An operand of positions below `bound`."""

    shape: tuple[int, ...]
    bound: int


@dataclass
class Case:
    """Nodes in ONNX's text syntax that end in `y`, and the same in PyTorch. `$[1, 2]` is a constant.

    Operands whose names start with `w` are weights.
    """

    nodes: str
    function: Callable[..., Tensor]
    operands: dict[str, Any]
    dtype: str = "f32"

    def tensors(self, device: str) -> dict[str, Tensor]:
        def make(operand: Any) -> Tensor:
            if isinstance(operand, Indices):
                return torch.randint(operand.bound, operand.shape)
            dtype = TYPES[self.dtype]
            return (torch.randn(operand) if dtype.is_floating_point else torch.randint(1, 100, operand)).to(dtype)

        torch.manual_seed(0)
        return {name: make(operand).to(device) for name, operand in self.operands.items()}

    def model(self, tensors: dict[str, Tensor]) -> bytes:
        constants = {name: as_array(tensor) for name, tensor in tensors.items() if name.startswith("w")}

        def name_constant(literal: re.Match[str]) -> str:
            array, name = np.array(ast.literal_eval(literal[1])), f"constant{len(constants)}"
            constants[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
            return name

        nodes = re.sub(r"\$(\[.*?\]|[-\d.]+)", name_constant, self.nodes)
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 23]> case () => () {{ {nodes} }}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
        for name, tensor in tensors.items():
            if name not in constants:
                element = onnx.helper.np_dtype_to_tensor_dtype(as_array(tensor.new_empty(0)).dtype)
                model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, tensor.shape))
        model.graph.output.add(name="y")
        return bytes(onnx.shape_inference.infer_shapes(model).SerializeToString())


def as_array(tensor: Tensor) -> Any:
    is_brain = tensor.dtype == torch.bfloat16
    return tensor.cpu().view(torch.int16).numpy().view(ml_dtypes.bfloat16) if is_brain else tensor.cpu().numpy()


CASES: dict[str, Case] = {}


def add(label: str, nodes: str, function: Callable[..., Tensor], types: str = "f32", **operands: Any) -> None:
    shapes = (operand.shape if isinstance(operand, Indices) else operand for operand in operands.values())
    described = " ".join(dict.fromkeys("x".join(map(str, shape)) for shape in list(shapes)[:2]))
    case = Case(nodes if "y" in re.findall(r"\w+", nodes) else f"y = {nodes}", function, operands)
    CASES.update({f"{label} {described} {dtype}": replace(case, dtype=dtype) for dtype in types.split()})


def elementwise() -> None:
    add("add", "Add(a, b)", torch.add, "f32 f64 f16 bf16 i64 u8", a=(1021, 1001), b=(1001,))
    add("add", "Add(a, b)", torch.add, a=(7,), b=(7,))
    add("add", "Add(a, b)", torch.add, a=(300_007, 3), b=(3,))
    add("add", "Add(a, b)", torch.add, a=(300_007, 3), b=(300_007, 1))
    add("multiply", "Mul(a, b)", torch.mul, a=(61, 1, 127), b=(1, 131, 1))
    add("divide", "Div(a, b)", partial(torch.div, rounding_mode="trunc"), "i32 i64", a=(100_003,), b=(100_003,))
    add("remainder", "Mod(a, b)", torch.remainder, "i64", a=(100_003,), b=(100_003,))
    add("power", "t = Abs(a)  y = Pow(t, b)", lambda a, b: a.abs() ** b, "f32 f64", a=(100_003,), b=(100_003,))
    for name in ("Exp", "Sin", "Tanh", "Erf", "Atan", "Sigmoid"):
        add(name.lower(), f"{name}(a)", getattr(torch, name.lower()), "f32 f64", a=(100_003,))
    add("softplus", "Softplus(a)", functional.softplus, "f32 bf16", a=(100_003,))
    add("cast", "Cast<to = 1>(a)", lambda a: a.float(), "f64 f16 i64 u8", a=(1_000_003,))


def reductions() -> None:
    rows = [((300_007, 3), 1), ((3, 1_000_003), 1), ((30_011, 61), 0), ((300_007, 3), 0), ((61, 127, 131), 1)]
    for shape, axis in [*rows, ((10_007, 13, 5), 1)]:
        for label, nodes, function in [
            ("sum", f"ReduceSum<keepdims = 0>(a, $[{axis}])", torch.sum),
            ("argmax", f"ArgMax<axis = {axis}, keepdims = 0>(a)", torch.argmax),
            ("softmax", f"Softmax<axis = {axis}>(a)", torch.softmax),
            ("running sum", f"CumSum(a, ${axis})", torch.cumsum),
        ]:
            add(f"{label} over {axis},", nodes, partial(function, dim=axis), a=shape)
    add("max", "ReduceMax<keepdims = 0>(a, $[1])", partial(torch.amax, dim=1), "f64 bf16 i32 u8", a=(1021, 1001))
    add("softmax", "Softmax(a)", partial(torch.softmax, dim=-1), "f64 f16 bf16", a=(4093, 1001))
    for shape in [(100_003, 7), (5, 200_003)]:
        add("layer norm", "LayerNormalization(a, w)", layer_norm, a=shape, w=shape[1:])
    add("instance norm", "InstanceNormalization(a, w, w)", instance_norm, a=(2, 37, 113, 113), w=(37,))
    add("global pool", "GlobalAveragePool(a)", partial(torch.mean, dim=(2, 3), keepdim=True), a=(3, 1283, 7, 7))


def layer_norm(x: Tensor, gain: Tensor) -> Tensor:
    return functional.layer_norm(x, gain.shape, gain)


def instance_norm(x: Tensor, gain: Tensor) -> Tensor:
    return functional.instance_norm(x, weight=gain, bias=gain)


def movement() -> None:
    image = (2, 37, 113, 113)
    add("transpose", "Transpose(a)", lambda a: a.t().contiguous(), "f32 f64 bf16 u8", a=(1021, 1511))
    add("transpose", "Transpose(a)", lambda a: a.t().contiguous(), a=(85, 8400))
    for order, shape in [([0, 3, 1, 2], (2, 383, 509, 3)), ([0, 2, 3, 1], (2, 3, 383, 509)), ([0, 2, 1, 3], image)]:
        add("permute", f"Transpose<perm = {order}>(a)", partial(permuted, order), "f32 u8", a=shape)
    add("concat", "Concat<axis = 1>(a, b)", lambda *x: torch.cat(x, 1), a=(100_003, 3), b=(100_003, 2))
    add("concat", "Concat<axis = 1>(a, b)", lambda *x: torch.cat(x, 1), "f32 bf16", a=(61, 1021, 8), b=(61, 1, 8))
    add("every other", "Slice(a, $[0], $[113], $[3], $[2])", lambda a: a[..., ::2].contiguous(), a=image)
    add("flip", "Slice(a, $[-1], $[-114], $[3], $[-1])", lambda a: a.flip(3), a=image)
    add("tile", "Tile(a, $[5, 7])", lambda a: a.repeat(5, 7), a=(251, 101))
    for ours, theirs in [("constant", "constant"), ("reflect", "reflect"), ("edge", "replicate")]:
        nodes = f'Pad<mode = "{ours}">(a, $[0, 0, 3, 3, 0, 0, 3, 3])'
        add(f"{ours} pad", nodes, partial(functional.pad, pad=[3] * 4, mode=theirs), a=image)
    for ours, theirs in [("nearest", "nearest"), ("linear", "bilinear")]:
        nodes = f'Resize<mode = "{ours}">(a, "", $[1.0, 1.0, 2.0, 2.0])'
        add(f"{ours} resize", nodes, partial(functional.interpolate, scale_factor=2, mode=theirs), a=(1, 61, 53, 53))
    nodes = 'DepthToSpace<blocksize = 2, mode = "CRD">(a)'
    add("pixel shuffle", nodes, partial(functional.pixel_shuffle, upscale_factor=2), a=(1, 60, 113, 113))


def permuted(order: list[int], x: Tensor) -> Tensor:
    return x.permute(order).contiguous()


def indexing() -> None:
    for width in (1, 5, 129):
        add("rows", "Gather(a, i)", lambda a, i: a[i], a=(50_021, width), i=Indices((20_011,), 50_021))
    add("columns", "Gather<axis = 1>(a, i)", lambda a, i: a[:, i], a=(509, 2003), i=Indices((701,), 2003))
    nodes = "GatherElements<axis = 1>(a, i)"
    add("elements", nodes, lambda a, i: a.gather(1, i), a=(509, 2003), i=Indices((509, 701), 2003))
    nodes = 'ScatterND<reduction = "add">(a, i, b)'
    for count, row in [(20_011, (251,)), (200_003, ())]:
        operands = {"a": (5003, *row), "i": Indices((count, 1), 5003), "b": (count, *row)}
        add("scatter", nodes, lambda a, i, b: a.index_add(0, i[:, 0], b), "f32", **operands)
    nodes = "ScatterElements(a, i, b)"
    # Equal updates give one result in whichever order PyTorch applies them.
    add(
        "replace",
        f"b = Gather(c, i)  y = {nodes}",
        replace_some,
        a=(300_007,),
        i=Indices((200_003,), 300_007),
        c=(300_007,),
    )
    add("nonzero", "p = Relu(a)  y = NonZero(p)", lambda a: a.relu().nonzero().t(), a=(509, 503))


def replace_some(x: Tensor, indices: Tensor, source: Tensor) -> Tensor:
    return x.scatter(0, indices, source[indices])


def sorts() -> None:
    for count, shape, types in [
        (5, (61, 30_011), "f32"),
        (10, (1, 1000), "f32"),
        (300, (1, 25_013), "f32"),
        (1000, (3, 100_003), "f32"),
        (1009, (101, 1009), "f32"),
        (8, (16_381, 64), "bf16"),
        (50, (127, 128_256), "f32 bf16"),
        (100, (1, 10_000_019), "f32"),
        (20_000, (1, 1_000_003), "f32"),
    ]:
        add(f"top {count},", f"y, j = TopK(a, $[{count}])", partial(largest, count), types, a=shape)
    for shape, axis, types in [
        ((100_003, 7), 1, "f32"),
        ((16_381, 128), 1, "f32"),
        ((4093, 1000), 1, "f32 bf16 i64"),
        ((1000, 1021), 0, "f32"),
        ((509, 2100), 1, "f32"),
        ((1, 4096), 1, "f32"),
        ((251, 8000), 1, "f32"),
        ((31, 50_257), 1, "f32 f16"),
        ((1, 100_003), 1, "f32"),
        ((1, 1_000_003), 1, "f32 bf16 i64"),
        ((1, 10_000_019), 1, "f32 f16 i64"),
    ]:
        nodes = f"y, j = TopK<axis = {axis}, largest = 0>(a, $[{shape[axis]}])"
        add(f"sort over {axis},", nodes, partial(ascending, axis), types, a=shape)


def largest(count: int, x: Tensor) -> Tensor:
    return x.topk(count).values


def ascending(axis: int, x: Tensor) -> Tensor:
    return x.sort(axis).values


def histograms() -> None:
    for count, bins in [(1_000_003, 10), (1_000_003, 256), (10_000_019, 1000), (1_000_003, 50_021)]:
        add_up = 'y = ScatterElements<reduction = "add">(zeros, i, b)'
        zeros, indices = f"zeros = Expand($0, $[{bins}])", Indices((count,), bins)
        nodes = f"{zeros}  b = Expand($1, $[{count}])  {add_up}"
        add(f"histogram of {bins},", nodes, partial(torch.bincount, minlength=bins), "i64", i=indices)
        nodes, function = f"{zeros.replace('$0', '$0.0')}  {add_up}", partial(torch.bincount, minlength=bins)
        add(f"histogram of {bins}, weighted,", nodes, function, i=indices, b=(count,))


def products() -> None:
    add("product", "MatMul(a, b)", torch.matmul, "f32 f64 f16 bf16", a=(509, 521), b=(521, 503))
    add("product", "MatMul(a, b)", torch.matmul, "i32", a=(251, 257), b=(257, 241))
    add("product", "MatMul(a, b)", torch.matmul, "f32 bf16", a=(3001, 1000), b=(1000, 2048))
    for left, right in [
        ((1, 2003), (2003, 2011)),
        ((2003, 2011), (2011, 1)),
        ((2003, 2011), (2011, 5)),
        ((1021, 2), (2, 1021)),
        ((13, 100_003), (100_003, 17)),
        ((100_003, 3), (3, 3)),
        ((10_007, 4, 4), (10_007, 4, 4)),
        ((211, 23, 29), (211, 29, 19)),
    ]:
        add("product", "MatMul(a, b)", torch.matmul, a=left, b=right)
    for rows in (1, 7, 211):
        add("linear", "Gemm<transB = 1>(a, w)", functional.linear, "f32 bf16", a=(rows, 2048), w=(2011, 2048))
    for queries, heads, keys, is_causal in [
        ((2, 12, 577, 80), 12, 577, False),
        ((1, 16, 1021, 64), 4, 1021, True),
        ((4, 32, 1, 128), 8, 2003, False),
        ((61, 3, 49, 32), 3, 49, False),
    ]:
        function = partial(functional.scaled_dot_product_attention, is_causal=is_causal, enable_gqa=heads != queries[1])
        memory, nodes = (queries[0], heads, keys, queries[3]), f"Attention<is_causal = {int(is_causal)}>(a, b, c)"
        add(
            "causal attention" if is_causal else "attention", nodes, function, "f32 bf16", a=queries, b=memory, c=memory
        )


def convolution(image: tuple[int, ...], weights: tuple[int, ...], stride: int, types: str) -> None:
    rank, pad, groups = len(image) - 2, weights[-1] // 2, image[1] // weights[1]
    nodes = f"Conv<strides = {[stride] * rank}, pads = {[pad] * 2 * rank}, group = {groups}>(a, w)"
    function = partial(getattr(functional, f"conv{rank}d"), stride=stride, padding=pad, groups=groups)
    add("convolution", nodes, function, types, a=image, w=weights)


def windows() -> None:
    for image, weights, stride in [
        ((1, 3, 383, 509), (29, 3, 3, 3), 2),
        ((1, 61, 53, 53), (67, 61, 3, 3), 1),
        ((1, 61, 53, 53), (3, 61, 5, 5), 1),
        ((1, 149, 53, 53), (149, 1, 3, 3), 1),
        ((1, 241, 29, 29), (241, 1, 5, 5), 2),
        ((1, 64, 29, 29), (64, 1, 13, 13), 1),
        ((1, 48, 61, 61), (96, 1, 7, 7), 2),
        ((1, 104, 53, 53), (104, 8, 3, 3), 2),
        ((1, 128, 29, 29), (128, 4, 3, 3), 1),
        ((1, 151, 53, 53), (23, 151, 1, 1), 1),
        ((1, 79, 3001), (191, 79, 3), 1),
        ((1, 1, 80_021), (127, 1, 11), 5),
        ((1, 13, 23, 29, 29), (17, 13, 3, 3, 3), 1),
    ]:
        convolution(image, weights, stride, "f32")
    for dilation in (2, 6):
        nodes = f"Conv<dilations = {[dilation] * 2}, pads = {[dilation] * 4}>(a, w)"
        function = partial(functional.conv2d, padding=dilation, dilation=dilation)
        add(f"convolution dilated by {dilation},", nodes, function, a=(1, 61, 53, 53), w=(67, 61, 3, 3))
    for size, pad in [(2, 0), (3, 1), (4, 1)]:
        nodes = f"ConvTranspose<strides = [2, 2], pads = {[pad] * 4}>(a, w)"
        function = partial(functional.conv_transpose2d, stride=2, padding=pad)
        add("transposed convolution", nodes, function, a=(1, 61, 53, 53), w=(61, 37, size, size))
    for name, pool in [("MaxPool", functional.max_pool2d), ("AveragePool", functional.avg_pool2d)]:
        for size, stride in [(3, 2), (5, 1)]:
            nodes = f"{name}<kernel_shape = {[size] * 2}, strides = {[stride] * 2}>(a)"
            add(f"{name} {size},", nodes, partial(pool, kernel_size=size, stride=stride), a=(1, 61, 113, 113))
    sample = partial(functional.grid_sample, align_corners=False)
    add("grid sample", "GridSample(a, b)", sample, a=(1, 13, 113, 113), b=(1, 101, 101, 2))


def thin_and_wide() -> None:
    for left, right, types in [
        ((2, 3000), (3000, 5000), "f32 f16"),
        ((4096, 4096), (4096, 2), "f16"),
        ((4096, 4096), (4096, 8), "f32 f16"),
        ((32, 8, 1024), (32, 1024, 128), "f32"),
        ((4096, 16, 16), (4096, 16, 16), "f32"),
    ]:
        add("product", "MatMul(a, b)", torch.matmul, types, a=left, b=right)
    add("linear", "Gemm<transB = 1>(a, w)", functional.linear, "bf16", a=(12, 2048), w=(2048, 2048))
    for queries, memory in [((8, 16, 8, 64), (8, 16, 1024, 64)), ((64, 32, 1, 128), (64, 8, 512, 128))]:
        attend = partial(functional.scaled_dot_product_attention, enable_gqa=True)
        add("attention", "Attention(a, b, c)", attend, "f16", a=queries, b=memory, c=memory)
    for image, weights, types in [
        ((1, 256, 14, 14), (256, 256, 3, 3), "f16"),
        ((1, 16, 512, 512), (16, 16, 3, 3), "f32"),
        ((16, 32, 112, 112), (32, 1, 3, 3), "f16"),
        ((1, 128, 256, 256), (3, 128, 3, 3), "f16"),
        ((8, 512, 1500), (512, 1, 31), "f16"),
    ]:
        convolution(image, weights, 1, types)
    scatters = [(10, 10, 100_000, 128), (100_000, 100_000, 1_000_000, 32), (20_011, 16, 8192, 768)]
    for places, used, count, width in scatters:
        operands = {"a": (places, width), "i": Indices((count, 1), used), "b": (count, width)}
        nodes = 'ScatterND<reduction = "add">(a, i, b)'
        add("scatter", nodes, lambda a, i, b: a.index_add(0, i[:, 0], b), "f32", **operands)


for family in (elementwise, reductions, movement, indexing, sorts, histograms, products, windows, thin_and_wide):
    family()
