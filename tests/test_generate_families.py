"""Text generation beside transformers."""

import numpy as np
import pytest
import seamweld

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
pytestmark = pytest.mark.full

SMALL = {
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "vocab_size": 300,
    "initializer_range": 0.2,
}
LLAMA = SMALL | {"intermediate_size": 96, "num_key_value_heads": 2, "max_position_embeddings": 512}
STRETCH = {"factor": 4.0, "original_max_position_embeddings": 128, "rope_theta": 5e3}
FAMILIES = {
    "llama": LLAMA | {"attention_bias": True, "mlp_bias": True, "head_dim": 24},
    "llama tied": LLAMA | {"tie_word_embeddings": True, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    "llama 3": LLAMA
    | {"rope_parameters": STRETCH | {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4}},
    "mistral": LLAMA | {"sliding_window": 16},
    "qwen2": LLAMA | {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": LLAMA | {"head_dim": 32, "rope_parameters": STRETCH | {"rope_type": "yarn"}},
    "gpt2": SMALL,
}


def greedy(model, tokens, count):
    """Without the model's own settings, which may hold a penalty or a stop token."""
    tokens, past, new = torch.tensor([tokens]), None, []
    with torch.no_grad():
        for _ in range(count):
            result = model(tokens, past_key_values=past, use_cache=True)
            tokens, past = result.logits[:, -1:].argmax(-1), result.past_key_values
            new.append(tokens.item())
    return new


def last_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0, -1].float().numpy()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_small_model_of_each_family(family, tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family.split()[0], **FAMILIES[family])
    theirs = transformers.AutoModelForCausalLM.from_config(config).eval()
    for vector in (weight for weight in theirs.parameters() if weight.dim() == 1):
        vector.data += torch.randn_like(vector) / 5
    theirs.save_pretrained(tmp_path, max_shard_size="100KB")
    ours, tokens = seamweld.LanguageModel(tmp_path), torch.randint(300, (150,)).tolist()
    np.testing.assert_allclose(ours.logits(tokens), last_logits(theirs, tokens), atol=2e-4)
    assert ours.generate([tokens[:50]], max_tokens=30, stop_tokens=[])[0].token_ids == greedy(theirs, tokens[:50], 30)


SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
TEXT = "Explain, in Greek (ελληνικά), why 2 + 2 = 4.\n"


def in_f32(name):
    """The tokenizer and the model of transformers, the prompt's tokens, and 64 more."""
    tokenizer, text = transformers.AutoTokenizer.from_pretrained(name), TEXT
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    exact = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokens = tokenizer(text).input_ids
    return tokenizer, exact, tokens, greedy(exact, tokens, 64)


@pytest.mark.parametrize("name", [SMOL, GPT2])
def test_a_real_model_gives_the_same_tokens_in_f32(name):
    (tokenizer, _, tokens, new), ours = in_f32(name), seamweld.LanguageModel(name, dtype="f32")
    (completion,) = ours.generate([TEXT], max_tokens=64, stop_tokens=[])
    assert (ours.encode(TEXT), completion.token_ids) == (tokens, new)
    assert completion.text == tokenizer.decode(new, skip_special_tokens=True).rstrip("\ufffd")


@pytest.mark.parametrize("name", [SMOL, GPT2])
def test_bf16_logits_are_as_close_to_f32_as_those_of_transformers(name):
    (_, exact, tokens, new), ours = in_f32(name), seamweld.LanguageModel(name, dtype="bf16")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    # Most of GPT-2's error at a position is one offset of all its logits, so a few positions would be a toss-up.
    prefixes = [tokens + new[:length] for length in range(64)]
    expected = [last_logits(exact, own) for own in prefixes]
    our_error = np.linalg.norm(np.subtract([ours.logits(own) for own in prefixes], expected))
    assert our_error <= np.linalg.norm(np.subtract([last_logits(theirs, own) for own in prefixes], expected))
