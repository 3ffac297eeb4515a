"""seamweld.math against NumPy. The Rust suite covers sizes, layouts and back ends; this covers the binding."""

import copy
import threading

import ml_dtypes
import numpy as np
import pytest
import seamweld
from seamweld import math as sm
from support import needs_card

TYPES = [np.float32, np.float64, np.complex64, np.complex128]
each_type = pytest.mark.parametrize("dtype", TYPES)


def random(dtype, *shape):
    parts = np.random.default_rng(sum(shape)).uniform(-1, 1, (2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def definite(dtype, *shape):
    a = random(dtype, *shape, shape[-1])
    return a @ adjoint(a) / shape[-1] + np.eye(shape[-1], dtype=dtype)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-4 if actual.real.dtype == np.float32 else 1e-11, rtol=0)


class Foreign:
    """An array that offers only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@each_type
def test_vectors(dtype):
    x, y = random(dtype, 50)[::-2], random(dtype, 25)
    assert sm.dot(sm.conj(x), Foreign(y)) == pytest.approx(np.vdot(x, y), abs=1e-5)
    assert isinstance(sm.dot(x, y), complex) == (x.dtype.kind == "c")
    magnitudes = abs(x.real) + abs(x.imag)
    assert (sm.nrm2(x), sm.asum(x)) == pytest.approx((np.linalg.norm(x), magnitudes.sum()), abs=1e-5)
    assert (sm.iamax(x), sm.iamin(x)) == (magnitudes.argmax(), magnitudes.argmin())
    assert_close(sm.axpby(x, sm.axpy(x, sm.scal(y.copy(), 2), 3), 1, -1), -2 * x - 2 * y)
    r, c, s = sm.rotg(x[0], y[0])
    sm.rot(x, y, c, s)
    sm.swap(x, y)
    assert (x[0], y[0]) == pytest.approx((0, r), abs=1e-6)


def test_modified_rotations_and_wide_sums():
    x, y = np.array([4.0]), np.array([5.0])
    (_, _, first), parameters = sm.rotmg(2, 3, 4, 5)
    sm.rotm(x, y, parameters)
    assert (x[0], y[0]) == pytest.approx((first, 0))
    assert sm.sdsdot(np.float32([1e8, 1, -1e8]), np.ones(3, np.float32), 0.5) == 1.5


@each_type
def test_structured_operands(dtype):
    a, x, b = definite(dtype, 9), random(dtype, 9), random(dtype, 9, 4)
    lower, band = np.tril(a), np.triu(np.tril(a, 1), -2)
    bands = np.asfortranarray([np.pad(np.diagonal(a, at), (max(at, 0), max(-at, 0))) for at in (1, 0, -1, -2)])
    assert_close(sm.gemv(sm.adjoint(sm.banded(bands, above=1)), x), adjoint(band) @ x)
    assert_close(sm.gemv(sm.hermitian(sm.packed(a.T[np.triu_indices(9)])), x), a @ x)
    assert_close(sm.trmv(sm.triangular(sm.banded(bands[1:], above=0)), x.copy()), np.tril(band) @ x)
    assert_close(lower.T @ sm.trsv(sm.triangular(sm.transposed(a), "upper"), x.copy()), x)
    assert_close(sm.gemm(sm.hermitian(lower), b), a @ b)
    assert_close(sm.trsm(sm.triangular(a), b.T.copy(), 2, "right") @ lower, 2 * b.T)
    assert_close(sm.trmm(sm.triangular(a, unit=True), b.copy()), np.tril(a, -1) @ b + b)
    updated = sm.syr2(x, x, sm.syr(x, sm.syr2k(b, b, sm.syrk(b, np.zeros_like(a)), beta=1)))
    assert_close(updated, 3 * np.tril(b @ adjoint(b) + np.outer(x, x.conj())))
    assert_close(sm.gemmt(b, b.T, sm.symmetric(np.zeros_like(a), "upper")), np.triu(b @ b.T))
    assert_close(sm.ger(x, sm.conj(x), a.copy(), 2), a + 2 * np.outer(x, x.conj()))


@each_type
def test_batches_and_copies(dtype):
    a, b, x = random(dtype, 5, 3, 4), random(dtype, 4, 6), random(dtype, 5, 4)
    assert_close(sm.gemm(a, b), a @ b)
    assert_close(sm.gemv(a, x), (a @ x[..., None])[..., 0])
    assert_close(sm.dgmm(x, a, side="right"), a * x[:, None])
    assert_close(sm.omatadd(a, sm.conj(a), beta=2), a + 2 * a.conj())
    assert_close(sm.omatcopy(sm.adjoint(a), alpha=2), 2 * adjoint(a))
    own = a.copy()
    turned = sm.imatcopy(sm.transposed(own))
    assert np.shares_memory(own, turned)
    assert_close(turned, a.swapaxes(1, 2))


def test_a_group_holds_problems_of_any_sizes():
    lefts, rights = ([random(np.float64, order, columns) for order in (2, 40, 7)] for columns in (3, 5))
    products = sm.group(sm.gemm, [left.T for left in lefts], rights, alpha=2)
    for product, left, right in zip(products, lefts, rights, strict=True):
        assert_close(product, 2 * left.T @ right)
    with pytest.raises(sm.LinAlgError, match="problem 1: "):
        sm.group(sm.potrf, [np.eye(2), -np.eye(3)])
    with pytest.raises(seamweld.InvalidError, match="one length"):
        sm.group(sm.gemm, lefts, rights[:2])


def test_low_precision():
    a, b = np.arange(-60, 60).reshape(10, 12), np.arange(84).reshape(12, 7)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        assert (sm.gemm(a.astype(dtype), b.astype(dtype), np.empty((10, 7), np.float32)) == a @ b).all()
    left, right, bias = a.astype(np.int8), b.astype(np.uint8), np.arange(7, dtype=np.int32)
    assert (sm.gemm(left, right) == a @ b).all()
    assert (sm.gemm_bias(left, right, bias, offsets=(-3, 200)) == (a + 3) @ (b - 200) + bias).all()


@each_type
def test_solvers(dtype):
    a, b, eye = definite(dtype, 3, 8), random(dtype, 3, 8, 2), np.eye(8)
    assert_close(a @ sm.gesv(a.copy(), b.copy()), b)
    factors = a.copy()
    pivots = sm.getrf(factors)
    assert_close(adjoint(a) @ sm.getrs(factors, pivots, b.copy(), "adjoint"), b)
    assert_close(sm.getri(factors, pivots) @ a, np.broadcast_to(eye, a.shape))
    factors = sm.potrf(a.copy())
    assert_close(np.tril(factors), np.linalg.cholesky(a))
    assert_close(a @ sm.potrs(factors, b.copy()), b)
    assert_close(np.tril(factors) @ sm.trtrs(sm.triangular(factors), b.copy()), b)
    assert_close(np.tril(sm.potri(factors)), np.tril(np.linalg.inv(a)))
    assert (sm.sytrf(a[0].copy()) == np.arange(1, 9)).all()
    assert_close(sm.gels(a[0, :, :5].copy(), b[0, :, 0].copy())[:5], np.linalg.lstsq(a[0, :, :5], b[0, :, 0])[0])


@each_type
def test_decompositions(dtype):
    a, square = random(dtype, 9, 6), definite(dtype, 6)
    factors = a.copy()
    taus = sm.geqrf(factors)
    r = np.triu(factors)
    assert_close(sm.ormqr(factors, taus, r.copy()), a)
    assert_close(sm.orgqr(factors, taus) @ r[:6], a)
    factors = a.T.copy()
    taus = sm.gerqf(factors)
    assert_close(sm.ormrq(factors, taus, np.triu(factors, 3), "right"), a.T)
    u, values, vt = sm.gesvd(a.copy())
    assert_close(u * values @ vt, a)
    assert_close(sm.gesvd(a.copy(), "none")[1], values)
    factors = a.copy()
    d, e, q_taus, p_taus = sm.gebrd(factors)
    q, p = sm.orgbr(factors.copy(), q_taus, 6), sm.orgbr(factors[:6], p_taus, 9, "right")
    assert_close(q @ (np.diag(d) + np.diag(e, 1)) @ p, a)
    factors = square.copy()
    d, e, taus = sm.sytrd(factors)
    half = sm.ormtr(factors, taus, (np.diag(d) + np.diag(e, 1) + np.diag(e, -1)).astype(dtype))
    assert_close(half @ adjoint(sm.orgtr(factors, taus)), square)
    vectors = square.copy()
    values = sm.syevd(vectors)
    assert_close(square @ vectors, vectors * values)
    assert_close(sm.sygvd(square.copy(), square.copy(), kind=2), values**2)


def test_a_failed_matrix_is_named():
    a = np.stack([np.eye(3), np.diag([1.0, -1, 0])])
    with pytest.raises(np.linalg.LinAlgError, match="matrix 1 is not positive definite") as caught:
        sm.potrf(a.copy())
    assert (caught.value.matrix, caught.value.index) == (1, 1)
    infos = np.empty(2, np.int32)
    sm.getrf(a, infos=infos)
    assert infos.tolist() == [0, 3]


SQUARE = np.ones((4, 4))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: sm.gemm(SQUARE, SQUARE[:3]), "`b` is 3 by 4, but must be 4 by 4"),
        (lambda: sm.gemm(SQUARE, SQUARE.astype(np.float32)), "`b` holds f32, but must hold f64"),
        (lambda: sm.gemm(SQUARE, SQUARE, SQUARE.T), "`c` may overlap `a`"),
        (lambda: sm.gemm(SQUARE, SQUARE[0]), "`b` must be .* at least 2 axes"),
        (lambda: sm.axpy(SQUARE[0], None), "`y` must be a NumPy array"),
        (lambda: sm.axpy(SQUARE[0], np.ones(3)), "`y` is 3 by 1, but must be 4 by 1"),
        (lambda: sm.axpy(SQUARE[0], np.ones(4, np.float32)), "`y` holds f32, but must hold f64"),
        (lambda: sm.axpy(SQUARE[0, :3], SQUARE[0, 1:]), "`y` may overlap `x`"),
        (lambda: sm.swap(SQUARE[0, 1:], SQUARE[0, :3]), "`y` may overlap `x`"),
        (lambda: sm.axpy(SQUARE[0], SQUARE[1], 1j), "must be real"),
        (lambda: sm.copy(SQUARE[0], np.frombuffer(bytes(32))), "`y` is written, but the array is read-only"),
        (lambda: sm.swap(np.frombuffer(bytes(32)), SQUARE[0]), "`x` is written, but the array is read-only"),
        (lambda: sm.nrm2(SQUARE), "`x` must be a vector, with one axis"),
        (lambda: sm.dot(SQUARE[0], SQUARE), "`y` must be a vector, with one axis"),
        (lambda: sm.asum(sm.triangular(SQUARE)), "`x` must be a vector, which has no structure"),
        (lambda: sm.omatcopy(SQUARE, np.ones((3, 4))), "`b` is 3 by 4, but must be 4 by 4"),
        (lambda: sm.omatcopy(SQUARE, SQUARE.T), "`b` may overlap `a`"),
        (lambda: sm.gemm(SQUARE + 0j, SQUARE.astype(np.complex64)), "holds complex f32, but must hold complex f64"),
        (lambda: sm.asum(SQUARE[0].astype(">f8")), "`x` has a type that no routine takes"),
        (lambda: sm.potrf(SQUARE[0]), "`a` must be a square matrix"),
        (lambda: sm.syevd(sm.transposed(SQUARE[:3])), "`a` must be a square matrix"),
        (lambda: sm.potrf(sm.hermitian(SQUARE[:3])), "`a` has a structure, but is not square"),
        (lambda: sm.syevd(SQUARE, vectors=0), "`vectors` must be True or False, not 0"),
        (lambda: sm.trsm(sm.triangular(SQUARE), SQUARE.copy(), side=None), "`side` must be .*, not None"),
        (lambda: sm.orgbr(SQUARE, np.ones(4), -1), "`reduced_length` must be a length, not -1"),
        (lambda: sm.getrf(SQUARE, infos=SQUARE[0].view(np.int32)[:1]), "`infos` may overlap `a`"),
        (lambda: sm.gemv(SQUARE, SQUARE[0], beta=1), "`beta` must be zero unless `y` is given"),
        (lambda: sm.gemm(SQUARE, SQUARE, beta=1), "`beta` must be zero"),
        (lambda: sm.gemm(SQUARE, SQUARE, alpha=1j), "must be real"),
        (lambda: sm.gemm([[1.0]], SQUARE), "`a` must be a NumPy array"),
        (lambda: sm.gemm(SQUARE.astype(np.int64), SQUARE), "`a` has a type that no routine takes: int64"),
        (lambda: sm.gemm(SQUARE.astype(">f8"), SQUARE), "`a` has a type that no routine takes"),
        (lambda: sm.gemm(SQUARE[None, None], SQUARE), "`a` has 4 axes"),
        (lambda: sm.scal(np.broadcast_to(1.0, 3), 2), "`x` is written, but the array is read-only"),
        (lambda: sm.trsm(SQUARE, SQUARE.copy()), "`a` must be triangular"),
        (lambda: sm.trsm(sm.triangular(SQUARE), SQUARE.copy(), side="l"), "`side` must be"),
        (lambda: sm.gemv(sm.banded(SQUARE, 1), SQUARE[0]), "columns must be contiguous"),
        (lambda: sm.gemv(sm.symmetric(sm.packed(SQUARE[0])), SQUARE[0]), "no packed triangle"),
        (lambda: sm.getrs(SQUARE, np.zeros(4, np.int32), SQUARE.copy()), "`pivots` holds 0"),
        (lambda: sm.Queue("tpu"), "there is no device 'tpu'"),
        (lambda: sm.Generator(-1), "`seed` must not be negative"),
        (lambda: sm.Generator().gamma(3, shape=0), "`shape` must be positive"),
        (lambda: sm.Generator().uniform(SQUARE[:, ::2]), "`out` must be contiguous"),
        (lambda: sm.Generator().integers(SQUARE, 0, 9), "`out` holds f64, but must hold i32"),
        (lambda: sm.Generator().uniform(SQUARE[0].view(np.int32)), "`out` holds i32, but must hold f32 or f64"),
        (lambda: sm.Generator().uniform(SQUARE.view(np.int32), accurate=True), "`out` holds i32, but must hold f32"),
        (lambda: sm.Generator().gaussian(2.0), "`out` must be an array or a shape, not float"),
        (lambda: sm.Generator().gaussian(np.float64(2)), "`out` must be an array or a shape, not float64"),
        (lambda: sm.Generator().gaussian(None), "`out` must be an array or a shape, not NoneType"),
        (lambda: sm.Generator().gaussian(3, method="x"), "`method` must be 'box_muller' or 'icdf', not 'x'"),
        (lambda: sm.Generator().gamma(np.empty(3, np.float32), 1e300), "`shape` must be finite in f32"),
        (lambda: sm.Generator().leapfrog(0, 2), "must be MCG31m1 or MCG59"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(seamweld.InvalidError, match=words):
        call()
    assert (SQUARE == 1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("shape", [(1,), (37,), (5, 3), (1, 4)])
def test_small_plain_arrays_give_what_operands_do(dtype, shape):
    """The first go straight to the kernels, and the second the general way."""
    x, y = (np.random.default_rng(0).normal(size=(2, *shape, 2)) @ [1, 1j if dtype(0).dtype.kind == "c" else 1]).astype(
        dtype
    )
    calls = [
        lambda x, y: sm.axpy(x, y, 3),
        lambda x, y: sm.axpby(x, y, alpha=0.5, beta=-2),
        lambda x, y: sm.omatcopy(x, y if len(shape) == 1 else None, alpha=2),
        lambda x, y: sm.scal(y, 0.25),
        sm.copy,
        sm.swap,
    ]
    if len(shape) == 1:
        calls += [sm.dot, *(lambda x, y, own=own: own(x) for own in (sm.asum, sm.nrm2, sm.iamax, sm.iamin))]
    for call in calls:
        plain, wrapped = ([x.copy("F"), y.copy()] for _ in range(2))
        result, expected = call(*plain), call(*map(sm.Operand, wrapped))
        assert type(result) is type(expected)
        np.testing.assert_equal([result, *plain], [expected, *wrapped])


def test_parts_of_one_array_may_meet_in_a_call():
    a = random(np.float64, 6, 6)
    expected = a[2:, 2:] - a[2:, :2] @ a[:2, 2:]
    assert_close(sm.gemm(a[2:, :2], a[:2, 2:], a[2:, 2:], -1, 1), expected)
    assert_close(sm.copy(a[0, ::2], a[0, 1::2]), a[0, ::2])


def test_back_ends_are_named():
    assert sm.Queue(threads=1).backend_of("heevd", np.complex64) == "native"
    with pytest.raises(sm.LibraryError, match=r"cannot load libnothing\.so"):
        sm.Queue(backend="system:libnothing.so")
    with pytest.raises(seamweld.UnsupportedError, match="gesvd of f32"):
        sm.gesvd(SQUARE.astype(np.float32), queue=sm.Queue("interpreted"))


def test_generators_repeat_and_skip():
    generator = sm.Generator(1)
    twin = copy.copy(generator)
    assert generator.bits(2).tolist() == [3823634032, 3842641596]
    twin.skip_ahead(2 + 2**130)
    assert (twin.gaussian((2, 3)) == generator.gaussian(np.empty(6)).reshape(2, 3)).all()
    means = {
        1.5: generator.uniform(9999, 1, 2, accurate=True),
        3: generator.integers(9999, 2, 5),
        4: generator.gaussian(np.empty(9999, np.float32), 4, method="icdf"),
        5 + np.exp(0.125): generator.lognormal(9999, deviation=0.5, shift=5),
        2: generator.exponential(9999, scale=2),
        1.25: generator.gamma(9999, 2.5, scale=0.5),
        0.25: generator.beta(9999, 1, 3),
        0.3: generator.bernoulli(9999, 0.3),
        1: generator.geometric(9999, 0.5),
        17: generator.poisson(9999, 17),
        2**31: generator.uniform_bits(9999),
    }
    assert [values.mean() for values in means.values()] == pytest.approx(list(means), rel=0.06)


def test_a_deep_copy_of_a_generator_repeats_it():
    generator = sm.Generator(4, queue=sm.Queue(threads=1))
    generator.gaussian(1)
    twin = copy.deepcopy(generator)
    assert (generator.gaussian(3) == twin.gaussian(3)).all()


def test_threads_that_share_a_generator_get_different_values():
    generator, drawn = sm.Generator(3, "mcg59"), []
    threads = [threading.Thread(target=lambda: drawn.append(generator.bits(100_000))) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert (np.sort(np.concatenate(drawn)) == np.sort(sm.Generator(3, "mcg59").bits(400_000))).all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_card)])
def test_torch_tensors_stay_on_their_device(device):
    torch = pytest.importorskip("torch")
    for dtype in (np.float32, np.complex128):
        a, b = (torch.from_numpy(array).to(device) for array in (definite(dtype, 70), random(dtype, 70, 3)))
        product = sm.gemm(a.T, b)
        assert product.device == a.device
        assert_close(product.cpu().numpy(), (a.T @ b).cpu().numpy())
        assert_close(sm.syevd(a.clone()).cpu().numpy(), torch.linalg.eigvalsh(a).cpu().numpy())
    with pytest.raises(seamweld.InvalidError, match="`a` has a pending conjugation"):
        sm.gemm(a.conj(), b)
    values = sm.Generator(5).gaussian(torch.empty(1001, device=device))
    assert (values.cpu().numpy() == sm.Generator(5).gaussian(np.empty(1001, np.float32))).all()


@pytest.mark.full
def test_autograd_learns_of_a_write():
    torch = pytest.importorskip("torch")
    weights, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weights * saved).sum()
    with pytest.raises(seamweld.InvalidError, match="requires a gradient"):
        sm.scal(weights, 2)
    sm.scal(saved, 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
