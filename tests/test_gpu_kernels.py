"""The GPU's kernels against the reference evaluator: in the interpreter everywhere, and on a card if there is one."""

import math
import re

import numpy as np
import pytest
import seamweld
from gpu_cases import CASES, LARGE_CASES, SOFTMAX, Case, assemble, random_case
from support import assert_close, needs_card

TARGETS = ["sm_80", "sm_90a"]
CARDS = [
    pytest.param({}, id="card", marks=needs_card),
    pytest.param({"target": "sm_80"}, id="card-sm_80", marks=needs_card),
]
everywhere = pytest.mark.parametrize("options", [pytest.param({"interpret": True}, id="interpreter"), *CARDS])


def each_of(cases):
    return pytest.mark.parametrize(("name", "dtype"), [(name, dtype) for name in cases for dtype in cases[name].types])


def verify(case, dtype, options, symbolic=False):
    model, feeds = case.build(dtype, symbolic)
    return seamweld.compile(model, device="cuda", **options).verify(None, feeds)


@everywhere
@each_of(CASES)
def test_case(name, dtype, options):
    verify(CASES[name], dtype, options)


@everywhere
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "bf16" in case.types and name != "halves"])
def test_case_with_symbolic_sizes(name, options):
    verify(CASES[name], "bf16", options, symbolic=True)


@pytest.mark.parametrize("options", CARDS)
@each_of(LARGE_CASES)
def test_large_case(name, dtype, options):
    verify(LARGE_CASES[name], dtype, options)


@everywhere
@pytest.mark.parametrize("nodes", ["y = MatMul(a, b)", "y = Gemm<transA = 1, transB = 1>(b, a)"])
@pytest.mark.parametrize("tile", [(16, 32), (16, 128), (32, 64), (64, 8), (128, 8), (64, 16), (128, 16)], ids=str)
def test_thin_tiles(tile, nodes, options):
    verify(Case(nodes, {"a": (8, 70), "b": (70, 7)}), "f32", options | {"cube_tiling_tuning": [*tile, 64]})


@everywhere
@pytest.mark.parametrize("seed", range(60))
def test_random_graph(seed, options):
    verify(random_case(seed), "f16" if seed % 2 else "f32", options, symbolic=seed % 3 == 0)


@everywhere
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("name", ["product", "linear", "convolutions"])
def test_precision_rounds_only_when_asked(name, precision, options):
    (exact,) = verify(CASES[name], "f32", options)
    (rounded,) = verify(CASES[name], "f32", options | {"precision": precision})
    assert abs(rounded - exact).max() > 1e-5 * abs(exact).max()


ASSEMBLED = CASES | {f"large_{name}": case for name, case in LARGE_CASES.items()}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ASSEMBLED)
def test_ptxas_accepts_the_module(name, target, tmp_path):
    for dtype in ASSEMBLED[name].types:
        model, feeds = ASSEMBLED[name].build(dtype)
        model = seamweld.compile(model, device="cuda", target=target, interpret=True)
        assemble(model.emit("ptx", {name: array.shape for name, array in feeds.items()}), target, tmp_path)


def test_rows_of_odd_length_are_moved_in_whole_pieces():
    model, feeds = CASES["long_rows"].build("bf16")
    ptx = seamweld.compile(model, device="cuda", interpret=True).emit("ptx", {"a": feeds["a"].shape})
    assert all(f"{access}.global.v4.b32" in ptx for access in ("ld", "st"))


def test_two_products_share_the_copy_of_an_odd_operand():
    nodes = "p = MatMul(a, b)  q = Gemm<transA = 1>(a, p)  y = Relu(q)"
    model, feeds = Case(nodes, {"a": (256, 1025), "b": (1025, 1024)}).build("bf16")
    model = seamweld.compile(model, device="cuda", interpret=True)
    plan = model.emit("plan", {name: array.shape for name, array in feeds.items()})
    assert (plan.count("elementwise [256 x 1088]"), plan.count("fetched tiles")) == (1, 2)


def test_aligned_accesses_are_sixteen_bytes_wide():
    model, feeds = CASES["add"].build("bf16", symbolic=True)
    ptx = seamweld.compile(model, device="cuda", interpret=True).emit("ptx", {"a": (5, 48), "b": feeds["b"].shape})
    assert [ptx.count(f"{access}.global.v4.b32") for access in ("ld", "st")] == [2, 1]
    assert ptx.count(".global") == 3


@pytest.mark.parametrize(("name", "kernels"), [("masked_attention", 1), ("causal_groups", 1), ("no_softmax", 3)])
def test_a_softmax_keeps_its_scores_in_registers(name, kernels):
    model, feeds = CASES[name].build("bf16")
    shapes = {name: array.shape for name, array in feeds.items()}
    assert seamweld.compile(model, device="cuda", interpret=True).prepare(shapes).kernels == kernels


@everywhere
@pytest.mark.parametrize(
    ("operator", "exact"), [("Erf", math.erf), ("Exp", math.exp), ("Sigmoid", lambda x: 1 / (1 + math.exp(-x)))]
)
def test_fast_functions_round_to_a_neighbour(operator, exact, options):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    arguments = every[abs(every) < 11]
    model, feeds = Case(f"y = {operator}(a)", {"a": arguments}).build("f16")
    (results,) = seamweld.compile(model, device="cuda", **options).run(None, feeds)
    expected = np.array([exact(x) for x in arguments.tolist()])
    assert (abs(results - expected) <= np.maximum((2**-11 + 2**-15) * abs(expected), 2**-24)).all()


@everywhere
def test_attention_with_results_in_f32_does_not_round_its_weights(options):
    widened = "q = Cast<to = 1>(a)  k = Cast<to = 1>(b)  v = Cast<to = 1>(c)"
    model, feeds = Case(f"{widened}  {SOFTMAX}", {"a": (9, 16), "b": (16, 40), "c": (40, 8)}).build("bf16")
    results, expected = (seamweld.compile(model, **own).run(None, feeds) for own in ({"device": "cuda", **options}, {}))
    assert_close(results, expected)


@everywhere
@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize(("name", "place"), [("k", (1, 3, 299)), ("v", (2, 0, 5)), ("v", (0, 300, 5))])
@pytest.mark.parametrize("case", ["padded_keys", "one_masked_query"])
def test_what_is_not_finite_shows_through_a_mask(case, name, place, special, options):
    model, feeds = CASES[case].build("f32")
    feeds[name][place] = special
    (expected,), (actual,) = (
        seamweld.compile(model, **own).run(None, feeds) for own in ({}, {"device": "cuda", **options})
    )
    assert not np.isfinite(expected[place[0]]).all()
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "kernels"), [("normalised_row", 1), ("paged_query", 1), ("cached_row", 2), ("gates", 1)]
)
def test_a_streamed_product_takes_in_its_neighbours(name, kernels):
    model, feeds = CASES[name].build("f32")
    shapes = {name: array.shape for name, array in feeds.items()}
    assert seamweld.compile(model, device="cuda", interpret=True).prepare(shapes).kernels == kernels


def plan_of(case, dtype):
    model, feeds = case.build(dtype)
    shapes = {name: array.shape for name, array in feeds.items()}
    return seamweld.compile(model, device="cuda", interpret=True).emit("plan", shapes)


@pytest.mark.parametrize(("name", "launches"), [("one_query", 1), ("few_masked_queries", 1), ("odd_heads", 2)])
def test_a_few_queries_are_streamed(name, launches):
    assert plan_of(CASES[name], "bf16").count("streamed attention") == launches


def test_a_few_rows_share_one_load_of_their_weights():
    assert "[1001] rows of [1100]" in plan_of(LARGE_CASES["few_rows"], "f32")


def test_the_parts_of_a_concatenation_run_side_by_side():
    assert "beside product" in plan_of(CASES["phases"], "f32")


def test_only_a_convolution_of_halves_turns_its_input_first():
    case = Case("y = Conv<pads = [1, 1, 1, 1]>(a, w)", {"a": (1, 16, 8, 8), "w": (32, 16, 3, 3)})
    assert ["1 launches a call" in plan_of(case, dtype) for dtype in ("f32", "f16")] == [True, False]


@pytest.mark.parametrize(
    ("name", "dtype", "schedule", "launches"),
    [
        ("histogram", "i64", "copies", 1),
        ("sort", "f32", "network", 1),
        ("best_of_parts", "f32", "network", 2),
        ("long_sort", "u8", "byte 0", 3),
        ("recurrence", "f32", "3 trips", 1),
    ],
)
def test_a_case_reaches_its_schedule(name, dtype, schedule, launches):
    assert plan_of(CASES[name], dtype).count(schedule) == launches


@everywhere
def test_the_best_groups_keep_equal_keys_in_order(options):
    """With one multiprocessor, so few keys count as many."""
    keys = np.random.default_rng(0).integers(3000, size=(2, 17_001)).astype(np.float16)
    model, feeds = Case("k = Constant<value_ints = [20]>()  v, y = TopK(a, k)", {"a": keys}).build("f16")
    ours = seamweld.compile(model, device="cuda", block_dim=1, **options)
    assert "for [20] of [20]" in ours.emit("plan", {"a": keys.shape})
    np.testing.assert_array_equal(ours.run(None, feeds)[0], np.argsort(-keys, kind="stable")[:, :20])


def test_weights_are_sorted_only_once():
    case = Case("k = Constant<value_ints = [300]>()  v, i = TopK(w, k)  y = Add(a, v)", {"a": (300,), "w": (300,)})
    assert "1 launches a call" in plan_of(case, "f32")
    verify(case, "f32", {"interpret": True})


@everywhere
@pytest.mark.parametrize(
    ("step", "strands"),
    [
        ("p = MatMul(h, w)  q = Add(p, x)  n = Tanh(q)", "[12]"),
        ("p = MatMul(w, h)  q = Add(p, x)  n = Tanh(q)", "[]"),
        ("p = Transpose(h)  q = Mul(p, w)  n = Sub(x, q)", "[]"),
        ("p = Mul(x, w)  n = Max(h, p)", "[]"),
        ("p = Softmax(h)  q = MatMul(p, w)  n = Add(q, x)", None),
    ],
)
def test_a_small_loop_is_one_launch_with_a_block_for_what_is_independent(step, strands, options):
    body = f"step (float[12, 12] h, float[12, 12] x) => (float[12, 12] n, float[12, 12] o) {{ {step}  o = Neg(n) }}"
    nodes = f"last, all = Scan<num_scan_inputs = 1, body = {body}>(a, b)  y = Add(all, last)"
    case = Case(nodes, {"a": (12, 12), "b": (5, 12, 12), "w": (12, 12)})
    assert re.findall(r"trips of (.*) strands", plan_of(case, "f32")) == [strands] * bool(strands)
    verify(case, "f32", options)


@everywhere
@pytest.mark.parametrize("hidden", [7, 128], ids=["in registers", "in shared memory too"])
def test_a_loop_keeps_its_weights_for_any_number_of_trips_and_rows(hidden, options):
    random = np.random.default_rng(0)
    weights = {"w": (1, 4 * hidden, 5), "wr": random.standard_normal((1, 4 * hidden, hidden), np.float32) / 8}
    model, _ = Case(f"y = LSTM<hidden_size = {hidden}>(a, w, wr)", {"a": (3, 2, 5)} | weights).build("f32", True)
    ours, reference = seamweld.compile(model, device="cuda", **options), seamweld.compile(model)
    assert "strands" in ours.emit("plan", {"a": (3, 2, 5)})
    for trips, rows in [(3, 2), (0, 2), (2, 1), (1, 3)]:
        feeds = {"a": random.standard_normal((trips, rows, 5), np.float32)}
        np.testing.assert_allclose(ours.run(None, feeds)[0], reference.run(None, feeds)[0], atol=1e-5)


@needs_card
@pytest.mark.parametrize("function", ["Sigmoid", "Tanh", "Erf"])
def test_a_division_in_range_is_exact(function):
    numbers = np.append(np.arange(0, 2**32, 40_009).astype(np.uint32).view(np.float32), np.float32([-0.0, -np.inf]))
    model, feeds = Case(f"y = {function}(a)", {"a": numbers}).build("f32")
    actual, expected = (
        seamweld.compile(model, device="cuda", interpret=own).run(None, feeds)[0] for own in (False, True)
    )
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


def test_a_sorting_network_checks_no_index():
    model, feeds = Case("k = Constant<value_ints = [1009]>()  y, i = TopK(a, k)", {"a": (101, 1009)}).build("f32")
    ptx = seamweld.compile(model, device="cuda", interpret=True).emit("ptx", {"a": feeds["a"].shape})
    assert "min.s64" in ptx
    assert "volatile" not in ptx


@everywhere
@pytest.mark.parametrize("culprit", ["i", "j"])
def test_independent_launches_become_one_and_keep_their_faults(culprit, options):
    nodes = """["by i"] p = Gather(a, i)  ["by j"] q = Gather(b, j)  s = Softmax(p)  t = Softmax(q)  y = MatMul(s, t)"""
    case = Case(nodes, {"a": (9, 64), "b": (7, 32), "i": np.arange(16) % 9, "j": np.arange(64) % 7})
    file, feeds = case.build("f32")
    model = seamweld.compile(file, device="cuda", **options)
    assert model.emit("plan", {name: x.shape for name, x in feeds.items()}).count("beside") == 1
    model.verify(None, feeds)
    feeds[culprit][-1] = 77
    with pytest.raises(seamweld.OutOfRangeError, match=f"by {culprit}.*77|77.*by {culprit}"):
        model.run(None, feeds)


@everywhere
@pytest.mark.parametrize(("reduction", "combine"), [("add", np.add), ("max", np.maximum), ("min", np.minimum)])
def test_a_long_scatter_keeps_special_values_and_the_scale_of_each_place(reduction, combine, options):
    random, inf = np.random.default_rng(0), np.inf
    special = [[inf, 1], [-inf, -inf], [inf, -inf], [np.nan, inf], [-np.nan, 2], [-0.0, -0.0], [0.0, 0.0], [3e38, 3e38]]
    scales = 10.0 ** np.arange(-43, 37)
    places = np.concatenate([np.arange(8).repeat(2), 8 + random.integers(80, size=2100)])
    updates = np.concatenate([np.ravel(special), random.random(2100) * scales[places[16:] - 8]]).astype(np.float32)
    base = np.full(90, {"add": -0.0, "max": -inf, "min": inf}[reduction], np.float32)
    base[7] = -3e38
    case = Case(f'y = ScatterElements<reduction = "{reduction}">(a, i, u)', {"a": base, "i": places, "u": updates})
    file, feeds = case.build("f32")
    model = seamweld.compile(file, device="cuda", **options)
    assert "ranking" in model.emit("plan", {name: x.shape for name, x in feeds.items()})
    (actual,), exact = model.run(None, feeds), base.astype(np.float64)
    with np.errstate(all="ignore"):
        combine.at(exact, places, updates)
        expected = exact.astype(np.float32)
    np.testing.assert_allclose(actual, expected, rtol=2**-23)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@everywhere
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("reduction", ["add", "max", "min"])
@pytest.mark.parametrize("places", [90, 2], ids=["directly", "in copies"])
def test_a_long_scatter_of_integers_uses_their_whole_range(places, reduction, dtype, options):
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    base, updates = (random.integers(limits.min, limits.max, size, dtype) for size in (places, 300))
    operands = {"a": base, "i": random.integers(places, size=300), "u": updates}
    verify(Case(f'y = ScatterElements<reduction = "{reduction}">(a, i, u)', operands), "f32", options)


@everywhere
def test_threads_without_a_column_read_nothing_past_the_last(options):
    """A tile of 128 pixels has threads for 64 outputs."""
    case = Case("y = Conv(a, w, b)", {"a": (4, 8, 128, 128), "w": (32, 8, 1, 1), "b": (32,)})
    model, feeds = case.build("f16")
    model = seamweld.compile(model, device="cuda", **options)
    assert "tiles of 128x32" in model.emit("plan", {name: array.shape for name, array in feeds.items()})
    model.verify(None, feeds)
