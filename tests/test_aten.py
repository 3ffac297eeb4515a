"""The ATen front end without PyTorch: programs written out by hand, against NumPy."""

import numpy as np
import pytest
import seamweld
from seamweld import _native
from support import normal

X, Y = ("input", 0), ("input", 1)


def run(operator, arguments, dtype, *arrays):
    names = {"float32": "f32", "int64": "i64"}
    inputs = [(f"in{index}", names[array.dtype.name], list(array.shape)) for index, array in enumerate(arrays)]
    model = _native.compile_aten(
        (inputs, [("node", operator, arguments, [dtype])], [("result", 0, 0)]), "cpu", "f32", 1
    )
    return model.run(None, {name: array for (name, _, _), array in zip(inputs, arrays, strict=True)})[0]


@pytest.mark.parametrize(
    ("operator", "arguments", "dtype", "expected"),
    [
        ("sub.Tensor", [X, Y, 2], "f32", lambda x, y: x - 2 * y),
        ("lt.Scalar", [Y, 1.5], "bool", lambda x, y: y < 1.5),
        ("div.Tensor_mode", [Y, -2, "floor"], "i64", lambda x, y: y // -2),
        ("var.correction", [X, [-1, 0], 1, True], "f32", lambda x, y: x.var((0, 2), ddof=1, keepdims=True)),
        ("argmax.default", [X, None, False], "i64", lambda x, y: x.argmax()),
        ("slice.Tensor", [X, 1, -3, 2**63 - 1, 2], "f32", lambda x, y: x[:, -3::2]),
        ("diagonal.default", [X, -1, 1, 2], "f32", lambda x, y: x.diagonal(-1, 1, 2)),
        ("index.Tensor", [X, [Y, None, Y]], "f32", lambda x, y: x[y, :, y]),
    ],
)
def test_an_operator_agrees_with_numpy(operator, arguments, dtype, expected):
    x, y = normal(4, 5, 3), np.array([2, -1, 1])
    np.testing.assert_allclose(run(operator, arguments, dtype, x, y), expected(x, y), rtol=1e-5)


def test_a_refusal_names_the_node_and_the_cause():
    with pytest.raises(seamweld.UnsupportedError, match=r"node 'node' \(remainder.Scalar\): .* by zero"):
        run("remainder.Scalar", [X, 0], "i64", np.arange(3))
