"""Calls on a GPU: other libraries' tensors, streams, graphs and faults."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import seamweld
from support import ARITHMETIC, EXAMPLE, assert_close, compile_text, needs_card, normal, tokens, why_no_card
from test_control import BRANCH, COLLATZ, GROWING, POSITIVE

LOOKUP = "(float[rows, 8] table, int64[count] i) => (float[count, 8] y) { y = Gather(table, i) }"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def arithmetic():
    return compile_text(ARITHMETIC, device="cuda")


@pytest.mark.skipif(not why_no_card(), reason="there is a GPU")
def test_a_missing_driver_is_named_and_the_cpu_still_works():
    with pytest.raises(seamweld.DeviceError, match=r"NVIDIA driver|compute capability"):
        compile_text(ARITHMETIC, device="cuda")
    assert compile_text(ARITHMETIC).run(["sum"], {"x": [[1]], "y": [[2]]})[0] == 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "cuda:x"}, seamweld.InvalidError, "expected cpu, cuda or cuda:N"),
        ({"precision": "fp8"}, seamweld.InvalidError, "expected f32, tf32 or bf16"),
        ({"target": "sm_80"}, seamweld.InvalidError, "needs the device cuda"),
        pytest.param({"device": "cuda:99"}, seamweld.DeviceError, "no device cuda:99", marks=needs_card),
    ],
)
def test_wrong_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        compile_text(ARITHMETIC, **options)


@pytest.mark.parametrize("interpret", [True, pytest.param(False, marks=needs_card)])
def test_a_bad_index_is_reported_and_the_next_call_works(interpret):
    model, table = compile_text(LOOKUP, device="cuda", interpret=interpret), normal(5, 8)
    with pytest.raises(seamweld.OutOfRangeError, match="index 1099511627776 is out of range"):
        model.run(None, {"table": table, "i": [0, 1 << 40, 2]})
    np.testing.assert_array_equal(model.run(None, {"table": table, "i": [0, -1, 2]})[0], table[[0, -1, 2]])


@needs_card
def test_a_graph_follows_its_inputs_and_new_lengths_share_a_plan(torch):
    model, reference, kept = seamweld.compile(EXAMPLE, device="cuda"), seamweld.compile(EXAMPLE), []
    for length in (11, 13, 11, 15, 13, 11):
        ids = np.random.default_rng(len(kept)).integers(64, size=(2, length))
        on_card = torch.from_numpy(ids).cuda()
        kept.append((ids, on_card, model.run(None, {"tokens": on_card})))
    for ids, _, results in kept:
        assert_close([result.cpu().numpy() for result in results], reference.run(None, {"tokens": ids}))
    assert model.plans_built == 1


@needs_card
def test_work_is_ordered_on_the_callers_stream(torch, arithmetic):
    x = torch.zeros(64, 64, device="cuda")
    arithmetic.run(["sum"], {"x": x, "y": x})
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x += 1
        (total,) = arithmetic.run(["sum"], {"x": x, "y": x})
        assert (total == 2).all().item()


@needs_card
def test_a_long_call_reads_its_inputs_only_after_the_call_before(torch, arithmetic):
    # Its check parts it from the rest, so that its first launch is in no graph.
    nodes = "a = Gather(x, i)  " + "  ".join(f"{b} = MatMul({a}, w)" for a, b in ("ab", "bc", "cy"))
    model = compile_text(
        f"(float[n, 64] x, int64[16] i, float[64, 64] w) => (float[16, 64] y) {{ {nodes} }}", device="cuda"
    )
    x, total = (torch.zeros(1 << 18, 64, device="cuda") for _ in range(2))
    feeds = {"x": total, "i": torch.arange(-16, 0, device="cuda"), "w": torch.eye(64, device="cuda")}
    for value in range(1, 6):
        x.fill_(value)
        arithmetic.run(["sum"], {"x": x, "y": x}, out=[total])
        assert (model.run(None, feeds)[0] == 2 * value).all().item()


@needs_card
def test_unaligned_strided_and_empty_tensors(torch, arithmetic):
    x, y = torch.randn(193, device="cuda")[1:].view(8, 24), torch.randn(24, 8, device="cuda").t()
    out = [torch.empty(195, device="cuda")[3:].view(8, 24), torch.empty(24, 8, device="cuda")]
    assert arithmetic.run(None, {"x": x, "y": y}, out=out)[0] is out[0]
    assert torch.equal(out[0], x + y)
    assert torch.equal(out[1], x.t())
    assert arithmetic.run(None, {"x": x[:0], "y": y[:0]})[1].shape == (24, 0)


@needs_card
def test_tensors_of_a_library_without_the_c_interface(torch, arithmetic):
    class Plain:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    x = torch.randn(8, 24, device="cuda")
    (total,) = arithmetic.run(["sum"], {"x": Plain(x), "y": Plain(x)})
    assert (total.shape, total.dtype) == ((8, 24), "float32")
    view = torch.from_dlpack(total)
    del total
    arithmetic.run(["turned"], {"x": Plain(x), "y": Plain(x)})
    assert torch.equal(view, x + x)


@needs_card
def test_mistakes_with_tensors_are_named(torch, arithmetic):
    x = torch.randn(8, 24, device="cuda")
    for y in (x.cpu(), normal(8, 24)):
        with pytest.raises(seamweld.InvalidError, match="'y' is on the CPU"):
            arithmetic.run(None, {"x": x, "y": y})
    with pytest.raises(seamweld.InvalidError, match="overlaps an input"):
        arithmetic.run(["sum"], {"x": x, "y": x}, out=[x])
    with pytest.raises(seamweld.InvalidError, match="DLPack device"):
        compile_text(ARITHMETIC).run(None, {"x": x, "y": x})


@needs_card
def test_running_out_of_memory_leaves_the_card_usable(arithmetic):
    text = "(float[n, 8] a, float[8, n] b) => (float[n, 1] y) { p = MatMul(a, b)  y = ReduceMax<axes = [1]>(p) }"
    model = compile_text(text, opset=17, device="cuda")
    with pytest.raises(seamweld.OutOfMemoryError, match="GPU is out of memory"):
        model.run(None, {"a": normal(1 << 19, 8), "b": normal(8, 1 << 19)})
    assert arithmetic.run(["sum"], {"x": [[1]], "y": [[2]]})[0] == 3


@needs_card
def test_threads_share_a_model():
    model, feeds = seamweld.compile(EXAMPLE, device="cuda"), [tokens(2, 9 + length % 3) for length in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: model.run(None, feed), feeds))
    reference = seamweld.compile(EXAMPLE)
    for feed, result in zip(feeds, results, strict=True):
        assert_close(result, reference.run(None, feed))


@pytest.mark.parametrize("interpret", [True, pytest.param(False, marks=needs_card)])
def test_a_long_call_checks_its_indices_first(interpret):
    model, table = compile_text(LOOKUP, device="cuda", interpret=interpret), normal(1 << 20, 8)
    assert model.prepare({"table": table.shape, "i": [3]}).kernels == 2
    with pytest.raises(seamweld.OutOfRangeError, match="index -1048577 is out of range"):
        model.run(None, {"table": table, "i": [0, -1048577, 2]})
    np.testing.assert_array_equal(model.run(None, {"table": table, "i": [0, -1, 2]})[0], table[[0, -1, 2]])


@needs_card
@pytest.mark.parametrize("use", ["y = Softmax(g)", "y = MatMul(g, square)"])
def test_a_bad_index_in_threads_that_cooperate(use):
    operands = "float16[9, 512] table, int64[70, 512] i, float16[512, 512] square"
    model = compile_text(
        f"({operands}) => (float16[70, 512] y) {{ g = GatherElements(table, i)  {use} }}", device="cuda"
    )
    feeds = {"table": normal(9, 512).astype("f2"), "square": normal(512, 512).astype("f2")}
    good, bad = np.zeros((2, 70, 512), np.int64)
    bad[33, 5] = 9
    with pytest.raises(seamweld.OutOfRangeError, match="index 9 is out of range"):
        model.run(None, feeds | {"i": bad})
    model.verify(None, feeds | {"i": good})


@needs_card
def test_offsets_past_32_bits(torch):
    nodes = "n = Neg(x)  s = Softmax(x)  p = MatMul(x, w)"
    outputs = "float16[r, 2048] n, float16[r, 2048] s, float16[r, 64] p"
    model = compile_text(f"(float16[r, 2048] x, float16[2048, 64] w) => ({outputs}) {{ {nodes} }}", device="cuda")
    x, w = (torch.randn(shape, dtype=torch.float16, device="cuda") for shape in [(1_100_000, 2048), (2048, 64)])
    results = model.run(None, {"x": x, "w": w})
    for rows in (slice(0, 99), slice(-99, None)):
        exact = x[rows].double()
        for result, expected in zip(results, [-exact, exact.softmax(-1), exact @ w.double()], strict=True):
            assert torch.dist(result[rows].double(), expected) < 1e-3 * expected.norm()


@needs_card
@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (POSITIVE, [{"x": x} for x in (normal(50), normal(51), -abs(normal(50)))]),
        (BRANCH, [{"x": normal(4), "index": np.array(index)} for index in (1, 1000, 2)]),
        (COLLATZ, [{"start": np.array(start)} for start in (27, 6)]),
        (GROWING, [{"trips": np.array(trips), "x": normal(2)} for trips in (3, 0)]),
        ("(float[n] x) => (float[n] y) { y = RandomNormalLike<seed = 3.0>(x) }", [{"x": normal(999)}] * 2),
    ],
    ids=["lengths", "branch", "loop", "growing", "random"],
)
def test_what_depends_on_data_is_as_on_the_cpu(torch, text, calls):
    reference, from_host, from_card = (compile_text(text, device=device) for device in ("cpu", "cuda", "cuda"))
    for feeds in calls:
        expected = reference.run(None, feeds)
        assert_close(from_host.run(None, feeds), expected)
        results = from_card.run(None, {name: torch.from_numpy(array).cuda() for name, array in feeds.items()})
        assert_close([result.cpu().numpy() for result in results], expected)


@needs_card
def test_results_are_reused_only_when_nobody_has_them(torch, arithmetic):
    x, kept = torch.zeros(8, 24, device="cuda"), {}
    for call in range(100):
        x += 1
        (total,) = arithmetic.run(["sum"], {"x": x, "y": x})
        assert (total == 2 * call + 2).all().item()
        if call % 30 == 0:
            kept[call] = total[1:].detach()
    assert all((part == 2 * call + 2).all().item() for call, part in kept.items())


@needs_card
def test_fetched_operands_follow_their_tensors(torch):
    model = compile_text(
        "(float16[r, 1600] a, float16[1600, 4096] b) => (float16[r, 4096] y) { y = MatMul(a, b) }", device="cuda"
    )
    pairs = [
        [torch.randn(shape, device="cuda").half() for shape in [(rows, 1600), (1600, 4096)]] for rows in (999, 999, 900)
    ]
    for a, b in pairs * 2:
        (result,), expected = model.run(None, {"a": a, "b": b}), a.double() @ b.double()
        assert torch.dist(result.double(), expected) < 1e-3 * expected.norm()


@needs_card
def test_large_arrays_on_the_host(arithmetic):
    x, y = normal(3001, 1000), normal(1000, 3001).reshape(3001, 1000)
    for _ in range(2):
        total, turned = arithmetic.run(None, {"x": x, "y": y})
        assert np.array_equal(total, x + y)
        assert np.array_equal(turned, x.T)
        x, y = y, total


@needs_card
def test_a_call_refuses_to_be_captured(torch, arithmetic):
    x = torch.ones(8, 24, device="cuda")
    arithmetic.run(["sum"], {"x": x, "y": x})
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(seamweld.Error, match="cannot be captured"):
        arithmetic.run(["sum"], {"x": x + 1, "y": x})
    assert (arithmetic.run(["sum"], {"x": x, "y": x})[0] == 2).all().item()


@needs_card
@pytest.mark.parametrize("cell", ["RNN", "GRU", "LSTM"])
def test_a_long_loop_follows_its_inputs(torch, cell):
    """The GRU's trips are replayed as graphs, and the longest loop has more of those than are kept."""
    width = 16 * {"RNN": 1, "GRU": 3, "LSTM": 4}[cell]
    inputs = f"float[trips, 3, 8] x, float[1, {width}, 8] w, float[1, {width}, 16] r"
    text = f"({inputs}) => (float[trips, 1, 3, 16] y) {{ y = {cell}<hidden_size = 16>(x, w, r) }}"
    model, reference = compile_text(text, device="cuda"), compile_text(text)
    for trips in (50, 32, 1100, 50):
        feeds = {"x": normal(trips, 3, 8), "w": normal(1, width, 8), "r": normal(1, width, 16) / 8}
        (result,) = model.run(None, {name: torch.from_numpy(array).cuda() for name, array in feeds.items()})
        np.testing.assert_allclose(result.cpu(), reference.run(None, feeds)[0], atol=1e-4)
