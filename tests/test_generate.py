"""Text generation, on tiny models that are made here."""

import json

import ml_dtypes
import numpy as np
import pytest
import seamweld
from llm_support import LLAMA, make_weights, reference_logits, save_model, save_tensors
from support import assert_close, command, needs_card

DEVICES = [
    pytest.param({}, id="cpu"),
    pytest.param({"super_kernel": "reversed"}, id="reversed"),
    pytest.param({"device": "cuda", "interpret": True}, id="interpreted gpu"),
    pytest.param({"device": "cuda"}, id="card", marks=needs_card),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(folder):
    return seamweld.LanguageModel(folder)


def prompt(length):
    return np.random.default_rng(length).integers(256, size=length).tolist()


@pytest.mark.parametrize("options", DEVICES)
def test_a_batch_of_unequal_prompts_follows_the_reference_across_pages(folder, options):
    prompts = [prompt(61), prompt(1), prompt(7)]
    completions = seamweld.LanguageModel(folder, **options).generate(prompts, max_tokens=6, stop_tokens=[])
    for given, completion in zip(prompts, completions, strict=True):
        expected = reference_logits(given + completion.token_ids).argmax(-1)
        assert completion.token_ids == expected[len(given) - 1 : -1].tolist()


@pytest.mark.parametrize("window", [None, 20])
def test_a_long_prompt_is_read_in_pieces(tmp_path, window):
    model = seamweld.LanguageModel(save_model(tmp_path, model_type="mistral", sliding_window=window))
    assert_close([model.logits(prompt(601))], [reference_logits(prompt(601), window)[-1].astype(np.float32)])


def test_sharded_bf16_weights_stay_near(tmp_path):
    weights = {name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in make_weights(LLAMA).items()}
    (save_model(tmp_path) / "model.safetensors").unlink()
    places = {name: f"part{index % 2}.safetensors" for index, name in enumerate(weights)}
    for shard in set(places.values()):
        save_tensors(tmp_path / shard, {name: weights[name] for name in weights if places[name] == shard})
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    actual, expected = seamweld.LanguageModel(tmp_path).logits(prompt(30)), reference_logits(prompt(30))[-1]
    assert 1e-4 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.05


@pytest.mark.parametrize("filters", [{}, {"top_k": 5}, {"top_p": 0.6}, {"top_k": 30, "top_p": 0.5}], ids=str)
def test_draws_have_the_filtered_probabilities(model, filters):
    weights = np.exp(model.logits([5]).astype(float) / 0.7)
    order = np.argsort(-weights)
    weights[order[filters.get("top_k", len(order)) :]] = 0
    before = (np.cumsum(weights[order]) - weights[order]) / weights.sum()
    weights[order[before >= filters.get("top_p", 2)]] = 0
    draws = model.generate([[5]] * 4000, max_tokens=1, temperature=0.7, seed=1, **filters)
    counts = np.bincount([draw.token_ids[0] for draw in draws], minlength=len(weights))
    expected = 4000 * weights / weights.sum()
    assert not counts[weights == 0].any()
    assert (abs(counts - expected) <= 5 * np.sqrt(expected) + 2).all()


def test_a_seed_decides_a_sequence_whatever_its_batch(model):
    def draw(prompts, seed):
        return model.generate(prompts, max_tokens=20, temperature=1.5, seed=seed, stop_tokens=[])[-1].token_ids

    assert draw([[1, 2], [3]], 7) == draw([[3]], 8) != draw([[3]], 7)
    assert draw([[3]], None) != draw([[3]], None)


def test_a_stop_token_or_the_context_ends_a_sequence(model):
    (free,) = model.generate([[9]], max_tokens=9, stop_tokens=[])
    stopped, full = model.generate([[9], prompt(699)], max_tokens=9, stop_tokens=[free.token_ids[3]])
    assert (stopped.token_ids, stopped.finish_reason) == (free.token_ids[:4], "stop")
    assert (len(full.token_ids), full.finish_reason, free.finish_reason) == (2, "length", "length")


@pytest.mark.parametrize("options", DEVICES)
def test_the_others_go_on_as_alone_when_one_stops(folder, options):
    model = seamweld.LanguageModel(folder, **options)

    def draw(prompts, seed, stops):
        completions = model.generate(prompts, max_tokens=7, temperature=1.5, seed=seed, stop_tokens=stops)
        return [completion.token_ids for completion in completions]

    (first,), (second,) = draw([[9]], 3, []), draw([[4, 5]], 4, [])
    assert first[2] not in first[:2] + second
    assert draw([[9], [4, 5]], 3, [first[2]]) == [first[:3], second]
    # Each token has a draw of its own, however far ahead it was queued.
    assert first == seamweld.LanguageModel(folder).generate([[9]], max_tokens=7, temperature=1.5, seed=3)[0].token_ids


def test_text_in_any_script_goes_through_the_template(model):
    assert model.encode(" héllo 世界 🙂 ") == [257, *"USER: héllo 世界 🙂\n".encode(), 258]
    assert model.encode([{"role": "system", "content": "{{ x }}"}]) == [257, *b"SYSTEM: {{ x }}\n", 258]
    assert model.encode("", raw=True) == [256]


def test_text_is_streamed_and_an_exception_ends_it(model):
    pieces = []
    (completion,) = model.generate(["a"], max_tokens=40, stop_tokens=[], on_text=lambda _, text: pieces.append(text))
    expected = bytes(token for token in completion.token_ids if token < 256).decode(errors="replace")
    assert "".join(pieces) == completion.text == expected.rstrip("\ufffd")
    with pytest.raises(ZeroDivisionError):
        model.generate(["a"], on_text=lambda *_: 1 / 0)
    assert model.generate(["a"], max_tokens=40, stop_tokens=[])[0].token_ids == completion.token_ids


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "model_type = mamba"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "rope_type = longrope"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor = 0.5"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_act": "xielu"}, "hidden_act = xielu"),
        ({"num_attention_heads": 0}, "num_attention_heads cannot be 0"),
        ({"num_hidden_layers": 3}, "the weights lack layers.2"),
        ({"intermediate_size": 81}, r"implies \[81, 48\]"),
    ],
)
def test_a_configuration_that_cannot_be_followed_is_named(tmp_path, changes, message):
    with pytest.raises(seamweld.Error, match=message):
        seamweld.LanguageModel(save_model(tmp_path, **changes)).logits([1])


def test_bad_prompts_and_weights(model, tmp_path):
    for given, message in [(prompt(701), "701 tokens, but the model's context holds 700"), ([260], "token 260")]:
        with pytest.raises(seamweld.InvalidError, match=message):
            model.generate([given])
    weights = save_model(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(seamweld.InvalidError, match="truncated"):
        seamweld.LanguageModel(tmp_path)
    weights.unlink()
    with pytest.raises(seamweld.MissingFileError, match=r"model\.safetensors"):
        seamweld.LanguageModel(tmp_path)


def test_the_command_reports_and_traces(model, folder, tmp_path):
    words = ["generate", folder, "--prompt", "hi"]
    _, text, _ = command(*words, "--max-tokens", 12, "--json", "--trace", tmp_path / "trace.json")
    report, (expected,) = json.loads(text), model.generate(["hi"], max_tokens=12)
    assert (report["text"], report["token_ids"]) == (expected.text, expected.token_ids)
    assert report["prefill_tokens_per_second"] > 0 < report["decode_tokens_per_second"]
    assert any("layer1" in event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"])
    status, text, error = command(*words, "--top-p", 0)
    assert (status, text, "top-p must be" in error) == (1, "", True)


@pytest.mark.parametrize(
    ("prompts", "words"),
    [
        ([{"role": "user", "content": "a"}], "no prompt"),
        ([1], "no prompt"),
        ([[-1]], "no token"),
        ([[{"role": "user"}]], "'content'"),
    ],
)
def test_a_malformed_prompt_is_named(model, prompts, words):
    with pytest.raises(seamweld.InvalidError, match=words):
        model.generate(prompts)
