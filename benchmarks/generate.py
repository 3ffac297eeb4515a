"""Times text generation on the CPU, with and without a super kernel, beside llama.cpp's `llama-bench`."""

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict

import harness
import numpy as np
import seamweld

PROMPT_TOKENS, NEW_TOKENS = 128, 64


def our_rates(model: seamweld.LanguageModel) -> tuple[float, float]:
    """As in llama-bench: a prompt alone, and then new tokens after a prompt of one."""
    (read,) = model.generate([random.choices(range(1000), k=PROMPT_TOKENS)], max_tokens=1)
    start = time.perf_counter()
    model.generate([[1]], max_tokens=NEW_TOKENS, stop_tokens=[])
    return PROMPT_TOKENS / read.prefill_seconds, NEW_TOKENS / (time.perf_counter() - start)


def peer_rates(program: str, gguf: str, threads: int, flash: str) -> tuple[float, float]:
    words = f"-t {threads} -p {PROMPT_TOKENS} -n {NEW_TOKENS} -r 1 -fa {flash} -o json".split()
    prefill, decode = json.loads(subprocess.run([program, "-m", gguf, *words], capture_output=True, check=True).stdout)
    return prefill["avg_ts"], decode["avg_ts"]


def first_token_seconds(model: str, threads: int) -> float:
    words = ["generate", model, "--prompt", "Why is the sky blue?", "--max-tokens", "1", "--json", "--threads"]
    done = subprocess.run([sys.executable, "-m", "seamweld", *words, str(threads)], capture_output=True, check=True)
    return float(json.loads(done.stdout)["first_token_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--peer", nargs=2, metavar=("LLAMA_BENCH", "GGUF"), help="the same model as a bf16 GGUF file")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    settings = parser.parse_args()
    models = {
        f"seamweld, super kernel {mode}": seamweld.LanguageModel(
            settings.model, threads=settings.threads, super_kernel=mode
        )
        for mode in ("on", "off")
    }
    rates = defaultdict(list)
    for _ in range(1 + settings.rounds):
        for name, model in models.items():
            rates[name].append(our_rates(model))
        time.sleep(harness.PARKING_SECONDS)
        for flash in ("on", "off") if settings.peer else ():
            program, gguf = settings.peer
            rates[f"llama.cpp, flash attention {flash}"].append(peer_rates(program, gguf, settings.threads, flash))
    harness.print_head(f"Tokens a second, threads: {settings.threads}", "engine", "prefill", "decode")
    medians = {name: np.median(samples, axis=0) for name, (_, *samples) in rates.items()}
    for name, both in medians.items():
        harness.print_row(name, *map(harness.figure, both))
    if peers := [both for name, both in medians.items() if name not in models]:
        for name in models:
            for phase, ratio in zip(["prefill", "decode"], medians[name] / np.max(peers, axis=0), strict=True):
                harness.record(f"Text generation: {name}, {phase}", ratio)
    else:
        harness.record_absent("llama.cpp, for generate.py")
    firsts = [first_token_seconds(settings.model, settings.threads) for _ in range(settings.rounds)]
    print(f"\nFrom the files to the first token: {statistics.median(firsts):.2f} s")


if __name__ == "__main__":
    main()
