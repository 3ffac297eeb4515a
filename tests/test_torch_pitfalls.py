"""Small programs at the places where compilers differ from eager mode, by the kind of mistake."""

import itertools

import pytest
from torch_support import DEVICE, INF, NAN, F, assert_same, check, compiled, fresh, on_cpu, torch  # noqa: F401

randn, arange, tensor = torch.randn, torch.arange, torch.tensor
SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    2.0,
    2.5,
    -3.0,
    1e-20,
    -1e-40,
    30.0,
    -90.0,
    100.0,
    1e20,
    -3e38,
    INF,
    -INF,
    NAN,
]
EXACT, LOOSE = {"rtol": 0, "atol": 0}, {"rtol": 1e-4, "atol": 1e-4}
HERE = {"device": DEVICE}
CASES = {}


def floats(*values):
    return tensor(values, dtype=torch.float32)


def case(name, function, make, **keywords):
    CASES[name] = function, make, keywords


def program(make, **keywords):
    return lambda function: case(function.__name__.replace("_", " "), function, make, **keywords)


def signs(*results):
    """Results with the signs of their zeros made visible."""
    return [(result, 1 / torch.where(result == 0, result, 1)) for result in results]


# Special values
case("argmax over NaN", lambda x: (x.argmax(), x.argmin(), *x.max(0)), lambda: [floats(1, NAN, 7, NAN, -3)])
case("argmax of ties", lambda x: (x.argmax(1), x.argmin(0), x.T.argmax()), lambda: [(randn(70, 33) > 0).int()])
case("argmax of infinities", lambda x: (x.argmax(1), (-x).argmin(1)), lambda: [torch.full((3, 40), -INF)])
case("a softmax of -inf", lambda x: (x.softmax(-1), x.log_softmax(-1)), lambda: [floats([-INF, -INF], [0, -INF])])
case("a softmax of inf", lambda x: (x.softmax(-1), x.logsumexp(-1)), lambda: [floats([INF, 0], [-INF, -INF], [NAN, 1])])
case("NaN through clamps", lambda x: (x.relu(), x.clamp(-1, 1), x.maximum(-x)), lambda: [floats(NAN, INF, -2)])
case("clamps that cross", lambda x: (x.clamp(1, -1), x.clamp(x.flip(0), -x)), lambda: [floats(NAN, 3, -2, 0)])
case("identities that fail", lambda x: signs(x * 0, x - x, x / x, x + 0, 0 - x, -x), lambda: [floats(*SPECIAL)])
case("rounded zeros", lambda x: signs(x.round(), x.ceil(), x.trunc(), x.abs(), x.sqrt()), lambda: [floats(*SPECIAL)])
case("zeros as results", lambda x: signs(x.sign(), x % 2, x % -2), lambda: [floats(0, -0.0, 4, -4)])
case("sorted NaN", lambda x: (*x.sort(stable=True), x.topk(4).values), lambda: [floats(*SPECIAL[1:], NAN)])
case("pooled NaN", lambda x: F.max_pool2d(x, 2, return_indices=True), lambda: [floats([[1, NAN, -INF, -INF]] * 2)])
case("an unread bias", lambda b, x: torch.addmm(b, x, x, beta=0), lambda: [floats(NAN), randn(5, 5)])
case("zeros times NaN", lambda x: x @ torch.zeros(2, 5), lambda: [floats([NAN, 1], [INF, 1], [1, 1])])
case("an unchosen NaN", lambda x: torch.where(x > 0, x.log(), x).sum(), lambda: [randn(37)])
case("truth of NaN", lambda x: (x.bool(), x.any(), x != x, ~(x < 1), x >= 1), lambda: [floats(NAN, 0, 0.3)])

# Arithmetic conventions
LOWEST = [tensor([torch.iinfo(dtype).min, 7], dtype=dtype) for dtype in (torch.int8, torch.int32, torch.int64)]
case(
    "the lowest integer over -1",
    lambda *all_: [(x // -1, x % -1, x // -torch.ones_like(x), x % -torch.ones_like(x), x.abs()) for x in all_],
    lambda: [x.to(DEVICE) for x in LOWEST],
)
case(
    "floor division under an integer",
    lambda x, y: signs(x // y, torch.div(x, y, rounding_mode="trunc"), x // 0.1),
    lambda: [floats(1, -1, 6, INF, 1, -0.0, 0.3), floats(0.1, 0.1, 0, 2, -INF, 3, 0.1)],
)
case(
    "remainders and signs",
    lambda x, y: (x % 3, x % -3, x.fmod(3), x // 3, x % y, x // y, x.fmod(y), 7 // y),
    lambda: [arange(-7, 8), tensor([-3, 2, 5] * 5)],
)
case("large remainders", lambda x: (x % 3.0, x.fmod(-7.0)), lambda: [floats(1e20, -1e10, 16777216, -1e-20)])
case("halves round to even", lambda x: (x.round(), x.round(decimals=1)), lambda: [arange(-9, 9) / 2])
case("wrapping bytes", lambda x: ((x + 200) // 2, (x * x).float(), -x > 3, x.sum()), lambda: [arange(256).byte()])
case("wrapping words", lambda x: (x + 1 > x, x * 2 // 2), lambda: [tensor([2**31 - 1, -(2**31)]).int()])
case("long integers", lambda x: (x + 1, x // 3, x == 2**53, x.clamp(max=2**53 + 1)), lambda: [arange(4) + 2**53])
case("wide shifts", lambda x, n: (x << n, x >> n), lambda: [tensor([[-5], [9]]).int(), tensor([0, 31, 32, 70]).int()])
case("integer powers", lambda x, n: (x**n, x**3, 2**n), lambda: [arange(-3, 4)[:, None], tensor([-2, -1, 0, 5, 39])])
case("truncating casts", lambda x: (x.int(), x.long().byte(), x.bool(), x.char()), lambda: [floats(-1.9, 0.4, 99.9)])
case("booleans", lambda x, y: (x + y, x * y, x.sum(), x.cumsum(0), x.max()), lambda: [randn(37) > 0, randn(37) > 0])
case("promotion", lambda i, h: (i < 2.5, i / 2, h * i, i.byte() + 250), lambda: [arange(9), randn(9).half()])
case("a double scalar", lambda x, s: (x * s, x > s), lambda: [floats(0.1, 3), tensor(0.1, dtype=torch.float64)])
case(
    "a fractional range",
    lambda: (arange(0, 1, 0.1, **HERE), torch.linspace(0, 9, 4, **HERE), arange(5, -6, -3, **HERE)),
    list,
)

# Unstable reformulation
case("variance of a constant", lambda x: (x.var(1), x.std(1)), lambda: [torch.full((2, 999), 30000.1)])
case("a deviation past f32", lambda x: x.std(), lambda: [(randn(50) * (1e25 if DEVICE == "cpu" else 1))])
case("a long sum", lambda x: (x.sum(), x.mean(0), x.T.sum(1)), lambda: [torch.rand(1 << 20, 3)], rtol=1e-5, atol=0)
case("a sum of ones", lambda x: x.expand(1 << 25).sum(), lambda: [torch.ones(1)], **EXACT)
case("a long scan", lambda x: x.cumsum(0), lambda: [torch.rand(1 << 18)], rtol=1e-5, atol=0)
case("no contraction", lambda x, y: (x * y - y * x, (x * x - x**2).sqrt()), lambda: [randn(99), randn(99)], **EXACT)
case("a softmax of large logits", lambda x: (x * 1e6 / 3).softmax(-1), lambda: [randn(5, 77) * 1e4])
case("no reassociation", lambda x: ((x + 1e8) - 1e8, (x * 1e30) * 1e30 * 1e-30), lambda: [randn(33) * 9], **EXACT)
case(
    "tiny arguments",
    lambda x: (x.expm1(), x.log1p(), x.tanh(), x.sinh()),
    lambda: [randn(33) * 1e-9],
    rtol=1e-6,
    atol=0,
)
case("huge angles", lambda x: (x.sin(), x.cos()), lambda: [floats(1e5, -3e9, 1e20, 3e38)])

# Precision boundaries
case("a cast that rounds", lambda x: (x.bfloat16().float() - x, x.half().float() - x), lambda: [randn(33)], **EXACT)
case("a half that overflows", lambda x: (x * 1e5).half().float(), lambda: [randn(33)], **EXACT)
case("each half step rounds", lambda x: ((x + 256) - 256, x * x > 0.3), lambda: [randn(99).bfloat16()], **EXACT)
case("halves sum in f32", lambda x: (x.sum(), x.mean(), x.softmax(0)), lambda: [torch.ones(9000).bfloat16()])
case("a half's threshold", lambda x: (x == 0.1, x.clamp(max=0.1)), lambda: [floats(0.1, 0.2).half()], **EXACT)
case("doubles stay double", lambda x: x * 0.1 + x.exp(), lambda: [randn(33).double()], rtol=1e-14, atol=1e-15)
case("a view of bits", lambda x: (x * 3).view(torch.int16), lambda: [randn(33).bfloat16()])

# Layout
case("odd strides", lambda x, y: x + y, lambda: [randn(9, 8).T[::2], randn(9).expand(4, 9)])
case("an offset", lambda x: (x * 2, x.sum(1)), lambda: [randn(9, 40)[2:, 3:]])
case("overlapping rows", lambda x: x.softmax(1) @ x.T, lambda: [randn(50).unfold(0, 9, 2)])
case("a reshaped transpose", lambda x: (x.T + 1).reshape(4, 15).T.flatten().cumsum(0), lambda: [randn(6, 10)])
case("a sum of a broadcast", lambda x: (x.expand(7, 5).sum(0), x.expand(7, 5).prod()), lambda: [randn(5)])
case("a square and its transpose", lambda x: (x + x.T - x.sum(0) * x.amax(1), x.T.argmax()), lambda: [randn(33, 33)])
case("strides of a result", lambda x: (x.T * 2).as_strided((3, 3), (2, 5), 1) + 1, lambda: [randn(4, 6)])
case("strides of a slice", lambda x: x[1:].as_strided((2, 2), (1, 3), 2) + 1, lambda: [randn(4, 6)], options={})
case("joined and cut", lambda x: torch.cat([x.T, x.flip(0), x[:0]])[3:-2:2].roll(2, 1), lambda: [randn(7, 7)])
case(
    "channels last",
    lambda x, w: (F.conv2d(x, w, padding=1).relu(), F.avg_pool2d(x, 2), F.pad(x, (1, -1)), torch.cat([x, x], 1)),
    lambda: [randn(2, 5, 6, 7).contiguous(memory_format=torch.channels_last), randn(4, 5, 3, 3)],
    **LOOSE,
)


# Mutation and aliasing
@program(lambda: [randn(37)])
def a_flip_onto_itself(x):
    x[:] = x.flip(0) + 1
    return x * 2


@program(lambda: [randn(37)])
def overlapping_views(x):
    x[1:] += x[:-1].clone()
    x[::2].mul_(3)
    return x.sum()


@program(lambda: [randn(20, 20)])
def a_transpose_onto_itself(x):
    before = x.clone()
    x.copy_(x.T * 2)
    x.diagonal().zero_()
    return before


@program(lambda: [randn(9), randn(9)])
def a_swap(x, y):
    kept = x.clone()
    x.copy_(y)
    y.copy_(kept)


@program(lambda: (lambda x: [x[:6], x[3:]])(randn(9)), options={})
def inputs_that_overlap(x, y):
    x.add_(1)
    return y * 2


@program(lambda: [randn(6, 8)[1:, ::2]])
def an_input_with_gaps(x):
    x[1:3].sub_(x[3:].sum())
    x[:, 0] = 5
    return x + 1


@program(lambda: [randn(6, 3), tensor([1, -5, 1, 0])])
def repeated_indices(x, indices):
    return x.index_put_((indices,), x[:4].clone(), accumulate=True) + 1


@program(lambda: [randn(9), torch.randperm(9)])
def a_permutation_onto_itself(x, order):
    x[order] = x[order.flip(0)]
    x[x > 0] = 7.0
    return x.scatter(0, order, x)


# Extreme shapes
case("rank 0", lambda x: (x.sum(0), x.cumsum(-1), x.argmax(0), x.softmax(0), *x.sort()), lambda: [tensor(3.0)])
case("nothing to reduce", lambda x: (x.sum(0), x.mean(0), x.prod(0), x.T @ x, x.all()), lambda: [torch.ones(0, 3)])
case("one to reduce", lambda x: (x.var(1), x.softmax(1), x.argmin(1), F.layer_norm(x, (1,))), lambda: [randn(5, 1)])
case("many axes", lambda x: (x + x.permute(9, 8, 7, 6, 5, 4, 3, 2, 1, 0)).sum((1, 4, 8)), lambda: [randn([2] * 10)])
case("many operands", lambda *xs: (torch.cat(xs) + 1, sum(xs)), lambda: list(randn(150, 3).clone()), **LOOSE)
case("positions past 2^31", lambda i: (arange(2**33, 2**33 + 40, **HERE) * 3)[i] + i * 2**31, lambda: [arange(40)])

# Loose pattern matching
QKV = lambda: [randn(2, 3, 20, 16) for _ in range(3)]  # noqa: E731
case("a softmax over queries", lambda q, k, v: (q @ k.mT).softmax(-2) @ v, QKV, **LOOSE)
case("scores used twice", lambda q, k, v: ((p := (q @ k.mT / 4).softmax(-1)) @ v, p), QKV, **LOOSE)
case("a scale for each key", lambda q, k, v: (q @ k.mT * v[..., None, :, 0]).softmax(-1) @ v, QKV, **LOOSE)
case(
    "a blind query",
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, q[0, 0, :, :1].repeat(1, 20) > 0),
    QKV,
    **LOOSE,
)
case(
    "a row masked by hand",
    lambda q, k, v: (q @ k.mT).masked_fill(q[..., :1] > 0, -INF).softmax(-1) @ v,
    lambda: [randn(1, 2, 200, 16) for _ in range(3)],
    **LOOSE,
)
case(
    "fewer queries than keys",
    lambda q, k, v: F.scaled_dot_product_attention(q[:, :, :7], k[:, :1], v[:, :1], is_causal=True, enable_gqa=True),
    QKV,
    **LOOSE,
)
case("a scaled product", lambda x: torch.addmm(x[:, :1], x, x, beta=2, alpha=-3).sub(x, alpha=2), lambda: [randn(9, 9)])
case("a norm over another axis", lambda x: (x - x.mean(0)) / x.std(1, keepdim=True), lambda: [randn(17, 17)])
case("pieces in another order", lambda x: torch.cat(x.split([2, 3, 4])[::-1]), lambda: [randn(9, 9)])
case(
    "a scatter with a base",
    lambda x, i: x.scatter_reduce(0, i, -x, "mean", include_self=False),
    lambda: [randn(4), tensor([1, 1, 3, 1])],
)


@pytest.mark.parametrize("name", CASES)
def test_a_pitfall_gives_the_eager_result(name):
    function, make, keywords = CASES[name]
    check(function, make, **keywords)


UNARY = """abs acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 frac log log10 log1p log2 logit
    nan_to_num reciprocal rsqrt sgn sigmoid sign signbit sin sinc sinh square tan tanh isfinite isinf isneginf"""
ACTIVATIONS = """celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu6 selu silu
    softplus softshrink softsign tanhshrink"""
BINARY = "atan2 copysign floor_divide fmax fmin fmod heaviside hypot logaddexp maximum minimum pow remainder xlogy"


@on_cpu
@pytest.mark.parametrize("name", UNARY.split() + ACTIVATIONS.split() + BINARY.split())
def test_a_function_of_special_values_gives_the_eager_result(name):
    function = getattr(F if name in ACTIVATIONS.split() else torch, name)
    operands = floats(*itertools.product(SPECIAL, repeat=2 if name in BINARY.split() else 1)).T.contiguous()
    ours = compiled(lambda *xs: function(*xs), options={})(*operands)
    # Eager mode's vector code and its scalar code disagree here and there, and either will do.
    vector, scalar = function(*operands), torch.stack([function(*column) for column in operands.T])
    agrees = [torch.isclose(ours, theirs, rtol=2e-6, atol=1e-6, equal_nan=True) for theirs in (vector, scalar)]
    wrong = ~(agrees[0] | agrees[1])
    assert not wrong.any(), (operands.T[wrong], ours[wrong], scalar[wrong])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.int64])
def test_the_edges_of_vectors_add_nothing(dtype):
    def function(x):
        return (x - 1).amax(1), (-x).amin(0), x.argmax(1), (x != 0).all(), (x * 0 + 1).sum(1), x.T.contiguous() * 2

    fast = compiled(function, dynamic=True)
    for shape in [(2, 3), (7, 15), (16, 17), (33, 63), (65, 129), (3, 1025)]:
        x = torch.randint(-99, -1, shape).to(dtype)
        assert_same(fast(x), function(x))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_edges_of_large_weights_add_nothing(dtype, dynamic):
    def function(x, rows, columns):
        return F.linear(x, rows), x @ columns

    fast = compiled(function, dynamic=dynamic)
    for count, depth, width in [(3, 1531, 101), (19, 770, 193), (300, 7, 50)]:
        # Sums of these are exact.
        operands = [torch.randint(-1, 2, shape).to(dtype) for shape in [(count, depth), (width, depth), (depth, width)]]
        assert_same(fast(*operands), function(*operands), **EXACT)


def test_a_variance_far_from_zero_keeps_its_digits():
    def function(x):
        return x.var(), x.std(0), *torch.var_mean(x, 0)

    x = randn(5000, 3) + 30000
    assert_same(list(compiled(function)(x)), [exact.float() for exact in function(x.double())])


def test_a_gather_reaches_past_two_billion_elements():
    table = torch.empty(2**15 + 1, 2**16, dtype=torch.uint8)
    table[-1] = arange(2**16) % 251
    rows, places = tensor([2**15], dtype=torch.int32), arange(2**31, 2**31 + 40)

    def function(table, rows, places):
        return table[rows] + 1, table.view(-1)[places], table[-1, 5:90] * 2

    assert_same(compiled(function)(table, rows, places), function(table, rows, places))


@on_cpu
def test_a_float_that_fits_no_integer_casts_as_in_eager_mode():
    check(lambda x: (x.int(), x.long()), lambda: [floats(NAN, INF, -INF, 3e9, -3e9, 1e19, 300)])
    check(lambda x: (x.byte(), x.char(), x.short()), lambda: [floats(-1, -200.5, 300, 70000)])


@on_cpu
def test_an_integer_over_zero_is_an_error():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(lambda x: 7 // x + x % x)(arange(3))


def test_nothing_stale_is_reused():
    def function(x, scale):
        return (x * scale).sum(0)

    fast = compiled(function)
    for x in [randn(4, 6), randn(4, 6).double(), randn(6, 4).T, randn(1, 6), arange(24).view(4, 6)]:
        torch.compiler.reset()
        for scale in (2, 3, -4, 0.5, 0.25):
            assert_same(fast(x, scale), function(x, scale))
