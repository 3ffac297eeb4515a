"""Small graphs that between them reach every GPU schedule, and a maker of random ones."""

import importlib.util
import subprocess
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.numpy_helper
import onnx.parser

TYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f64": np.float64,
    "i32": np.int32,
    "i64": np.int64,
    "u8": np.uint8,
}
FLOATS = ("f32", "bf16")
SOFTMAX = "s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)"
EXPORTED_ATTENTION = """
    t = Transpose<perm = [0, 1, 3, 2]>(k)  c = CastLike(half, q)  a = Mul(q, c)  b = Mul(t, c)  s = MatMul(a, b)
    masked = Add(s, m)  p = Softmax(masked)  bad = IsNaN(p)  none = CastLike(zero, q)  safe = Where(bad, none, p)
    y = MatMul(safe, v)
"""
CONSTANTS = {"zero": np.float32(0), "half": np.float32(0.5), "first": np.array([0]), "last": np.array([-1])}


@dataclass
class Case:
    """Nodes in ONNX's text syntax that end in `y`. Operands whose names start with `w` are weights."""

    nodes: str
    operands: dict
    types: tuple = FLOATS

    def build(self, type_name, symbolic=False):
        """The model's bytes and its inputs. An operand is a shape, or an array to take as it is."""
        random, dtype = np.random.default_rng(0), np.dtype(TYPES[type_name])
        arrays = {}
        for name, operand in self.operands.items():
            if isinstance(operand, tuple):
                operand = random.integers(0, 5, operand) if dtype.kind in "iu" else random.standard_normal(operand)
                operand = operand.astype(dtype)
            arrays[name] = operand
        weights = {name: array for name, array in arrays.items() if name.startswith("w")}
        feeds = {name: array for name, array in arrays.items() if name not in weights}
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 23]> case () => () {{ {self.nodes} }}')
        for name, array in feeds.items():
            shape = [f"n{length}" if symbolic and length > 1 and length != 64 else length for length in array.shape]
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
        for name, array in (weights | CONSTANTS).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        model.graph.output.add(name="y")
        return onnx.shape_inference.infer_shapes(model).SerializeToString(), feeds


def assemble(ptx, target, folder):
    ptxas = Path(importlib.util.find_spec("nvidia.cuda_nvcc").submodule_search_locations[0]) / "bin" / "ptxas"
    (folder / "module.ptx").write_text(ptx)
    command = [ptxas, f"-arch={target}", folder / "module.ptx", "-o", folder / "module.cubin"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    # It warns when it has to make one product of the tensor cores wait for another.
    assert (result.returncode, result.stderr) == (0, "")


def indices(limit, *shape):
    return np.random.default_rng(shape).integers(-limit, limit, shape)


def hidden(rows, keys, dtype):
    """A mask that hides the later keys, and every key of one row."""
    mask = np.where(np.arange(keys) <= np.arange(rows)[:, None] + 3, 0, -np.inf)
    mask[2] = -np.inf
    return mask.astype(dtype)


def padding(keys, *spans):
    """For each span, a mask that swamps the keys outside it. A row without keys weighs them all alike."""
    kept = [[[first <= key < end for key in range(keys)]] for first, end in spans]
    return np.where(kept, 0, np.finfo(np.float32).min).astype(np.float32)


EVERY = tuple(TYPES)
CASES = {
    "add": Case("y = Add(a, b)", {"a": (5, 48), "b": (48,)}, EVERY),
    "odd": Case("y = Mul(a, b)", {"a": (7, 37), "b": (7, 1)}, EVERY),
    "functions": Case(
        "g = Gelu(a)  t = Tanh(g)  s = Sigmoid(a)  l = Log(s)  c = Cos(l)  e = Pow(s, c)  r = Sqrt(e)  y = Div(t, r)",
        {"a": (9, 40)},
        ("f32", "f16", "bf16", "f64"),
    ),
    "floor_of_quotient": Case("b = Abs(a)  c = Add(b, b)  d = Div(c, b)  y = Floor(d)", {"a": (512,)}),
    "integer_division": Case("d = Div(a, b)  m = Mod(a, b)  y = Add(d, m)", {"a": (99,), "b": (99,)}, ("i32", "i64")),
    "transpose": Case("t = Transpose<perm = [0, 2, 1]>(a)  y = Add(t, b)", {"a": (2, 72, 136), "b": (136, 72)}, EVERY),
    "odd_transpose": Case("y = Transpose(a)", {"a": (37, 21)}),
    "halves": Case(
        "l, r = Split<axis = -1, num_outputs = 2>(a)  n = Neg(r)  y = Concat<axis = -1>(n, l)", {"a": (3, 5, 64)}
    ),
    "pad": Case("y = Pad(a, w)", {"a": (6, 13), "w": np.array([1, 2, 0, 1])}),
    "rows_of_table": Case("y = Gather(w, i)", {"w": (20, 48), "i": indices(20, 3, 5)}),
    "gather": Case("y = GatherElements<axis = 1>(a, i)", {"a": (6, 20), "i": indices(20, 6, 16)}),
    "softmax": Case("y = Softmax(a)", {"a": (5, 768)}, ("f32", "f16", "bf16", "f64")),
    "short_rows": Case("y = Softmax(a)", {"a": (70, 10)}),
    "long_rows": Case("y = LogSoftmax(a)", {"a": (2, 9001)}),
    "skewed_rows": Case("y = ArgMax<axis = 1>(a)", {"a": (9, 4099)}),
    "skewed_loss": Case("y = SoftmaxCrossEntropyLoss(a, i)", {"a": (3, 4099), "i": indices(4099, 3) % 4099}),
    "skewed_parts": Case("y = Softmax(a)", {"a": (3, 66_001)}, ("f32",)),
    "strips": Case("m = ReduceMean(a, first)  y = Sub(a, m)", {"a": (29_201, 72)}, ("f32",)),
    "odd_lines": Case("y = Gemm<transA = 1>(a, b)", {"a": (9, 257), "b": (9, 259)}, ("f16",)),
    "odd_depth": Case("y = Gemm<transB = 1>(a, w)", {"a": (257, 67), "w": (259, 67)}, ("f16",)),
    "layer_norm": Case("y = LayerNormalization(a, w1, w2)", {"a": (9, 384), "w1": (384,), "w2": (384,)}),
    "columns": Case("m = ReduceMean(a, first)  y = Sub(a, m)", {"a": (150, 40)}),
    "long_columns": Case(
        "m = ReduceMean(a, first)  d = Sub(a, m)  s = ReduceMax(d, first)  y = Div(d, s)", {"a": (4300, 8)}
    ),
    "long_odd_rows": Case("y = Softmax(a)", {"a": (1, 17001)}),
    "three_columns": Case("y = ReduceSum(a, first)", {"a": (33001, 3)}, ("f32",)),
    "column_sums": Case("y = ReduceSum(a, first)", {"a": (4200, 3)}, ("f32", "i64")),
    "whole": Case("y = ReduceMax(a)", {"a": (40, 1000)}, ("f32", "i64", "u8")),
    "any": Case("b = Less(a, c)  y = ReduceMin(b, last)", {"a": (40, 200), "c": (40, 1)}),
    "argmax": Case("y = ArgMax<axis = 1>(a)", {"a": (6, 300)}),
    "pool": Case("y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)", {"a": (2, 3, 9, 9)}),
    "scan": Case("y = CumSum(a, w)", {"a": (5, 1304), "w": np.array(1)}, ("f32", "i64")),
    "long_scan": Case("y = CumSum(a, w)", {"a": (2, 5001), "w": np.array(1)}, ("f32", "i64")),
    "long_scan_down": Case("y = CumSum(a, w)", {"a": (203, 12), "w": np.array(0)}, ("f32", "i32")),
    "scan_in_parts": Case(
        "t = Transpose(a)  f = Flatten<axis = 0>(t)  y = CumSum(f, w)", {"a": (6, 10), "w": np.array(1)}, ("i64",)
    ),
    "short_scan": Case("y = CumSum(a, w)", {"a": (50, 6), "w": np.array(1)}, ("f32", "i32")),
    "scan_down": Case("y = CumSum(a, w)", {"a": (21, 24), "w": np.array(0)}, ("f32", "i64")),
    "scatter": Case("y = ScatterElements<axis = 1>(a, i, u)", {"a": (6, 9), "i": indices(9, 6, 20), "u": (6, 20)}),
    "scatter_rows": Case(
        'y = ScatterND<reduction = "add">(a, i, u)', {"a": (5, 24), "i": indices(5, 12, 1), "u": (12, 24)}, ("f32",)
    ),
    "long_scatter": Case("y = ScatterElements(a, i, u)", {"a": (90,), "i": indices(90, 300), "u": (300,)}),
    "long_replacing_scatter": Case(
        "y = ScatterND(a, i, u)", {"a": (7, 6, 24), "i": indices(6, 140, 2), "u": (140, 24)}
    ),
    "long_scatter_in_rows": Case(
        "y = ScatterElements<axis = 1>(a, i, u)", {"a": (3, 50), "i": indices(50, 3, 70), "u": (3, 70)}
    ),
    "long_adding_scatter": Case(
        'y = ScatterElements<reduction = "add">(a, i, u)', {"a": (90,), "i": indices(90, 300), "u": (300,)}, ("f32",)
    ),
    "long_counting_scatter": Case(
        'y = ScatterElements<reduction = "max">(a, i, u)', {"a": (90,), "i": indices(90, 300), "u": (300,)}, ("i32",)
    ),
    "fixed_point_scatter": Case(
        'y = ScatterND<reduction = "add">(a, i, u)',
        {"a": (7, 6, 3), "i": indices(6, 2100, 2), "u": (2100, 3)},
        ("f32",),
    ),
    "scatters_of_one_update": Case(
        'p = ScatterElements<axis = 1, reduction = "add">(a, i, u)  '
        'y = ScatterElements<axis = 1, reduction = "add">(p, i, u)',
        {"a": (2, 900), "i": indices(900, 2, 2050), "u": (2, 2050)},
        ("f32",),
    ),
    "scatters_of_three_kinds": Case(
        'p = ScatterElements<reduction = "max">(a, i, u)  q = ScatterElements<reduction = "min">(a, i, u)  '
        'r = ScatterElements<reduction = "add">(a, i, u)  y = Concat<axis = 0>(p, q, r)',
        {"a": (900,), "i": indices(900, 2100), "u": (2100,)},
        ("f32",),
    ),
    "ranked_scatter": Case(
        'y = ScatterElements<reduction = "min">(a, i, u)', {"a": (900,), "i": indices(900, 2100), "u": (2100,)}
    ),
    "histogram": Case(
        'y = ScatterND<reduction = "add">(a, i, u)',
        {"a": (5, 2), "i": indices(5, 2100, 1), "u": (2100, 2)},
        ("f32", "bf16", "i64"),
    ),
    "sort": Case("k = Constant<value_ints = [37]>()  v, y = TopK(a, k)", {"a": (9, 37)}, ("f32", "bf16", "i64")),
    "best_of_parts": Case("k = Constant<value_ints = [5]>()  v, y = TopK(a, k)", {"a": (4200,)}, ("f32",)),
    "long_sort": Case("k = Constant<value_ints = [8200]>()  v, y = TopK(a, k)", {"a": (8200,)}, ("u8",)),
    "recurrence": Case("y = LSTM<hidden_size = 9>(a, w, wr)", {"a": (3, 2, 5), "w": (1, 36, 5), "wr": (1, 36, 9)}),
    "few_tiles": Case(SOFTMAX, {"q": (2, 9, 16), "k": (2, 16, 2050), "v": (2, 2050, 40)}, ("bf16",)),
    "many_keys": Case(SOFTMAX, {"q": (2, 9, 16), "k": (2, 16, 530), "v": (2, 530, 40)}, ("f32",)),
    "long_scatter_rows": Case(
        'y = ScatterND<reduction = "add">(a, i, u)',
        {"a": (7, 6, 35), "i": indices(6, 140, 2), "u": (140, 35)},
        ("f32", "i64"),
    ),
    "wide_scatter_rows": Case(
        'y = ScatterND<reduction = "add">(a, i, u)', {"a": (19, 301), "i": indices(19, 140, 1), "u": (140, 301)}
    ),
    "product": Case("y = MatMul(a, b)", {"a": (70, 200), "b": (200, 72)}, ("f32", "f16", "bf16", "f64", "i32", "i64")),
    "odd_product": Case("y = MatMul(a, b)", {"a": (2, 13, 37), "b": (2, 37, 21)}),
    "turned_product": Case("y = Gemm<transA = 1, transB = 1>(a, b)", {"a": (88, 72), "b": (40, 88)}, (*FLOATS, "f64")),
    "few_columns": Case("y = MatMul(a, b)", {"a": (130, 70), "b": (70, 6)}, (*FLOATS, "f64", "i64")),
    "sixteen_columns": Case("y = Gemm<transB = 1>(a, b)", {"a": (130, 72), "b": (13, 72)}, (*FLOATS, "i32")),
    "few_turned_rows": Case("y = Gemm<transA = 1>(a, b)", {"a": (70, 12), "b": (70, 72)}, (*FLOATS, "f64")),
    "product_down_columns": Case(
        "t = Transpose(a)  y = MatMul(t, b)", {"a": (70, 67), "b": (70, 134)}, (*FLOATS, "f64", "i32", "i64")
    ),
    "product_in_parts": Case("y = MatMul(a, b)", {"a": (9, 1030), "b": (1030, 65)}, ("f32", "f16")),
    "linear": Case(
        "p = MatMul(a, w1)  s = Add(p, w2)  g = Gelu(s)  y = Add(g, r)",
        {"a": (2, 33, 640), "w1": (640, 40), "w2": (40,), "r": (2, 33, 40)},
    ),
    "gates": Case(
        "p = MatMul(a, w)  s = Add(p, r)  l, m = Split<axis = 1, num_outputs = 2>(s)  g = Sigmoid(l)  y = Mul(g, m)",
        {"a": (21, 40), "w": (40, 80), "r": (21, 80)},
    ),
    "deep_product": Case("p = MatMul(a, w)  y = Add(p, r)", {"a": (5, 2120), "w": (2120, 24), "r": (5, 24)}),
    "shared_depth": Case(
        "p = MatMul(a, w)  s = Add(p, r)  y = LayerNormalization(s, w1)",
        {"a": (2, 5, 1536), "w": (1536, 24), "r": (2, 5, 24), "w1": (24,)},
    ),
    "shared_lines": Case(
        "p = Gemm<transB = 1>(a, w)  y = LayerNormalization(p, w1)", {"a": (5, 768), "w": (24, 768), "w1": (24,)}
    ),
    "one_row": Case("p = MatMul(a, w)  y = Relu(p)", {"a": (1, 520), "w": (520, 24)}),
    "normalised_row": Case(
        "n = LayerNormalization(a, w1)  g = MatMul(n, w2)  u = MatMul(n, w3)  s = Sigmoid(g)  y = Mul(s, u)",
        {"a": (1, 136), "w1": (136,), "w2": (136, 24), "w3": (136, 24)},
    ),
    "cached_row": Case(
        "p = MatMul(a, w1)  q = MatMul(a, w2)  u = Concat<axis = 1>(p, q)  y = ScatterND(c, i, u)",
        {"a": (1, 72), "w1": (72, 12), "w2": (72, 12), "c": (5, 24), "i": np.array([[3]])},
    ),
    "paged_query": Case(
        "g = Gather(a, i)  k = Transpose<perm = [0, 2, 1]>(g)  v = Gather(b, i)  " + SOFTMAX,
        {"q": (2, 3, 16), "a": (50, 16), "b": (50, 16), "i": indices(50, 2, 40)},
    ),
    "parts_without_keys": Case(
        "k = Transpose<perm = [0, 2, 1]>(a)  v = Gather(b, i)  " + SOFTMAX,
        {"q": (40, 1, 16), "a": (40, 96, 16), "b": (9, 136), "i": indices(9, 40, 96)},
        ("f32",),
    ),
    "stem": Case("y = Conv<strides = [2, 2], pads = [2, 2, 2, 2]>(a, w)", {"a": (1, 3, 12, 12), "w": (16, 3, 5, 5)}),
    "convolutions": Case(
        "c = Conv(a, w1)  r = Relu(c)  y = Conv<pads = [1, 1, 1, 1]>(r, w2)",
        {"a": (2, 8, 6, 6), "w1": (16, 8, 1, 1), "w2": (24, 16, 3, 3)},
    ),
    "phases": Case("y = ConvTranspose<strides = [2, 2]>(a, w)", {"a": (1, 20, 6, 6), "w": (20, 18, 3, 3)}),
    "planes": Case("r = Relu(a)  y = Conv<group = 2, pads = [1, 0]>(r, w)", {"a": (2, 16, 11), "w": (16, 8, 3)}),
    "padded_pieces": Case(
        "y = Conv<group = 3, pads = [1, 1, 0, 1]>(a, w)", {"a": (2, 3, 5, 16), "w": (3, 1, 1, 3)}, (*FLOATS, "f64")
    ),
    "shifted_pieces": Case("y = Pad(a, w)", {"a": (6, 16), "w": np.array([1, 3, 0, 5])}, EVERY),
    "tiny_matrices": Case("y = MatMul(a, b)", {"a": (9, 13, 16), "b": (9, 16, 12)}),
    "grouped": Case("y = Conv<group = 2>(a, w)", {"a": (1, 8, 7, 7), "w": (16, 4, 2, 2)}),
    "attention": Case(SOFTMAX, {"q": (2, 20, 64), "k": (2, 64, 150), "v": (2, 150, 64)}, ("f32", "f16", "bf16")),
    "wide_heads": Case(SOFTMAX, {"q": (9, 136), "k": (136, 72), "v": (72, 136)}),
    "wide_attention": Case(SOFTMAX, {"q": (2, 20, 160), "k": (2, 160, 70), "v": (2, 70, 160)}, ("bf16",)),
    "double_attention": Case(SOFTMAX, {"q": (9, 16), "k": (16, 21), "v": (21, 8)}, ("f64",)),
    "masked_attention": Case(
        EXPORTED_ATTENTION,
        {"q": (1, 2, 70, 32), "k": (1, 2, 136, 32), "v": (1, 2, 136, 32), "m": hidden(70, 136, TYPES["bf16"])},
        ("bf16",),
    ),
    "causal_groups": Case(
        "y = Attention<is_causal = 1>(q, k, v)", {"q": (1, 4, 70, 64), "k": (1, 2, 70, 64), "v": (1, 2, 70, 64)}
    ),
    "skipped_keys": Case(
        EXPORTED_ATTENTION,
        {"q": (1, 1, 130, 16), "k": (1, 1, 264, 16), "v": (1, 1, 264, 16), "m": hidden(130, 264, TYPES["bf16"])},
        ("bf16",),
    ),
    "padded_keys": Case(
        "s = MatMul(q, k)  h = Add(s, m)  p = Softmax(h)  y = MatMul(p, v)",
        {"q": (4, 65, 8), "k": (4, 8, 301), "v": (4, 301, 8), "m": padding(301, (0, 301), (0, 70), (140, 200), (0, 0))},
        ("f32",),
    ),
    "large_logits": Case(
        "s = MatMul(q, k)  h = Mul(s, w)  p = Softmax(h)  y = MatMul(p, v)",
        {"q": (9, 8), "k": (8, 136), "v": (136, 8), "w": np.array(2**26, TYPES["bf16"])},
        ("bf16",),
    ),
    "one_query": Case(SOFTMAX, {"q": (3, 1, 64), "k": (3, 64, 150), "v": (3, 150, 40)}, ("f32", "bf16")),
    "odd_heads": Case("y = Attention(q, k, v)", {"q": (2, 7, 1, 37), "k": (2, 1, 333, 37), "v": (2, 1, 333, 69)}),
    "few_masked_queries": Case(
        "y = Attention<is_causal = 1>(q, k, v)", {"q": (70, 2, 5, 16), "k": (70, 1, 9, 16), "v": (70, 1, 9, 16)}
    ),
    "grouped_queries": Case(
        "y = Attention<is_causal = 1>(q, k, v)",
        {"q": (22, 6, 3, 16), "k": (22, 2, 21, 16), "v": (22, 2, 21, 16)},
        ("bf16",),
    ),
    "few_queries": Case("y = Attention(q, k, v)", {"q": (1, 6, 1, 32), "k": (1, 2, 600, 32), "v": (1, 2, 600, 32)}),
    "one_masked_query": Case(
        "s = MatMul(q, k)  h = Add(s, m)  p = Softmax(h)  y = MatMul(p, v)",
        {
            "q": (4, 1, 64),
            "k": (4, 64, 301),
            "v": (4, 301, 8),
            "m": padding(301, (0, 301), (0, 70), (140, 200), (0, 0)),
        },
        ("f32",),
    ),
    "no_softmax": Case(
        "s = MatMul(q, k)  r = Relu(s)  t = ReduceMax(s, last)  p = Sub(r, t)  y = MatMul(p, v)",
        {"q": (20, 16), "k": (16, 40), "v": (40, 24)},
    ),
}

# These fill a card, and so choose the largest tiles. They would take the interpreter hours.
LARGE_CASES = {
    "add": Case("y = Add(a, b)", {"a": (2100, 2048), "b": (2048,)}),
    "softmax": Case("y = Softmax(a)", {"a": (600, 4096)}),
    "columns": Case("m = ReduceMean(a, first)  y = Sub(a, m)", {"a": (2000, 1024)}),
    "full_columns": Case("m = ReduceMean(a, first)  y = Sub(a, m)", {"a": (2000, 4096)}),
    "odd_add": Case("y = Add(a, b)", {"a": (1021, 1001), "b": (1001,)}),
    "short_rows": Case("y = Softmax(a)", {"a": (100_003, 3)}),
    "few_rows": Case("p = MatMul(a, w)  y = Relu(p)", {"a": (7, 1100), "w": (1100, 1001)}, ("f32",)),
    "two_rows": Case("y = Gemm<transB = 1>(a, w)", {"a": (2, 4096), "w": (2100, 4096)}),
    "two_input_rows": Case("y = MatMul(a, b)", {"a": (2, 2600), "b": (2600, 4400)}),
    "two_columns": Case("y = MatMul(a, b)", {"a": (2100, 2056), "b": (2056, 2)}),
    "three_filters": Case("y = Conv<pads = [1, 1, 1, 1]>(a, w)", {"a": (1, 64, 90, 90), "w": (3, 64, 3, 3)}),
    "planar_filters": Case(
        "y = Conv<pads = [1, 1, 1, 1]>(a, w)", {"a": (1, 32, 512, 520), "w": (2, 32, 3, 3)}, ("f32",)
    ),
    "long_window": Case("y = Conv<group = 96, pads = [15, 15]>(a, w)", {"a": (4, 96, 1500), "w": (96, 1, 31)}),
    "very_deep": Case("y = MatMul(a, b)", {"a": (13, 50_003), "b": (50_003, 17)}),
    "short_lines": Case("y = Gemm<transB = 1>(a, w)", {"a": (1, 64), "w": (20_011, 64)}),
    "few_places": Case(
        'y = ScatterND<reduction = "add">(a, i, u)',
        {"a": (3, 130), "i": indices(3, 2100, 1), "u": (2100, 130)},
        ("f32",),
    ),
    "many_heads": Case("y = Attention(q, k, v)", {"q": (60, 24, 1, 128), "k": (60, 8, 90, 128), "v": (60, 8, 90, 128)}),
    "many_groups": Case(
        "y = Attention(q, k, v)", {"q": (12, 16, 2, 128), "k": (12, 4, 300, 128), "v": (12, 4, 300, 128)}, ("bf16",)
    ),
    "tall_columns": Case("m = ReduceMean(a, first)  y = Sub(a, m)", {"a": (3500, 2120)}),
    "product": Case("y = MatMul(a, b)", {"a": (2040, 264), "b": (264, 2048)}, (*FLOATS, "f64")),
    "turned_doubles": Case("y = Gemm<transA = 1, transB = 1>(a, b)", {"a": (264, 2040), "b": (2050, 264)}, ("f64",)),
    "layer": Case(
        "p = MatMul(a, w1)  s = Add(p, w2)  y = Gelu(s)",
        {"a": (1100, 520), "w1": (520, 4000), "w2": (4000,)},
        ("bf16",),
    ),
    "wide_causal": Case(
        "y = Attention<is_causal = 1>(q, k, v)",
        {"q": (1, 60, 300, 72), "k": (1, 6, 300, 72), "v": (1, 6, 300, 72)},
        ("bf16",),
    ),
    "wide_heads": Case("y = Attention<is_causal = 1>(q, k, v)", dict.fromkeys("qkv", (1, 15, 300, 256)), ("bf16",)),
    "odd_rows": Case("y = LogSoftmax(a)", {"a": (70, 20011)}),
    "many_odd_rows": Case("y = Softmax(a)", {"a": (520, 33_001)}, ("bf16",)),
    "merged_strips": Case("y = Softmax<axis = 0>(a)", {"a": (70_001, 72)}),
    "bias_gradient": Case("y = ReduceSum(a, first)", {"a": (9001, 520)}),
    "heavy_epilogue": Case(
        "p = MatMul(a, w)  t = Tanh(b)  e = Erf(p)  y = Mul(e, t)",
        {"a": (2100, 64), "w": (64, 2048), "b": (2100, 2048)},
        ("bf16",),
    ),
    "odd_layer": Case("y = MatMul(a, b)", {"a": (2100, 1025), "b": (1025, 2309)}, ("bf16",)),
    "long_attention": Case(SOFTMAX, {"q": (17, 1000, 16), "k": (17, 16, 300), "v": (17, 300, 16)}, ("bf16",)),
    "attention": Case(SOFTMAX, {"q": (140, 250, 64), "k": (140, 64, 72), "v": (140, 72, 64)}, ("bf16",)),
}


def random_case(seed):
    """A chain of steps on a tensor of three axes, each of which may take in an earlier value or a new one."""
    random = np.random.default_rng(seed)

    def length():
        return int(random.choice([1, 2, 3, 5, 8, 12, 16, 33, 40]))

    shape = (length(), length(), length())
    operands, nodes, earlier = {"v0": shape}, [], {shape: "v0"}
    for step in range(1, int(random.integers(3, 9))):
        x, y, new, axis = f"v{step - 1}", f"v{step}", f"{random.choice(['w', 'x'])}{step}", int(random.integers(3))
        resized = (*shape[:axis], length(), *shape[axis + 1 :])
        match int(random.integers(9)):
            case 0:
                nodes.append(f"{y} = {random.choice(['Tanh', 'Relu', 'Sigmoid', 'Erf', 'Neg'])}({x})")
            case 1:
                operands[new] = tuple(int(random.choice([1, own])) for own in shape)
                nodes.append(f"{y} = {random.choice(['Add', 'Mul', 'Max'])}({x}, {new})")
            case 2:
                nodes.append(f"{y} = Add({x}, {earlier[shape]})")
            case 3:
                order = random.permutation(3).tolist()
                nodes.append(f"{y} = Transpose<perm = {order}>({x})")
                shape = tuple(shape[own] for own in order)
            case 4:
                nodes.append(f"{y} = Softmax<axis = {axis}>({x})")
            case 5:
                operands[f"w{step}"] = np.array([axis])
                nodes.append(f"r{step} = {random.choice(['ReduceMax', 'ReduceMean'])}({x}, w{step})")
                nodes.append(f"{y} = Mul({x}, r{step})")
            case 6:
                operands[new] = resized
                nodes.append(f"{y} = Concat<axis = {axis}>({x}, {new})")
                shape = (*shape[:axis], shape[axis] + resized[axis], *shape[axis + 1 :])
            case 7:
                operands[new] = indices(shape[axis], resized[axis])
                nodes.append(f"{y} = Gather<axis = {axis}>({x}, {new})")
                shape = resized
            case _:
                operands[new] = (*shape[: int(random.integers(2))], shape[2], length())
                nodes.append(f"{y} = MatMul({x}, {new})")
                shape = (*shape[:2], operands[new][-1])
        earlier.setdefault(shape, y)
    return Case("  ".join([*nodes, f"y = Identity({y})"]), operands)
