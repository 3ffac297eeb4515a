"""The operators of ONNX Runtime's optimisers and quantisers, beside ONNX Runtime."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
import seamweld
from onnx import TensorProto, helper, numpy_helper
from support import assert_close, normal

RANDOM = np.random.default_rng(0)


def integers(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scales(*shape):
    return abs(normal(*shape)) / 50 + np.float32(0.01)


X, OTHER, MEMORY = normal(2, 5, 32), normal(2, 5, 32)[::-1] + 1, normal(2, 7, 32)
VECTOR, JOINED, BIAS = normal(32), normal(32, 96) / 5, normal(96)
PADDING = np.int32([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
TABLES, PAST = [normal(20, 8), normal(20, 8)[::-1]], [normal(2, 1, 4, 16), normal(2, 1, 4, 16) + 1]
PARTLY_FILLED = [past * (np.arange(4)[:, None] < np.reshape([2, 0], (2, 1, 1, 1))) for past in PAST]
SCALE, ZERO = np.float32(0.02), np.uint8(120)
BYTES, OUTPUT = [integers(np.uint8, 2, 8, 3, 3), SCALE, ZERO], [np.float32(0.03), np.uint8(100)]
SIGNED = integers(np.int8, 32, 96) // 2
IDS = RANDOM.integers(9, size=(2, 5), dtype=np.int32)
GROUPED = {"num_heads": 2, "kv_num_heads": 1}
LSTM = [integers(np.int8, 2, 32, 48) // 2, integers(np.int8, 2, 12, 48) // 2, normal(2, 96)]
# The operator, its inputs, how many outputs it has, and its attributes.
CASES = [
    ("BiasGelu", [X, VECTOR], 1, {}),
    ("FastGelu", [X, VECTOR], 1, {}),
    ("Gelu", [X], 1, {}),
    ("QuickGelu", [X], 1, {}),
    ("SimplifiedLayerNormalization", [X, VECTOR], 1, {"epsilon": 1e-5}),
    ("SkipLayerNormalization", [X, OTHER, VECTOR, -VECTOR, VECTOR / 2], 4, {}),
    ("SkipSimplifiedLayerNormalization", [X, OTHER, VECTOR, VECTOR / 2], 4, {}),
    (
        "EmbedLayerNormalization",
        [IDS, IDS % 2, normal(9, 32), normal(8, 32), normal(2, 32), VECTOR, -VECTOR, PADDING],
        3,
        {},
    ),
    ("FusedMatMul", [X, MEMORY], 1, {"transB": 1, "alpha": 0.5}),
    ("FusedGemm", [X[0], JOINED, BIAS], 1, {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    ("FusedConv", [normal(1, 3, 6, 6), normal(4, 3, 3, 3), normal(4), normal(1, 4, 4, 4)], 1, {"activation": "Relu"}),
    ("Attention", [X, JOINED, BIAS, PADDING], 1, {"num_heads": 2}),
    ("Attention", [X, JOINED, BIAS, np.int32([5, 2]), None, normal(1, 2, 5, 5)], 1, {"num_heads": 2, "scale": 0.1}),
    ("Attention", [X, JOINED, BIAS, np.int32([5, 4, 1, 2])], 1, {"num_heads": 2, "qkv_hidden_sizes": [24, 24, 48]}),
    ("Attention", [X, JOINED, BIAS, None, normal(2, 2, 2, 3, 16)], 2, {"num_heads": 2, "unidirectional": 1}),
    ("QAttention", [integers(np.uint8, 2, 5, 32), SIGNED, BIAS, SCALE, SCALE / 9, PADDING, ZERO], 1, {"num_heads": 2}),
    ("MultiHeadAttention", [MEMORY, X, OTHER, BIAS, PADDING], 1, {"num_heads": 4}),
    ("MultiHeadAttention", [X, normal(2, 2, 7, 16), normal(2, 2, 7, 16) + 1], 1, {"num_heads": 2}),
    (
        "MultiHeadAttention",
        [X, OTHER, -X, None, None, None, *[normal(2, 2, 3, 16)] * 2],
        3,
        {"num_heads": 2, "unidirectional": 1},
    ),
    (
        "GroupQueryAttention",
        [X, X[..., :16], OTHER[..., :16], None, None, np.int32([4, 4]), np.int32(5)],
        3,
        GROUPED | {"local_window_size": 2, "softcap": 3.0},
    ),
    (
        "GroupQueryAttention",
        [normal(2, 1, 64), None, None, *PAST, np.int32([4, 4]), np.int32(5), *TABLES],
        3,
        GROUPED | {"do_rotary": 1},
    ),
    (
        "GroupQueryAttention",
        [normal(2, 1, 64), None, None, *PARTLY_FILLED, np.int32([2, 0]), np.int32(3), *TABLES],
        3,
        GROUPED | {"do_rotary": 1, "rotary_interleaved": 1},
    ),
    ("RotaryEmbedding", [X, IDS.astype(np.int64), *TABLES], 1, {}),
    ("RotaryEmbedding", [X, np.int64([3]), *TABLES], 1, {"num_heads": 1, "rotary_embedding_dim": 16, "interleaved": 1}),
    ("MatMulNBits", [X, integers(np.uint8, 7, 2, 8), scales(14)], 1, {"K": 32, "N": 7, "block_size": 16, "bits": 4}),
    (
        "MatMulNBits",
        [normal(3, 40), integers(np.uint8, 7, 3, 8), scales(7, 3), integers(np.uint8, 7, 2), None, normal(7)],
        1,
        {"K": 40, "N": 7, "block_size": 16, "bits": 4},
    ),
    (
        "MatMulNBits",
        [X, integers(np.uint8, 7, 2, 8), scales(7, 2), normal(7, 2)],
        1,
        {"K": 32, "N": 7, "block_size": 16, "bits": 4},
    ),
    (
        "GatherBlockQuantized",
        [integers(np.uint8, 9, 16), IDS, scales(9, 2), integers(np.uint8, 9, 1)],
        1,
        {"block_size": 16, "bits": 4},
    ),
    (
        "DynamicQuantizeLSTM",
        [X, *LSTM, None, None, None, None, *[scales(2, 48) / 9, np.zeros((2, 48), np.int8)] * 2],
        3,
        {"hidden_size": 12, "direction": "bidirectional"},
    ),
    (
        "DynamicQuantizeLSTM",
        [
            X,
            *[integers(np.uint8, 1, inputs, 48) for inputs in (32, 12)],
            None,
            None,
            *[normal(1, 5, 12), normal(1, 5, 12) + 1, normal(1, 36)],
            *[scales(1) / 9, np.uint8([120]), scales(1) / 5, np.uint8([131])],
        ],
        3,
        {"hidden_size": 12},
    ),
    ("DynamicQuantizeMatMul", [X, SIGNED, scales(96), None, BIAS], 1, {}),
    (
        "MatMulIntegerToFloat",
        [integers(np.uint8, 5, 32), integers(np.uint8, 32, 96), SCALE, scales(96), ZERO, integers(np.uint8, 96), BIAS],
        1,
        {},
    ),
    (
        "QGemm",
        [integers(np.uint8, 5, 32), SCALE, ZERO, SIGNED.T, scales(96), np.zeros(96, np.int8), BIAS.astype(np.int32)],
        1,
        {"transB": 1},
    ),
    ("QLinearAdd", [*BYTES, BYTES[0][::-1], SCALE * 2, ZERO, *OUTPUT], 1, {}),
    ("QLinearAveragePool", [*BYTES, np.float32(0.0313), ZERO], 1, {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}),
    ("QLinearMul", [*BYTES, BYTES[0][::-1], SCALE * 2, ZERO, *OUTPUT], 1, {}),
    ("QLinearConcat", [*OUTPUT, *BYTES, BYTES[0], SCALE * 2, ZERO], 1, {"axis": 1}),
    ("QLinearGlobalAveragePool", [*BYTES, *OUTPUT], 1, {"channels_last": 0}),
    ("QLinearLeakyRelu", [*BYTES, *OUTPUT], 1, {"alpha": 0.2}),
    ("QLinearSigmoid", [*BYTES, *OUTPUT], 1, {}),
    ("QLinearSoftmax", [*BYTES, np.float32(1 / 256), np.uint8(0)], 1, {"axis": 1, "opset": 13}),
]


def one_node(operator, inputs, outputs, attributes):
    """The first input is fed, and the others are constants. The statistics of norms are left out."""
    names = [f"x{index}" if value is not None else "" for index, value in enumerate(inputs)]
    results = ["" if operator.startswith("Skip") and index in (1, 2) else f"y{index}" for index in range(outputs)]
    domain = "" if operator.startswith("Simplified") else "com.microsoft"
    fed = helper.make_tensor_value_info("x0", helper.np_dtype_to_tensor_dtype(inputs[0].dtype), inputs[0].shape)
    dtype = TensorProto.UINT8 if operator.startswith("QLinear") else TensorProto.FLOAT
    types = {"y1": TensorProto.INT32} if operator.startswith("Embed") else {}
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain=domain, **attributes)],
        "case",
        [fed],
        [helper.make_tensor_value_info(name, types.get(name, dtype), None) for name in results if name],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in zip(names[1:], inputs[1:], strict=True) if name],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets).SerializeToString()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_operator(case):
    model, feed = one_node(*case), {"x0": np.asarray(case[1][0], order="C")}
    # With more threads it would quantise a layer's state in shares of the batch.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    expected = onnxruntime.InferenceSession(model, options).run(None, feed)
    actual = seamweld.compile(model).verify(None, feed)
    if actual[0].dtype == np.uint8:
        # ONNX Runtime's tables and folded scales round ties their own way.
        np.testing.assert_allclose(actual[0].astype(int), expected[0], atol=1)
    else:
        assert_close(actual, expected)


@pytest.mark.parametrize("rows", [1, 3, 30])
@pytest.mark.parametrize(
    ("bits", "depth", "width", "has_zeros"),
    [(4, 128, 192, False), (4, 100, 70, True), (8, 64, 128, True), (2, 128, 128, False)],
)
def test_codes_are_widened_by_the_kernel_that_multiplies_them(bits, depth, width, has_zeros, rows):
    blocks = -(-depth // 32)
    zeros = integers(np.uint8, width, -(-blocks * bits // 8)) if has_zeros else None
    inputs = [normal(rows, depth), integers(np.uint8, width, blocks, 4 * bits), scales(width, blocks) / bits, zeros]
    case = "MatMulNBits", inputs, 1, {"K": depth, "N": width, "block_size": 32, "bits": bits}
    test_operator(case)
    model = onnx.load_from_string(one_node(*case))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    plan = seamweld.compile(model.SerializeToString()).emit("plan", {"x0": (rows, depth)})
    assert max(map(int, re.findall(r"(?:packed|arena)\d+ \((\d+) B", plan))) == inputs[1].nbytes


def test_codes_in_another_order_are_not_taken_for_those():
    """The same arithmetic in standard operators, with the high half of each byte first."""
    codes, factors, x = integers(np.uint8, 64, 32, 1), scales(64, 2, 1), normal(3, 64)
    constants = {"codes": codes, "shifts": np.uint8([4, 0]), "mask": np.uint8(15), "factors": factors}
    constants |= {"blocks": np.int64([64, 2, 32]), "rows": np.int64([64, 64])}
    nodes = [
        helper.make_node("BitShift", ["codes", "shifts"], ["shifted"], direction="RIGHT"),
        helper.make_node("BitwiseAnd", ["shifted", "mask"], ["halves"]),
        helper.make_node("Reshape", ["halves", "blocks"], ["blocked"]),
        helper.make_node("Cast", ["blocked"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["floats", "factors"], ["scaled"]),
        helper.make_node("Reshape", ["scaled", "rows"], ["weights"]),
        helper.make_node("Gemm", ["x", "weights"], ["y"], transB=1),
    ]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)] for name in "xy"]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    model = helper.make_model(helper.make_graph(nodes, "case", *ports, weights)).SerializeToString()
    expected = x @ ((codes >> constants["shifts"] & 15).reshape(64, 2, 32) * factors).reshape(64, 64).T
    assert_close(seamweld.compile(model).run(None, {"x": x}), [expected])


def test_a_mode_that_is_a_number_is_refused_with_its_node():
    with pytest.raises(
        seamweld.UnsupportedError, match=r"do_rotary '1' of com\.microsoft\.Attention is not one of 0: 'y0'"
    ):
        seamweld.compile(one_node("Attention", [X, JOINED], 1, {"num_heads": 2, "do_rotary": 1}))
