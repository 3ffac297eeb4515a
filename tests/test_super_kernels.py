"""Super kernels through the Python package."""

import json

import pytest
import seamweld
from support import EXAMPLE, assert_same, parse, tokens

CHAIN = """
    (float[n, n] x) => (float[n, n] y)
    { ["/first/a"] a = MatMul(x, x)  ["/first/b"] b = MatMul(a, a)  ["/first2"] c = MatMul(b, b)
      ["/last/places"] places = NonZero(c)  ["/last/y"] y = Cast<to = 1>(places) }
"""


@pytest.mark.parametrize("mode", ["auto", "on", "barriers", "launches", "reversed"])
def test_every_mode_gives_the_same_bits(mode):
    model, feeds = seamweld.compile(EXAMPLE, super_kernel=mode), tokens(16, 100)
    expected = seamweld.compile(EXAMPLE, super_kernel="off").run(None, feeds)
    for _ in range(20):
        assert_same(model.run(None, feeds), expected)
    feeds["tokens"][-1, -1] = 64
    with pytest.raises(seamweld.OutOfRangeError):
        model.run(None, feeds)


def test_a_trace_has_every_launch():
    model = seamweld.compile(EXAMPLE, super_kernel="on")
    plan, events = model.prepare({"tokens": (16, 100)}), json.loads(model.trace(None, tokens(16, 100)))["traceEvents"]
    assert (plan.launches, {event["args"]["launch"] for event in events}) == (1, set(range(plan.kernels)))


def test_scopes():
    file, feeds = parse(CHAIN).SerializeToString(), {"x": [[1.0] * 8] * 8}
    plan = seamweld.compile(parse(CHAIN.replace("NonZero", "Abs")).SerializeToString(), scopes=["first"]).prepare(
        {"x": (8, 8)}
    )
    assert (plan.kernels, plan.launches) == (3, 2)
    seamweld.compile(file, scopes=[seamweld.Scope("first", strict=True), "last"]).run(None, feeds)
    for scope, message in [(seamweld.Scope("last", strict=True), "'last' has to be split"), ("firs", "holds no node")]:
        with pytest.raises(seamweld.InvalidError, match=message):
            seamweld.compile(file, scopes=[scope]).run(None, feeds)
