"""What `torch.compile` offers with the back end: shapes, training, options, fallbacks and whole models."""

import copy

import pytest
import seamweld
from torch_support import DEVICE, F, assert_same, check, compiled, fresh, on_card, on_cpu, torch  # noqa: F401

# isort: split
from seamweld import _native
from seamweld.torch import backend, fallbacks, load, super_kernel

pytestmark = pytest.mark.full
nn = torch.nn


def test_results_have_the_strides_and_aliases_of_eager_mode():
    def function(x, image):
        doubled = x.T * 2
        return doubled, doubled[1:, ::2], x[0], image.relu()

    x, image = torch.randn(5, 7), torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    results = compiled(function)(x, image)
    torch.testing.assert_close(results, function(x, image), check_stride=True)
    assert results[1].untyped_storage().data_ptr() == results[0].untyped_storage().data_ptr()
    assert results[2].data_ptr() == x.data_ptr()


def test_changed_weights_are_seen():
    layer, x = nn.Linear(40, 70), torch.randn(9, 40)
    fast = compiled(layer)
    changes = [
        lambda: layer.weight.data.mul_(-2),
        lambda: layer.load_state_dict(nn.Linear(40, 70).state_dict()),
        lambda: setattr(layer.weight, "data", torch.randn(70, 40) / 9),
    ]
    with torch.no_grad():
        for change in changes:
            fast(x)
            change()
            torch.testing.assert_close(fast(x), layer(x))


def test_a_result_outlives_later_calls_and_can_be_written():
    x = torch.randn(5, 7, requires_grad=True)
    fast = compiled(lambda x: x.T.sin())
    first, second = fast(x), fast(x * 2)
    first.mul_(3).sum().backward()
    torch.testing.assert_close((first, second, x.grad), (x.T.sin() * 3, (x * 2).T.sin(), x.cos() * 3))


def test_sizes_and_numbers_may_depend_on_data():
    def function(x):
        chosen = x[x > 0]
        return (chosen.exp() + 1).cumsum(0) * x.argmax().item() / chosen.shape[0]

    fast = compiled(function, options={})
    for x in (torch.randn(30), torch.arange(30.0) - 28, -torch.ones(30)):
        assert_same(fast(x), function(x))
    assert {fallback.operator for fallback in fallbacks} == {"aten.index.Tensor"}


def test_dynamic_shapes_need_one_compilation():
    def function(x, scale):
        flat = x.reshape(-1, x.shape[-1])
        return flat.softmax(0)[1:] / flat.shape[0] + torch.arange(x.shape[-1], device=DEVICE) * scale

    fast = compiled(function, dynamic=True)
    fast(torch.randn(2, 3, 5), torch.ones(()))
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in [(4, 7, 33), (3, 2, 100)]:
            x = torch.randn(shape)
            torch.testing.assert_close(fast(x, torch.ones(())), function(x, torch.ones(())))


def test_training_gives_the_eager_gradients_and_statistics():
    layers = [
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.GELU(),
        nn.Flatten(),
        nn.Dropout(0.3),
    ]
    ours = nn.Sequential(*layers, nn.LayerNorm(128), nn.Linear(128, 5))
    theirs, x, target = copy.deepcopy(ours), torch.randn(6, 3, 6, 6), torch.randint(5, (6,))
    for model in (compiled(ours, options={"fallback_random": True}), theirs):
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        torch.manual_seed(1)
        for _ in range(3):
            optimiser.zero_grad()
            F.cross_entropy(model(x), target).backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)
    assert {fallback.operator for fallback in fallbacks} == {"aten.native_dropout.default"}


IMAGE, HEADS = (2, 4, 9, 8), (2, 4, 19, 16)
attention = F.scaled_dot_product_attention


def classes(x):
    return torch.arange(x.shape[0], device=x.device) % x.shape[1]


GRADIENTS = {
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, 2, 1), [IMAGE, (5, 4, 3, 3), (5,)]),
    "groups": (lambda x, w: F.conv2d(x, w, None, (1, 3), (2, 0), 2, 2), [IMAGE, (6, 2, 3, 2)]),
    "depthwise": (lambda x, w: F.conv1d(x, w, groups=4), [(2, 4, 30), (4, 1, 5)]),
    "transposed": (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1, 2), [IMAGE, (4, 3, 3, 4)]),
    "max pool": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), [IMAGE]),
    "wide max pool": (lambda x: F.max_pool2d(x, 5, 1, 2), [IMAGE]),
    "sparse max pool": (lambda x: F.max_pool2d(x[0], (2, 1), (3, 2), (1, 0), (2, 1)), [IMAGE]),
    "reflection": (lambda x: F.pad(x, (1, 7, 0, 3), "reflect"), [IMAGE]),
    "repeated edges": (lambda x: F.pad(x, (11, 0, 2, 3), "replicate"), [IMAGE]),
    "resizing": (lambda x: F.interpolate(x, (13, 5), mode="bilinear"), [(2, 19, 9, 8)]),
    "resizing colours": (lambda x: F.interpolate(x, (23, 5), mode="bicubic"), [(2, 3, 9, 8)]),
    "sampling a volume": (lambda x, at: F.grid_sample(x, at, align_corners=False), [(2, 3, 4, 5, 6), (2, 3, 2, 4, 3)]),
    "a fixed grid": (lambda x: F.grid_sample(x, x[:, :2].detach().movedim(1, 3), align_corners=False), [(2, 9, 5, 6)]),
    "average pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), [IMAGE]),
    "adaptive pool": (lambda x: F.adaptive_avg_pool2d(x, (4, 11)), [IMAGE]),
    "attention": (lambda q, k, v: attention(q, k, v, is_causal=True), [HEADS] * 3),
    "masked attention": (lambda q, k, v: attention(q, k, v, q[0, 0, :, :1] > k[0, 0, :, 0], scale=0.3), [HEADS] * 3),
    "a learnt mask": (attention, [HEADS] * 3 + [(19, 19)]),
    "shared heads": (lambda q, k, v: attention(q, k[:, :2], v[:, :2], enable_gqa=True), [HEADS] * 3),
    "loss": (lambda x: F.cross_entropy(x, classes(x), ignore_index=1), [(7, 5)]),
    "weighted losses": (lambda x: F.cross_entropy(x, classes(x), x[0].detach().abs(), reduction="none"), [(7, 5)]),
    "a loss of nothing": (lambda x: F.nll_loss(x, classes(x) * 0 - 100).nan_to_num(), [(7, 5)]),
    "sort": (lambda x: x.sort(1).values.cumsum(1).topk(3).values, [IMAGE]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", GRADIENTS)
def test_a_backward_pass_is_native(name, dynamic):
    function, shapes = GRADIENTS[name]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    for tensor in inputs[:1] if dynamic else []:
        torch._dynamo.maybe_mark_dynamic(tensor, 0)
    results = compiled(function)(*inputs), function(*inputs)
    weights = torch.randn_like(results[1])
    ours, theirs = ([result, *torch.autograd.grad(result, inputs, weights)] for result in results)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_sampling_has_the_eager_gradients_also_at_whole_positions(mode, padding, corners):
    def sample(x, grid):
        return F.grid_sample(x, grid, mode, padding, corners)

    # The sizes keep every position exact, so that both sides find it whole.
    side = 5 if corners else 4
    grid = torch.cat([torch.randn(2, 9, 7, 2) * 2, torch.randint(-16, 17, (2, 9, 7, 2)) / 4], 1)
    inputs, weights = [torch.randn(2, 3, side, side).requires_grad_(), grid.requires_grad_()], torch.randn(2, 3, 18, 7)
    results = compiled(sample)(*inputs), sample(*inputs)
    ours, theirs = ([result, *torch.autograd.grad(result, inputs, weights)] for result in results)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_coordinate_far_beyond_the_border_samples_the_border():
    grid = torch.tensor([1e9, -1e9, torch.inf, 0.0]).view(1, 1, 2, 2)
    check(lambda x, at: F.grid_sample(x, at, "bilinear", "border", False), lambda: [torch.randn(1, 2, 3, 3), grid])


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_the_gradient_of_a_resized_image_has_the_eager_strides(mode):
    def resize(x):
        return F.interpolate(x, scale_factor=0.6, mode=mode)

    x = torch.randn(2, 9, 11, 7).to(memory_format=torch.channels_last).requires_grad_()
    ours, theirs = (torch.autograd.grad(own(x).square().sum(), x) for own in (compiled(resize), resize))
    torch.testing.assert_close(ours, theirs, check_stride=True)


def test_two_tensors_of_shortened_open_axes_flatten_together():
    def pool(x):
        return F.max_pool3d(x, [4, 5, 5], [4, 4, 2], [1, 2, 0], [1, 3, 1], ceil_mode=True)

    x = torch.randn(2, 3, 4, 6, 5, requires_grad=True)
    ours, theirs = (torch.autograd.grad(own(x).sum(), x) for own in (compiled(pool, dynamic=True), pool))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_an_image_of_open_size_is_resized_natively(mode):
    check(lambda x: F.interpolate(x, scale_factor=2.0, mode=mode), lambda: [torch.randn(IMAGE)], dynamic=True)


def test_a_global_pool_of_channels_last_images_trains_natively():
    x = torch.randn(IMAGE).contiguous(memory_format=torch.channels_last).requires_grad_()
    pooled, weights = compiled(lambda x: F.adaptive_avg_pool2d(x, 1))(x), torch.randn(2, 4, 1, 1)
    torch.testing.assert_close(torch.autograd.grad(pooled, x, weights)[0], weights.expand(IMAGE) / 72)


def test_dropout_follows_the_seed_and_keeps_its_mask_for_the_gradient():
    fast = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)))
    x = torch.ones(200, 500, requires_grad=True)
    torch.manual_seed(5)
    (first, second), (later, _) = fast(x), fast(x)
    torch.manual_seed(5)
    assert torch.equal(fast(x)[0], first)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first)
    torch.testing.assert_close(first.unique(), torch.tensor([0, 4 / 3]))
    for product in (first, first * second, first * later):
        assert product.mean().item() == pytest.approx(1, abs=0.02)


def test_random_tensors_have_their_distributions():
    def draw(x):
        return torch.rand_like(x), torch.randn(x.shape, device=DEVICE), torch.randperm(99, device=DEVICE)

    uniform, normal, order = compiled(draw)(torch.ones(100_000))
    moments = torch.stack([uniform.mean(), uniform.var() * 12, normal.mean(), normal.var()])
    torch.testing.assert_close(moments, torch.tensor([0.5, 1, 0, 1]), rtol=0, atol=0.02)
    assert order.tolist() != sorted(order.tolist()) == list(range(99))


def test_autocast_computes_in_bf16():
    layer, x = nn.Linear(40, 70), torch.randn(9, 40)
    with torch.autocast(DEVICE, torch.bfloat16), torch.no_grad():
        torch.testing.assert_close(compiled(layer)(x), layer(x), rtol=2e-2, atol=1e-2)


def test_what_is_lacking_runs_eagerly_and_is_reported():
    def function(x):
        return torch.fft.fft(x * 2).abs().lgamma() + x

    x = torch.randn(16)
    torch.testing.assert_close(compiled(function, options={})(x), function(x))
    assert {"aten._fft_r2c.default", "aten.lgamma.default"} <= {fallback.operator for fallback in fallbacks}
    torch.compiler.reset()
    with pytest.raises(Exception, match=r"aten\.lgamma\.default at 'lgamma': the operator is not supported"):
        compiled(function)(x)


@pytest.mark.parametrize("index", [-1, 4])
def test_an_embedding_out_of_range_is_an_error(index):
    with pytest.raises(seamweld.OutOfRangeError, match=f"index {index} "):
        compiled(F.embedding)(torch.tensor([0, index]), torch.randn(4, 20))


@pytest.mark.parametrize(
    "options", [{"thread": 1}, {"threads": "2"}, {"threads": -1}, {"strict": "no"}, {"precision": torch.bfloat16}]
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(Exception, match=f"option '{next(iter(options))}'"):
        compiled(torch.relu, options=options)(torch.ones(1))


@pytest.mark.parametrize("dropout", [0.0, 0.5])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3)])
def test_attention_has_the_strides_of_eager_mode(order, dropout):
    x = torch.randn(2, 8, 8, 16).permute(order)
    ours, theirs = (
        own(x, x, x, dropout_p=dropout) for own in (compiled(lambda *x, **k: attention(*x, **k)), attention)
    )
    assert ours.stride() == theirs.stride()


def test_evenly_spaced_integers_start_from_truncated_ends():
    check(
        lambda x: [torch.linspace(start, 9.7, 50, dtype=torch.int64, device=DEVICE) for start in (-2.5, x)],
        lambda: [torch.tensor(0.9)],
        options={},
    )


def test_integers_meet_a_float_in_the_default_type():
    torch.set_default_dtype(torch.float64)
    try:
        check(lambda x: (x > 2**24 + 0.5, x == 2.0**24), lambda: [torch.tensor([2**24, 2**24 + 1])])
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_empty_result_can_grow():
    x = torch.ones(3)
    here = {"device": DEVICE}
    doubled, *empties = compiled(lambda x: (x * 2, torch.empty(0, **here), x.new_zeros(0), torch.tensor([], **here)))(x)
    for empty in empties:
        assert torch.add(x, doubled, out=empty).tolist() == [3, 3, 3]


def test_only_an_exported_program_loads():
    with pytest.raises(seamweld.InvalidError, match="got a Linear"):
        load(nn.Linear(2, 2))


def test_a_custom_operator_that_mutates_is_reported_by_its_name():
    @torch.library.custom_op("tests::increment", mutates_args=["x"])
    def increment(x: torch.Tensor) -> None:
        x.add_(1)

    check(lambda x: (x * 2, increment(x), x * 3), lambda: [torch.randn(5)], options={})
    assert {fallback.operator for fallback in fallbacks} == {"tests.increment.default"}


@pytest.mark.parametrize(("kind", "settings"), [("AdamW", {"amsgrad": True}), ("SGD", {"momentum": 0.9})])
def test_an_optimiser_steps_with_no_fallback(kind, settings):
    ours, x = nn.Linear(4, 3), torch.randn(4)
    theirs = copy.deepcopy(ours)
    for model in (ours, theirs):
        optimiser = getattr(torch.optim, kind)(model.parameters(), 0.1, foreach=True, **settings)
        step = torch.compile(optimiser.step, backend=backend) if model is ours else optimiser.step
        for _ in range(3):
            model(x).square().sum().backward()
            step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert not fallbacks


def test_the_statistics_of_a_batch_do_not_depend_on_its_first_rows():
    x = torch.randn(8192, 8) + 30_000
    x[:512, 1] += 1000
    x[-1, 2], x[-1, 3], x[0, 4], x[0, 5], x[-1, 5] = torch.nan, torch.inf, -torch.inf, torch.inf, -torch.inf
    variance, mean = compiled(lambda x: torch.var_mean(x, 0))(x)
    assert_same([variance, mean], [x.double().var(0).float(), x.double().mean(0).float()], rtol=2e-5, atol=0)


@pytest.mark.parametrize("rows", [4095, 300_007])
def test_the_variance_of_a_batch_is_accurate_beside_a_large_mean(rows):
    x = torch.linspace(500, 1000, 16) + 1e-3 * torch.randn(rows, 16)
    x[:, 0] = 1e30
    variance, _ = compiled(lambda x: torch.var_mean(x, 0))(x)
    assert_same(variance, (x - x[0]).double().var(0).float(), rtol=1e-4, atol=0)


def test_the_precision_can_be_lowered():
    x = torch.randn(64, 256)
    exact = x.double() @ x.double().T
    errors = [
        (compiled(lambda x: x @ x.T, options={"precision": name})(x) - exact).abs().max() for name in ("f32", "bf16")
    ]
    assert errors[0] < 1e-3
    assert errors[1] < 0.5
    with pytest.raises(Exception, match="f8"):
        compiled(torch.relu, options={"precision": "f8"})(x)


@pytest.fixture
def plans(monkeypatch):
    """The plan of each region that is compiled from now on."""
    found, make_region = [], _native.Region

    def spy(model, *others):
        found.append(model)
        return make_region(model, *others)

    monkeypatch.setattr(_native, "Region", spy)
    return lambda *shapes: [model.prepare({f"in{i}": shape for i, shape in enumerate(shapes)}) for model in found]


@on_cpu
def test_attention_is_one_kernel_in_a_forward_pass_for_training(plans):
    compiled(lambda *x: attention(*x))(*[torch.randn(HEADS, requires_grad=True) for _ in range(3)])
    (plan,) = plans(*[HEADS] * 3)
    assert plan.kernels == 1


@on_cpu
def test_a_scope_is_one_super_kernel(plans):
    def function(x):
        with super_kernel("inner", strict=True):
            for _ in range(3):
                x = (x @ x).softmax(0)
        return (x @ x).softmax(0)

    check(function, lambda: [torch.randn(96, 96)], options={"super_kernel": "on"})
    (plan,) = plans((96, 96))
    assert 1 < plan.launches < plan.kernels


def test_a_strict_scope_refuses_a_fallback():
    def function(x):
        with super_kernel("inner", strict=True):
            return (x * 2).lgamma() + 1

    with pytest.raises(Exception, match="the strict scope 'inner' has to be split"):
        compiled(function, options={})(torch.ones(3))


def test_an_exported_program_loads(tmp_path):
    module = nn.Sequential(nn.Linear(8, 9), nn.BatchNorm1d(9), nn.ReLU()).eval()
    program = torch.export.export(module, (torch.randn(4, 8),), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    torch.export.save(program, tmp_path / "model.pt2")
    for source in (program, tmp_path / "model.pt2"):
        fast = load(source, strict=True)
        for x in (torch.randn(4, 8), torch.randn(31, 8)):
            torch.testing.assert_close(fast(x), module(x))


@on_card
def test_work_is_ordered_on_the_current_stream():
    fast, x = compiled(lambda x: x.T * 2 + 1), torch.zeros(512, 512)
    fast(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(3)
        assert fast(x).mean().item() == 7


@on_card
def test_one_graph_may_use_both_devices():
    check(
        lambda x, y, scale: ((x * scale).cpu() + y).sin().cuda() * x,
        lambda: [torch.randn(9), torch.randn(9, device="cpu"), torch.tensor(2.0, device="cpu")],
    )


@on_card
@pytest.mark.parametrize("kind", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_attention_of_a_card_is_native(kind):
    inputs = [torch.randn(2, 4, 70, 64, dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]
    with nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, kind)):
        results = [run(*inputs, is_causal=True) for run in (compiled(lambda *x, **k: attention(*x, **k)), attention)]
        ours, theirs = ([result, *torch.autograd.grad(result, inputs, inputs[0].detach())] for result in results)
    torch.testing.assert_close(ours, theirs, rtol=3e-2, atol=5e-2)


@on_card
@pytest.mark.parametrize(("is_training", "is_strict"), [(True, False), (True, True), (False, False)])
def test_long_attention_is_left_to_eager_mode_only_in_training(is_training, is_strict):
    inputs = [torch.randn(2, 4, 1024, 64, dtype=torch.bfloat16, requires_grad=is_training) for _ in range(3)]
    fast = compiled(lambda *x, **k: attention(*x, **k), options={"strict": is_strict})
    results = [run(*inputs, is_causal=True) for run in (fast, attention)]
    if is_training:
        results = [torch.autograd.grad(result, inputs, inputs[0].detach()) for result in results]
    torch.testing.assert_close(*results, rtol=3e-2, atol=1e-1)
    reasons = ["more scores" in fallback.reason for fallback in fallbacks]
    assert reasons == [True] * (2 if is_training and not is_strict else 0)


def saved_by(function, x):
    """Its result, and what it keeps for the backward pass."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        return function(x), saved


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.cross_entropy(x.float(), torch.arange(8, device=x.device) * 500),
        lambda x: (x * x.float().tanh()).sum(),
    ],
    ids=["loss", "activation"],
)
def test_only_the_narrow_input_is_saved(function):
    x = torch.randn(8, 4099, dtype=torch.bfloat16, requires_grad=True)
    result, saved = saved_by(compiled(function), x)
    assert [own.dtype for own in saved if own.shape == x.shape] == [x.dtype]
    assert_same(*([y, *torch.autograd.grad(y, x)] for y in (result, function(x))))


@pytest.mark.parametrize("label", [9, -1, 2**32 + 1])
def test_the_backward_pass_reports_a_bad_label(label, monkeypatch):
    """That is for a GPU, which a check in the forward pass would leave idle."""
    monkeypatch.setattr("seamweld.torch._decompositions._checks_labels_late", lambda _: True)
    x, fast = torch.randn(3, 9, requires_grad=True), compiled(F.cross_entropy)
    good, bad = torch.tensor([8, -100, 0]), torch.tensor([8, -100, label])
    loss = fast(x, bad)
    assert loss.isnan()
    with pytest.raises(seamweld.OutOfRangeError):
        loss.backward()
    assert x.grad is None
    with pytest.raises(seamweld.OutOfRangeError):
        fast(x.detach(), bad)
    assert_same(*([y, *torch.autograd.grad(y, x)] for y in (fast(x, good), F.cross_entropy(x, good))))


def test_the_backward_pass_of_an_embedding_checks_nothing_again(monkeypatch):
    kernels, compile_region = [], seamweld.torch._backend.compile_region

    def spy(program, settings):
        model = _native.compile_aten(program.describe(), "cpu", "f32", 1)
        kernels.append(model.emit("kernel", {f"in{index}": own for index, own in enumerate(program.shapes())}))
        return compile_region(program, settings)

    monkeypatch.setattr("seamweld.torch._backend.compile_region", spy)
    tokens, table = torch.tensor([[0, 3], [3, 1]]), torch.randn(4, 20, requires_grad=True)
    compiled(lambda tokens: F.embedding(tokens.view(-1), table))(tokens).sum().backward()
    assert_same(table.grad.sum(1), torch.tensor([20.0, 20, 0, 40]))
    assert ["check" in own for own in kernels] == [True, False]


def test_the_backward_pass_makes_its_own_fixed_indices():
    x = torch.randn(2, 8, 9, 9, requires_grad=True)
    result, saved = saved_by(compiled(lambda x: F.interpolate(x, scale_factor=2)), x)
    assert not saved
    assert_same(torch.autograd.grad(result.sum(), x)[0], torch.full_like(x, 4))


@pytest.mark.parametrize("dynamic", [False, True])
def test_images_are_saved_with_their_channels_last(dynamic, monkeypatch):
    """That is for 16-bit floats on a GPU, whose rounding would hide small mistakes."""
    monkeypatch.setattr("seamweld.torch._passes._wants_channels_last", lambda image: image.dim() == 4)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 1), nn.Tanh()]
    module, x = nn.Sequential(*layers), torch.randn(2, 3, 12, 14, requires_grad=True)
    result, saved = saved_by(compiled(module, dynamic=dynamic), x)
    assert any(image.shape == (2, 8, 10, 12) and image.stride(1) == 1 for image in saved)
    ours, theirs = ([y, *torch.autograd.grad(y.sum(), [x, layers[0].weight])] for y in (result, module(x)))
    assert_same(ours, theirs, rtol=1e-4, atol=1e-4)


def decomposed_calls():
    """For each core operator that is not lowered itself, the arguments of calls that take each way through it."""
    x, line, channels = torch.randn(2, 4, 6, 5), torch.randn(2, 4, 9), torch.rand(4) + 1
    groups, rows, indices = torch.rand(2, 2), torch.rand(2, 4, 6, 1), torch.randint(9, (2, 4))
    grid, statistics, wanted = torch.randn(2, 3, 3, 2), [channels.clone(), channels.clone()], [True] * 3
    return {
        "_native_batch_norm_legit.default": [(x, channels, None, *statistics, way, 0.1, 1e-5) for way in (False, True)],
        "_native_batch_norm_legit.no_stats": [(x, channels, channels, True, 0.1, 1e-5)],
        "_native_batch_norm_legit_no_training.default": [(x, channels, channels, *statistics, 0.1, 1e-5)],
        "adaptive_avg_pool1d.default": [(line, [3]), (line, [4])],
        "avg_pool1d.default": [(line, [3], [2], [1], True, False)],
        "col2im.default": [(line, [4, 4], [2, 2], [1, 1], [0, 0], [1, 1])],
        "embedding_dense_backward.default": [(line, indices, 9, 2, way) for way in (False, True)],
        "fill.Scalar": [(x, 2)],
        "grid_sampler_2d.default": [(x, grid, mode, mode, mode == 1) for mode in range(3)],
        "native_group_norm.default": [(x, channels, channels, 2, 4, 30, 2, 1e-5)],
        "native_group_norm_backward.default": [(x.cos(), x, groups, groups + 1, channels, 2, 4, 30, 2, wanted)],
        "native_layer_norm_backward.default": [(x.cos(), x, [5], rows, rows + 1, *torch.randn(2, 5), wanted)],
        "upsample_bilinear2d.vec": [(x, [9, 4], True, None), (x, None, False, [1.5, 2.0])],
        "upsample_nearest2d.vec": [(x, [9, 4], None), (x, None, [1.5, 2.0])],
        "var.dim": [(x, [1])],
    }


def test_nearly_all_of_core_aten_is_native():
    """An operator counts if it is lowered, or if calls of it trace to lowered ones alone and give the eager result."""

    def overload(name):
        packet, _, own = name.partition(".")
        return getattr(getattr(torch.ops.aten, packet), own or "default")

    calls = decomposed_calls()
    for name, arguments in [(own, call) for own, ways in calls.items() for call in ways]:
        target = overload(name)
        torch.compiler.reset()
        results = compiled(lambda *x, target=target: target(*x))(*arguments), target(*arguments)
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    # Tracing writes these for the methods of their names.
    sizes = {
        "sym_is_contiguous.default",
        "sym_numel.default",
        "sym_size.int",
        "sym_storage_offset.default",
        "sym_stride.int",
    }
    check(
        lambda x: x * (x.numel() + x.size(1) + x.storage_offset() + x.stride(0)) if x.is_contiguous() else x,
        lambda: [torch.randn(4, 5)[1:]],
        dynamic=True,
    )

    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    core = {str(target).removeprefix("aten.") for target in map(overload, names) if torch.Tag.core in target.tags}
    lacking = core - set(_native.aten_operators()) - set(calls) - sizes
    assert len(core) > 150
    assert len(lacking) <= 0.05 * len(core), lacking


def small_models():
    library = pytest.importorskip("transformers")
    shared = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    text, image = {"input_ids": torch.randint(50, (2, 19))}, {"pixel_values": torch.randn(2, 3, 32, 32)}
    masked = {**text, "attention_mask": (torch.arange(19) < torch.tensor([[19], [11]])).long()}
    speech = {"input_features": torch.randn(2, 80, 40), "decoder_input_ids": text["input_ids"]}
    whisper = {"d_model": 32, "encoder_attention_heads": 4, "decoder_attention_heads": 4, "max_source_positions": 20}
    return {
        "bert": (library.BertConfig(**shared), masked),
        "gpt2": (library.GPT2Config(n_embd=32, n_layer=2, n_head=4), masked),
        "llama": (library.LlamaConfig(**shared, num_key_value_heads=2), masked),
        "t5": (
            library.T5Config(d_model=32, d_kv=8, d_ff=64, num_layers=2),
            {**masked, "decoder_input_ids": text["input_ids"]},
        ),
        "whisper": (library.WhisperConfig(**whisper, encoder_layers=1, decoder_layers=1), speech),
        "vit": (library.ViTConfig(**shared, image_size=32, patch_size=8), image),
        "resnet": (library.ResNetConfig(hidden_sizes=[32, 64], depths=[1, 1]), image),
    }


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "t5", "whisper", "vit", "resnet"])
def test_a_transformers_model_needs_no_fallback(name):
    config, inputs = small_models()[name]
    model = pytest.importorskip("transformers").AutoModel.from_config(config).eval()
    with torch.no_grad():
        fast = torch.compile(model, backend="seamweld", options={"strict": True})
        torch.testing.assert_close(fast(**inputs)[0], model(**inputs)[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "t5", "whisper", "vit", "resnet"])
def test_a_transformers_model_trains_with_no_fallback(name):
    config, inputs = small_models()[name]
    # PyTorch 2.11 cannot trace how an encoder and decoder make their cache.
    config.use_cache = False
    model = pytest.importorskip("transformers").AutoModel.from_config(config).eval()
    results = compiled(model)(**inputs)[0], model(**inputs)[0]
    weights, parameters = torch.randn_like(results[0]), [own for own in model.parameters() if own.requires_grad]
    ours, theirs = (torch.autograd.grad(result, parameters, weights, materialize_grads=True) for result in results)
    scale = max(gradient.abs().max().item() for gradient in theirs)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4 * scale)
    # With dropout the numbers differ. Whisper draws whole layers in Python, which breaks the graph.
    torch.compile(model.train(), backend="seamweld", options={"strict": True})(**inputs)[0].sum().backward()


@pytest.mark.parametrize("name", ["resnet", "vit"])
def test_a_torchvision_model_needs_no_fallback(name):
    models = pytest.importorskip("torchvision").models
    model = models.resnet18() if name == "resnet" else models.VisionTransformer(32, 8, 2, 4, 32, 64)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 100
    with torch.no_grad():
        check(model.eval(), lambda: [torch.randn(2, 3, 32, 32)], rtol=1e-4, atol=1e-4)
