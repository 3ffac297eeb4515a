"""Times text generation on a GPU, with random bf16 weights in the shapes of public models."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import seamweld
import tokenizers
import torch
import transformers

FIELDS = "num_hidden_layers hidden_size num_attention_heads num_key_value_heads intermediate_size vocab_size"
SHAPES = {"smollm2-135m": (30, 576, 9, 3, 1536, 49152), "llama-1b": (16, 2048, 32, 8, 8192, 128256)}
# How many sequences, and how long each is when the timed steps begin.
CASES = [(1, 128), (8, 128), (1, 4096)]
STEPS = 60


def save_model(shape: str, folder: Path) -> None:
    sizes = dict(zip(FIELDS.split(), SHAPES[shape], strict=True))
    config = transformers.AutoConfig.for_model("llama", **sizes, tie_word_embeddings=True, max_position_embeddings=8192)
    with torch.device("cuda"):
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizers.ByteLevelBPETokenizer({"a": 0}, []).save(str(folder / "tokenizer.json"))


def step_seconds(model: seamweld.LanguageModel, batch: int, position: int) -> float:
    prompts = [list(range(position))] * batch
    runs = (model.generate(prompts, max_tokens=1 + STEPS, stop_tokens=[]) for _ in range(3))
    return min(completions[0].decode_seconds for completions in runs) / STEPS


def first_token_seconds(folder: Path) -> float:
    words = ["generate", str(folder), "--device", "cuda", "--prompt", "aaaaaaaa", "--max-tokens", "1", "--json"]
    done = subprocess.run([sys.executable, "-m", "seamweld", *words], capture_output=True, check=True)
    return float(json.loads(done.stdout)["first_token_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    settings = parser.parse_args()
    names = [f"batch {batch} at {position}" for batch, position in CASES]
    harness.print_head("Microseconds a step", "shape", *names, "first token, s")
    for shape in settings.shapes:
        with tempfile.TemporaryDirectory() as name:
            save_model(shape, Path(name))
            first, model = first_token_seconds(Path(name)), seamweld.LanguageModel(name, device="cuda")
            steps = (harness.figure(1e6 * step_seconds(model, *case)) for case in CASES)
            harness.print_row(shape, *steps, harness.figure(first))


if __name__ == "__main__":
    main()
