"""Sliding windows on a GPU, and the scatters with known indices that become gathers there."""

import numpy as np
import pytest
import seamweld
from gpu_cases import Case, indices
from test_gpu_kernels import everywhere, plan_of, verify

LAST = "x = Transpose<perm = [0, 3, 1, 2]>(a)  {}  y = Transpose<perm = [0, 2, 3, 1]>(c)"
WINDOWS = {
    "ragged": (
        Case(
            LAST.format("c = Conv<group = 67, pads = [1, 1, 1, 1]>(x, w)"), {"a": (3, 23, 19, 67), "w": (67, 1, 3, 3)}
        ),
        "[3 x 23 x 4 x 67] times 5 windows of [3 x 3]",
    ),
    "unpadded": (
        Case(LAST.format("c = Conv<group = 67, strides = [1, 2]>(x, w)"), {"a": (1, 30, 40, 67), "w": (67, 1, 2, 3)}),
        "[29 x 5 x 67] times 4 windows",
    ),
    "given_filters": (
        Case(LAST.format("c = Conv<group = 16, pads = [2, 2, 2, 2]>(x, f)"), {"a": (1, 9, 11, 16), "f": (16, 1, 5, 5)}),
        "2 launches a call",
    ),
    "small_groups": (
        Case(LAST.format("c = Conv<group = 3, pads = [1, 1, 1, 1]>(x, w)"), {"a": (1, 11, 9, 12), "w": (12, 4, 3, 3)}),
        "[11 x 9 x 3 x 4] times",
    ),
    "planes": (
        Case(
            "y = Conv<group = 3, pads = [4, 4, 4, 4], dilations = [2, 2]>(a, w)",
            {"a": (1, 3, 13, 16), "w": (3, 1, 5, 5)},
        ),
        "windows of [5 x 5]",
    ),
    "long_line": (Case("y = Conv<pads = [50, 50]>(a, w)", {"a": (1, 1, 3000), "w": (1, 1, 101)}), "windows of [101]"),
    "two_passes": (
        Case("m, y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a)", {"a": (1, 3, 9, 11)}),
        "windows of [3 x 3]",
    ),
}


@everywhere
@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("name", WINDOWS)
def test_windows(name, dtype, options):
    case, words = WINDOWS[name]
    assert words in plan_of(case, dtype)
    verify(case, dtype, options)


@everywhere
def test_windows_of_open_sizes(options):
    verify(Case("y = AveragePool<kernel_shape = [2, 2]>(a)", {"a": (1, 3, 211, 223)}), "f32", options, symbolic=True)


def scatter(reduction, places):
    nodes = f'b = Neg(a)  y = ScatterND<reduction = "{reduction}">(b, wi, u)'
    return Case(nodes, {"a": (7, 24), "wi": places, "u": (len(places), 24)})


KNOWN = {
    "few": scatter("add", indices(7, 12, 1)),
    "many": scatter("max", indices(7, 150, 1)),
    "folded": Case(
        "y = Col2Im<pads = [1, 1, 1, 1], strides = [2, 1]>(a, wimage, wblock)",
        {"a": (2, 27, 24), "wimage": np.array([7, 6]), "wblock": np.array([3, 3])},
    ),
}


@everywhere
@pytest.mark.parametrize("name", KNOWN)
def test_a_scatter_with_known_indices_becomes_gathers(name, options):
    assert "in order of" not in plan_of(KNOWN[name], "f32")
    file, feeds = KNOWN[name].build("f32")
    (expected,), (actual,) = (
        seamweld.compile(file, **own).run(None, feeds) for own in ({}, {"device": "cuda", **options})
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@everywhere
def test_a_known_index_out_of_range_is_still_reported(options):
    file, feeds = scatter("add", np.array([[0], [7], [1]])).build("f32")
    with pytest.raises(seamweld.OutOfRangeError, match="index 7"):
        seamweld.compile(file, device="cuda", **options).run(None, feeds)
