"""Programs through `torch.compile`: the places where compilers differ from eager mode."""

import copy
import re

import pytest
import seamweld
from support import ROOT

torch = pytest.importorskip("torch")

from seamweld.torch import backend, fallbacks  # noqa: E402

pytestmark = pytest.mark.full
F, NAN, INF = torch.nn.functional, float("nan"), float("inf")


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    fallbacks.clear()


def compiled(function, **keywords):
    return torch.compile(function, backend=backend, fullgraph=True, **{"options": {"strict": True}, **keywords})


def shift_in_place(x):
    x[:] = x.flip(0) + 1
    return x * 2


def update_overlapping_views(x):
    x[1:] += x[:-1].clone()
    x[::2].mul_(3)
    return x.sum()


def floats(*values):
    return torch.tensor(values, dtype=torch.float32)


PITFALLS = {
    "argmax over NaN": (lambda x: (x.argmax(), x.argmin(), *x.max(0)), lambda: [floats(1, NAN, 7, NAN, -3)]),
    "a softmax of -inf": (lambda x: (x.softmax(-1), x.log_softmax(-1)), lambda: [floats([-INF, -INF], [0, -INF])]),
    "the lowest integer over -1": (
        lambda x: (x // -1, x % -1),
        lambda: [torch.tensor([-(2**31), 7], dtype=torch.int32)],
    ),
    "floor division under an integer": (
        lambda x, y: x // y,
        lambda: [floats(1, -1, 6, INF, 1), floats(0.1, 0.1, 0, 2, -INF)],
    ),
    "remainders and signs": (lambda x: (x % 3, x % -3, x.fmod(3), x // 3), lambda: [torch.arange(-7, 8)]),
    "variance far from zero": (lambda x: (x.var(), x.std(0)), lambda: [torch.randn(500, 3).double() + 30000]),
    "rank 0": (lambda x: (x.sum(0), x.cumsum(-1), x.argmax(0), x.softmax(0)), lambda: [torch.tensor(3.0)]),
    "nothing to reduce": (lambda x: (x.sum(0), x.mean(0), x.prod(0), x.T @ x), lambda: [torch.ones(0, 3)]),
    "a flip onto itself": (shift_in_place, lambda: [torch.randn(37)]),
    "overlapping views": (update_overlapping_views, lambda: [torch.randn(37)]),
    "NaN through clamps": (lambda x: (x.relu(), x.clamp(-1, 1), x.maximum(-x), x * 0), lambda: [floats(NAN, INF, -2)]),
    "a cast that rounds": (lambda x: x.bfloat16().float() - x, lambda: [torch.randn(33)]),
    "promotion": (
        lambda i, h: (i < 2.5, i / 2, h * i, i.byte() + 250),
        lambda: [torch.arange(9), torch.randn(9).half()],
    ),
    "an unread bias": (lambda b, x: torch.addmm(b, x, x, beta=0), lambda: [floats(NAN), torch.randn(5, 5)]),
    "repeated indices": (
        lambda x, i: x.index_put((i,), x[:4], accumulate=True),
        lambda: [torch.randn(6, 3), torch.tensor([1, -5, 1, 0])],
    ),
    "odd strides": (lambda x, y: x + y, lambda: [torch.randn(9, 8).T[::2], torch.randn(9).expand(4, 9)]),
}


@pytest.mark.parametrize("name", PITFALLS)
def test_a_pitfall_gives_the_eager_result(name):
    function, make = PITFALLS[name]
    ours = make()
    theirs = copy.deepcopy(ours)
    torch.testing.assert_close((compiled(function)(*ours), ours), (function(*theirs), theirs), equal_nan=True)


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
    layer, x = torch.nn.Linear(40, 70), torch.randn(9, 40)
    fast = compiled(layer)
    with torch.no_grad():
        fast(x)
        layer.weight.data.mul_(-2)
        torch.testing.assert_close(fast(x), layer(x))


def test_dynamic_shapes_need_one_compilation():
    def function(x, scale):
        flat = x.reshape(-1, x.shape[-1])
        return flat.softmax(0)[1:] / flat.shape[0] + torch.arange(x.shape[-1]) * scale

    fast = compiled(function, dynamic=True)
    fast(torch.randn(2, 3, 5), torch.ones(()))
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in [(4, 7, 33), (3, 2, 100)]:
            x = torch.randn(shape)
            torch.testing.assert_close(fast(x, torch.ones(())), function(x, torch.ones(())))


def test_training_gives_the_eager_gradients_and_statistics():
    layers = [
        torch.nn.Conv2d(3, 8, 3),
        torch.nn.BatchNorm2d(8),
        torch.nn.GELU(),
        torch.nn.Flatten(),
        torch.nn.Dropout(0.3),
    ]
    ours = torch.nn.Sequential(*layers, torch.nn.LayerNorm(128), torch.nn.Linear(128, 5))
    theirs, x, target = copy.deepcopy(ours), torch.randn(6, 3, 6, 6), torch.randint(5, (6,))
    for model in (compiled(ours, options={}), theirs):
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        torch.manual_seed(1)
        for _ in range(3):
            optimiser.zero_grad()
            F.cross_entropy(model(x), target).backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)


def test_autocast_computes_in_bf16():
    layer, x = torch.nn.Linear(40, 70), torch.randn(9, 40)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        torch.testing.assert_close(compiled(layer)(x), layer(x), rtol=2e-2, atol=1e-2)


def test_what_is_lacking_runs_eagerly_and_is_reported():
    def function(x):
        return torch.fft.fft(x * 2).abs().sort().values + x

    x = torch.randn(16)
    torch.testing.assert_close(compiled(function, options={})(x), function(x))
    assert {"aten._fft_r2c.default", "aten.sort.default"} <= {fallback.operator for fallback in fallbacks}
    torch.compiler.reset()
    with pytest.raises(Exception, match=r"aten\.sort\.default at 'sort': the operator is not supported"):
        compiled(function)(x)


@pytest.mark.parametrize("index", [-1, 4])
def test_an_embedding_out_of_range_is_an_error(index):
    with pytest.raises(seamweld.OutOfRangeError, match=f"index {index} "):
        compiled(F.embedding)(torch.tensor([0, index]), torch.randn(4, 20))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="no option 'thread'"):
        compiled(torch.relu, options={"thread": 1})(torch.ones(1))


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
        torch.testing.assert_close(compiled(model)(**inputs)[0], model(**inputs)[0], rtol=1e-4, atol=1e-4)


def test_the_manual_runs_by_entry_point():
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "pytorch.md").read_text(), re.DOTALL):
        exec(block, {})
