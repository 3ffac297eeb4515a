"""Branches, loops, random numbers, and shapes that depend on data."""

import threading

import numpy as np
import onnxruntime
import pytest
import seamweld
from support import assert_close, assert_same, compile_text, normal, parse

POSITIVE = """
    (float[n] x) => (float[m] y, int64[1, m] places) <float zero = {0}>
    { mask = Greater(x, zero)  places = NonZero(mask)  kept = Compress(x, mask)  y = Exp(kept) }
"""
BRANCH = """
    (float[n] x, int64 index) => (float[?] y) <int64 limit = {3}> {
        small = Less(index, limit)
        y = If(small) <then_branch = a () => (float[?] z) { one = Gather(x, index)  z = Mul(x, one) },
                       else_branch = b () => (float[?] w) { w = Concat<axis = 0>(x, x) }>
    }
"""
# The steps of Collatz's sequence: a condition, a stack, and a branch that changes from trip to trip.
COLLATZ = """
    (int64 start) => (int64 last, int64[?] all) <int64 one = {1}, int64 two = {2}, int64 three = {3}> {
        go = Greater(start, one)
        last, all = Loop("", go, start) <body = b (int64 i, bool c, int64 n) => (bool more, int64 next, int64 kept) {
            rest = Mod(n, two)  odd = Equal(rest, one)
            next = If(odd) <then_branch = t () => (int64 up) { m = Mul(n, three)  up = Add(m, one) },
                            else_branch = e () => (int64 down) { down = Div(n, two) }>
            more = Greater(next, one)  kept = Identity(n)
        }>
    }
"""
GROWING = """
    (int64 trips, float[n] x) => (float[?] y, float[?] sums) <bool yes = {1}> {
        y, sums = Loop(trips, yes, x) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t, float sum) {
            d = Identity(c)  t = Concat<axis = 0>(s, x)  sum = ReduceSum<keepdims = 0>(s)
        }>
    }
"""


def both(text, **options):
    session = onnxruntime.InferenceSession(parse(text).SerializeToString())
    return compile_text(text, **options), session


@pytest.mark.parametrize("options", [{}, {"device": "cuda", "interpret": True}], ids=["cpu", "interpreted gpu"])
def test_a_length_that_depends_on_data_is_followed(options):
    model, session = both(POSITIVE, **options)
    for x in [normal(50), normal(51), -abs(normal(50)), abs(normal(1)), normal(0)]:
        assert_close(model.verify(None, {"x": x}), session.run(None, {"x": x}))


def test_new_lengths_compile_nothing():
    model = compile_text(POSITIVE)
    model.run(None, {"x": normal(100)})
    plans = model.plans_built
    for length in range(101, 120):
        x = normal(length)
        assert_close(model.run(None, {"x": x})[:1], [np.exp(x[x > 0])])
    assert model.plans_built == plans


def test_shapes_alone_cannot_plan_it(tmp_path):
    with pytest.raises(seamweld.UnsupportedError, match=r"NonZero.*contents of an input"):
        compile_text(POSITIVE).save(tmp_path / "model.swm", {"x": (5,)})


def test_only_the_taken_branch_runs_and_each_is_compiled_once():
    model, session = both(BRANCH)
    for index in [1, 1000, 2, 7, 0]:
        feeds = {"x": normal(4), "index": np.array(index)}
        assert_close(model.run(None, feeds), session.run(None, feeds))
        if index == 1000:
            plans = model.plans_built
    assert model.plans_built == plans
    with pytest.raises(seamweld.OutOfRangeError):
        model.run(None, {"x": normal(4), "index": np.array(-9)})


def test_a_loop_runs_until_its_condition_fails():
    model, session = both(COLLATZ)
    for start in [27, 6, 97]:
        feeds = {"start": np.array(start)}
        assert_same(model.run(None, feeds), session.run(None, feeds))
    assert model.plans_built < 20
    assert model.run(None, {"start": np.array(1)})[1].shape == (0,)


def test_an_endless_loop_can_be_cancelled():
    model = compile_text("""(float x) => (float y) <bool yes = {1}> {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float s) => (bool d, float t) { d = Identity(c)  t = Sin(s) }>
    }""")
    cancellation = seamweld.Cancellation()
    threading.Timer(0.1, cancellation.cancel).start()
    with pytest.raises(seamweld.CancelledError):
        model.run(None, {"x": np.float32(1)}, cancellation=cancellation)


def test_a_loop_whose_shapes_grow_is_unrolled():
    model, session = both(GROWING)
    for trips, length in [(3, 2), (5, 2), (3, 9), (0, 2)]:
        feeds = {"trips": np.array(trips), "x": normal(length)}
        assert_close(model.run(None, feeds), session.run(None, feeds))


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("LSTM", 4, "clip = 1.5"),
        ("LSTM", 4, "input_forget = 1"),
        ("GRU", 3, "linear_before_reset = 1"),
        ("GRU", 3, 'activations = ["Sigmoid", "Relu", "Sigmoid", "Softsign"]'),
        ("RNN", 1, 'activations = ["LeakyRelu", "Tanh"], activation_alpha = [0.3]'),
    ],
)
def test_recurrent_layers_take_any_length(operator, gates, attributes):
    model, session = both(f"""
        (float[t, 3, 5] x, float[2, g, 5] w, float[2, g, 6] r, float[2, h] b, int32[3] lengths, float[2, 3, 6] first)
        => (float[t, 2, 3, 6] y, float[2, 3, 6] last)
        {{ y, last = {operator}<direction = "bidirectional", hidden_size = 6, {attributes}>
            (x, w, r, b, lengths, first) }}
    """)
    weights = {"w": normal(2, 6 * gates, 5) / 3, "r": normal(2, 6 * gates, 6) / 3, "b": normal(2, 12 * gates)}
    for steps in [20, 21, 27]:
        plans = model.plans_built
        feeds = {**weights, "x": normal(steps, 3, 5), "lengths": np.int32([steps, 1, 7]), "first": normal(2, 3, 6)}
        assert_close(model.run(None, feeds), session.run(None, feeds))
    assert model.plans_built == plans


def test_a_seed_repeats_a_series_of_calls_that_differ():
    text = "(float[n] x) => (float[n] y, float[n] z) { y = RandomNormalLike<seed = 3.0>(x)  z = RandomNormalLike(x) }"
    models = [compile_text(text, threads=threads) for threads in (1, 2)]
    first, second = ([model.run(None, {"x": normal(100_000)}) for _ in range(2)] for model in models)
    assert_same([call[0] for call in first], [call[0] for call in second])
    for one, other in [(first[0][0], first[1][0]), (first[0][1], second[0][1]), first[0]]:
        assert abs(np.corrcoef(one, other)[0, 1]) < 0.02


def test_each_trip_draws_new_numbers():
    model = compile_text("""(int64 trips) => (float[?, 8] all) {
        all = Loop(trips, "") <body = b (int64 i, bool c) => (bool d, float[8] r) {
            d = Identity(c)  r = RandomUniform<shape = [8], low = 2.0, high = 4.0, seed = 1.0>()
        }>
    }""")
    (numbers,) = model.run(None, {"trips": np.array(50)})
    assert len(np.unique(numbers)) == 400
    assert 2 <= numbers.min() < 2.1 < 3.9 < numbers.max() < 4


def test_draws_have_their_probabilities():
    model = compile_text("""
        (float[n] p, float[1, 3] logits) => (float[n] coins, float[n] dropped, int32[1, ?] classes)
        <float ratio = {0.25}, bool yes = {1}> {
            coins = Bernoulli<seed = 1.0>(p)  dropped = Dropout<seed = 2>(p, ratio, yes)
            classes = Multinomial<sample_size = 100000, seed = 3.0>(logits)
        }
    """)
    feeds = {"p": np.full(100_000, 0.3, np.float32), "logits": np.log(np.float32([[1, 1e-30, 4]]))}
    coins, dropped, classes = model.run(None, feeds)
    found = [coins.mean(), dropped.mean(), (dropped == 0).mean(), *np.bincount(classes[0]) / 100_000]
    np.testing.assert_allclose(found, [0.3, 0.3, 0.25, 0.2, 0, 0.8], atol=0.006)


def test_suppression_matches_on_many_boxes():
    model, session = both("""
        (float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most) => (int64[?, 3] y)
        <float[1] overlap = {0.3}, float[1] least = {0.2}>
        { y = NonMaxSuppression(boxes, scores, most, overlap, least) }
    """)
    for count, most in [(300, 2**40), (700, 20), (40, 0)]:
        feeds = {"boxes": normal(2, count, 4), "scores": normal(2, 3, count), "most": np.array([most])}
        assert_same(model.run(None, feeds), session.run(None, feeds))


@pytest.mark.parametrize("header", ['count, ""', '"", some'])
def test_a_body_that_never_runs_may_index_an_empty_tensor(header):
    model = compile_text(f"""
        (float[n, 3] x) => (float[?, 3] rows) <int64 zero = {{0}}, int64 one = {{1}}> {{
            shape = Shape(x)  count = Gather(shape, zero)  some = Greater(count, zero)
            rows = Loop({header}) <body = b (int64 i, bool c) => (bool more, float[3] row) {{
                row = Gather(x, i)  next = Add(i, one)  more = Less(next, count)
            }}>
        }}
    """)
    for x in normal(2, 3), normal(0, 3), normal(4, 3):
        assert_same(model.run(None, {"x": x}), [x])


def test_many_shapes_from_data_are_learnt_each_from_the_last():
    rounds = "".join(
        f"keep{n} = Greater(x{n}, bound)  kept{n} = Compress(x{n}, keep{n})  x{n + 1} = Sub(kept{n}, step)\n"
        for n in range(40)
    )
    model = compile_text(f"(float[n] x0) => (float[m] x40) <float bound = {{0}}, float step = {{1}}> {{ {rounds} }}")
    for x in (np.arange(100, dtype=np.float32), np.arange(150, 0, -2, dtype=np.float32)):
        np.testing.assert_array_equal(model.run(None, {"x0": x})[0], x[x > 39] - 40)
