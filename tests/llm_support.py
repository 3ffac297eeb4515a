"""Tiny language models with random weights, and their forward pass in plain NumPy."""

import json
import struct

import ml_dtypes
import numpy as np

LLAMA = {
    "model_type": "llama",
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 700,
    "vocab_size": 260,
    "eos_token_id": 259,
}
TEMPLATE = "{% for m in messages %}<|user|>{{ m.role.upper() }}: {{ m['content'].strip() }}\n{% endfor %}<|bot|>"
SPECIALS = ["<|start|>", "<|user|>", "<|bot|>", "<|end|>"]


def make_weights(config):
    random = np.random.default_rng(0)
    width, hidden, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {"embed_tokens": (vocabulary, width), "norm": (width,)}
    for layer in range(config["num_hidden_layers"]):
        own = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
        own |= {f"self_attn.{x}_proj": (n, width) for x, n in zip("qkvo", (width, shared, shared, width), strict=True)}
        own |= {"mlp.gate_proj": (hidden, width), "mlp.up_proj": (hidden, width), "mlp.down_proj": (width, hidden)}
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in own.items()}
    shapes = {f"model.{name}.weight": shape for name, shape in shapes.items()} | {"lm_head.weight": (vocabulary, width)}
    return {
        name: (random.standard_normal(shape) / 5 + (len(shape) == 1)).astype(np.float32)
        for name, shape in shapes.items()
    }


def save_tensors(path, tensors):
    header, offset = {}, 0
    for name, tensor in tensors.items():
        dtype = "BF16" if tensor.dtype == ml_dtypes.bfloat16 else "F32"
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [offset, offset + tensor.nbytes]}
        offset += tensor.nbytes
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + b"".join(tensor.tobytes() for tensor in tensors.values()))


def byte_tokenizer():
    """One token for each byte, in the printable alphabet that byte-level tokenizers use."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in plain]
    vocabulary = {chr(byte if byte in plain else 256 + moved.index(byte)): byte for byte in range(256)}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": 256 + index, "content": text, **flags} for index, text in enumerate(SPECIALS)],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def save_model(folder, **changes):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(LLAMA | changes))
    (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer()))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, "bos_token": SPECIALS[0]}))
    save_tensors(folder / "model.safetensors", make_weights(LLAMA))
    return folder


def reference_logits(tokens, window=None):
    """The logits after each of `tokens`, in f64 and with no cache."""
    weights = {
        name.removeprefix("model.").removesuffix(".weight"): tensor.astype(float)
        for name, tensor in make_weights(LLAMA).items()
    }
    count, size = len(tokens), LLAMA["hidden_size"] // LLAMA["num_attention_heads"]
    turns = np.exp(1j * np.outer(np.arange(count), 1e4 ** -(np.arange(0, size, 2) / size)))[:, None]
    age = np.subtract.outer(np.arange(count), np.arange(count))

    def norm(x, name):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6) * weights[name]

    def turned(x):
        pairs = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turns
        return np.concatenate([pairs.real, pairs.imag], -1)

    x = weights["embed_tokens"][tokens]
    for layer in (f"layers.{number}" for number in range(LLAMA["num_hidden_layers"])):
        normal = norm(x, f"{layer}.input_layernorm")
        q, k, v = ((normal @ weights[f"{layer}.self_attn.{part}_proj"].T).reshape(count, -1, size) for part in "qkv")
        scores = np.einsum("qhd,khd->hqk", turned(q), turned(k).repeat(3, 1)) / size**0.5
        scores = np.exp(scores) * ((age >= 0) & (age < (window or count)))
        mixed = np.einsum("hqk,khd->qhd", scores / scores.sum(-1, keepdims=True), v.repeat(3, 1))
        x = x + mixed.reshape(count, -1) @ weights[f"{layer}.self_attn.o_proj"].T
        gate, up = (
            norm(x, f"{layer}.post_attention_layernorm") @ weights[f"{layer}.mlp.{part}_proj"].T
            for part in ("gate", "up")
        )
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weights[f"{layer}.mlp.down_proj"].T
    return norm(x, "norm") @ weights["lm_head"].T
