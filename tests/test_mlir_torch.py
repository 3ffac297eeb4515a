"""Operators that the Torch dialect keeps whole, against PyTorch."""

import itertools

import pytest
import seamweld
from mlir_support import call
from support import assert_close

torch = pytest.importorskip("torch")
torch.manual_seed(0)
randn, INFINITY = torch.randn, float("inf")
IMAGE, (QUERY, KEY, VALUE) = randn(2, 6, 5, 4), randn(3, 2, 4, 7, 8)

CASES = [
    ("scaled_dot_product_attention", QUERY, KEY, VALUE),
    ("scaled_dot_product_attention", QUERY, KEY, VALUE, randn(7, 7) > -1),
    ("scaled_dot_product_attention", QUERY, KEY, VALUE, randn(2, 1, 7, 7)),
    ("scaled_dot_product_attention", QUERY, KEY[:, :2], VALUE[:, :2], None, 0.0, True, 0.3, True),
    ("scaled_dot_product_attention", QUERY[0], KEY[0, :, :5], VALUE[0, :, :5], None, 0.0, True),
    ("group_norm", IMAGE, 3, randn(6), randn(6)),
    ("instance_norm", IMAGE, randn(6), None, None, None, True, 0.1, 1e-3, False),
    ("rms_norm", IMAGE, [5, 4], randn(5, 4), 0.1),
    ("rms_norm", IMAGE * 1e-4, [4]),
    ("einsum", "bhqd,bhkd->bhqk", [QUERY, KEY]),
    ("einsum", "...ii -> ...", [randn(3, 4, 4)]),
    ("outer", randn(3), randn(4)),
    ("baddbmm", randn(2, 3, 5), randn(2, 3, 4), randn(2, 4, 5), 0.5, 2),
    ("addcmul", IMAGE, randn(4), randn(5, 1), 0.5),
    ("addcdiv", IMAGE, randn(4), randn(5, 1)),
    ("logsumexp", IMAGE, [-1, 1], True),
    *(("linalg_vector_norm", IMAGE, power, [1]) for power in (0, 1, 2, 3, INFINITY, -INFINITY)),
    ("linalg_vector_norm", IMAGE),
    ("norm.ScalarOpt_dim", IMAGE, None, [2], True),
    ("conv_transpose2d.input", IMAGE, randn(6, 2, 3, 2), randn(4), [2, 2], [1, 0], [1, 0], 2, [1, 2]),
    ("relu6", IMAGE * 5),
    ("hardsigmoid", IMAGE * 3),
    ("softplus", IMAGE, 2, 1),
    ("prelu", IMAGE, randn(6)),
    ("prelu", randn(9), randn(1)),
    ("glu", IMAGE, 1),
    ("upsample_nearest2d", IMAGE, [7, 9]),
    ("upsample_nearest2d.vec", IMAGE, None, [2.0, 1.7]),
    ("upsample_bilinear2d", IMAGE, [8, 3], True),
    ("upsample_bilinear2d.vec", IMAGE, None, False, [1.5, 2.0]),
    ("tril", IMAGE, -1),
    ("triu", IMAGE),
    ("split.Tensor", IMAGE, 4, 1),
    ("split.sizes", IMAGE, [1, 3], -1),
    ("split_with_sizes", IMAGE, [2, 3], 2),
    ("chunk", IMAGE, 4, 2),
    ("unbind.int", IMAGE, -1),
    ("pad", IMAGE, [1, 2]),
    ("pad", IMAGE, [1, -1, 0, 2], "constant", 2.5),
    *(("pad", IMAGE, [1, 2, 3, 0], mode) for mode in ("reflect", "replicate", "circular")),
    ("narrow", IMAGE, 1, -4, 3),
    ("movedim.int", IMAGE, 1, -1),
    ("expand_as", randn(5, 1), IMAGE),
    ("view_as", IMAGE, randn(12, 20)),
    ("roll", IMAGE, [-2, 9], [1, 3]),
    ("roll", IMAGE, [7]),
    ("repeat_interleave.self_int", IMAGE, 2, 1),
    ("repeat_interleave.self_int", IMAGE, 3),
    ("one_hot", torch.tensor([[0, 3], [2, 2]]), 5),
    ("new_full", IMAGE, [2, 3], 1.5),
]


def type_of(tensor):
    element = {torch.float32: "f32", torch.int64: "si64", torch.bool: "i1"}[tensor.dtype]
    return f"!torch.vtensor<{list(tensor.shape)},{element}>"


def write(name, arguments, results, is_list):
    """A function that makes one call, and the tensors that it takes."""
    lines, inputs, numbers = [], [], itertools.count()

    def define(operation, operands, result):
        names, types = (", ".join(own[part] for own in operands) for part in (0, 1))
        lines.append(f"%{(number := next(numbers))} = torch.{operation} {names} : ({types}) -> {result}")
        return f"%{number}", result

    def operand(value):
        if torch.is_tensor(value):
            inputs.append(value)
            return f"%arg{len(inputs) - 1}", type_of(value)
        if isinstance(value, list):
            return define("prim.ListConstruct", list(map(operand, value)), "!torch.list<any>")
        kind = "none" if value is None else type(value).__name__
        spellings = {None: "", INFINITY: "0x7FF0000000000000", -INFINITY: "0xFFF0000000000000"}
        text = f'"{value}"' if kind == "str" else spellings.get(value, str(value).lower())
        lines.append(f"%{(number := next(numbers))} = torch.constant.{kind} {text}")
        return f"%{number}", f"!torch.{kind}"

    outputs = [
        define(
            f"aten.{name}", list(map(operand, arguments)), "!torch.list<vtensor>" if is_list else type_of(results[0])
        )
    ]
    if is_list:
        outputs = [
            define("aten.__getitem__.t", [*outputs, operand(at)], type_of(own)) for at, own in enumerate(results)
        ]
    parameters = ", ".join(f"%arg{index}: {type_of(own)}" for index, own in enumerate(inputs))
    names, types = (", ".join(own) for own in zip(*outputs, strict=True))
    return "\n".join(
        [f"func.func @main({parameters}) -> ({types}) {{", *lines, f"return {names} : {types}", "}"]
    ), inputs


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_an_operator_agrees_with_pytorch(case):
    name, *arguments = case
    stem, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, stem), overload or "default")
    schema = operator._schema.arguments
    arguments += [own.default_value for own in schema[len(arguments) :]]
    results = operator(**{own.name: value for own, value in zip(schema, arguments, strict=True)})
    is_list = isinstance(results, list)
    results = results if is_list else [results]
    text, inputs = write(name, arguments, results, is_list)
    actual = call(seamweld.compile(text.encode()), *(own.numpy() for own in inputs))
    assert_close(actual, [own.numpy() for own in results])
