"""Times text generation on a GPU beside torch.compile, with random bf16 weights in the shapes of public models."""

import argparse
import itertools
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import decoder_peer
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
MODES = ["auto", "on", "off"]
# In a peer's process, what times it.
PEER: list[Callable[[], float]] = []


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
    """In a new process, for which the driver has to compile every kernel."""
    words = ["generate", str(folder), "--device", "cuda", "--prompt", "aaaaaaaa", "--max-tokens", "1", "--json"]
    cold = os.environ | {"CUDA_CACHE_DISABLE": "1"}
    done = subprocess.run([sys.executable, "-m", "seamweld", *words], env=cold, capture_output=True, check=True)
    return float(json.loads(done.stdout)["first_token_seconds"])


def prepare_peer(shape: str, case: tuple[int, int]) -> None:
    PEER.append(decoder_peer.timer(SHAPES[shape], *case, STEPS))


def peer_seconds() -> float:
    return min(PEER[0]() for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--no-peer", action="store_true", help="time only Seamweld")
    settings = parser.parse_args()
    # Tuning takes a minute a case, so each has a process of its own. Nothing is timed until all are ready.
    keys = [] if settings.no_peer else list(itertools.product(settings.shapes, CASES))
    peers = {key: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for key in keys}
    prepared = [peer.submit(prepare_peer, *key) for key, peer in peers.items()]
    with tempfile.TemporaryDirectory() as name:
        for shape in settings.shapes:
            save_model(shape, Path(name, shape))
        for future in prepared:
            future.result()
        harness.print_head("Microseconds a step", "shape", "batch", "position", *MODES, "torch.compile", "speed-up")
        for shape in settings.shapes:
            models = [seamweld.LanguageModel(Path(name, shape), device="cuda", super_kernel=mode) for mode in MODES]
            for case in CASES:
                ours = [step_seconds(model, *case) for model in models]
                theirs = peers[shape, case].submit(peer_seconds).result() if peers else math.nan
                times = (harness.figure(1e6 * seconds) for seconds in (*ours, theirs))
                harness.print_row(shape, *map(str, case), *times, f"{theirs / ours[0]:.2f}")
                harness.record(f"Decoding {shape}, batch and position {case}", theirs / ours[0])
        firsts = (f"{shape} {first_token_seconds(Path(name, shape)):.2f}" for shape in settings.shapes)
        print("\nSeconds to the first token:", ", ".join(firsts))


if __name__ == "__main__":
    main()
