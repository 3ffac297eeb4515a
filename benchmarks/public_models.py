"""Times two models from the Hugging Face Hub beside ONNX Runtime: an int8 encoder and a speech synthesiser."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import harness
import numpy as np
from engines import ENGINES, Feeds
from huggingface_hub import hf_hub_download
from model_cases import CASES as EXPORTED
from model_cases import TEXT_SIZES


class Case(NamedTuple):
    repository: str
    file: str
    sizes: tuple[str, ...]
    feeds: Callable[[str], Feeds]
    least_cosine: float

    def path(self) -> Path:
        return Path(hf_hub_download(self.repository, self.file))


def sentences(size: str) -> Feeds:
    feeds = dict(EXPORTED["minilm"].feeds(size))
    return feeds | {"token_type_ids": np.zeros_like(feeds["input_ids"])}


def phonemes(size: str) -> Feeds:
    """Both scales of noise are zero, so that engines can be compared."""
    sounds = np.random.default_rng(0).integers(1, 100, (1, int(size)))
    return {"input": sounds, "input_lengths": np.array([int(size)]), "scales": np.array([0, 1, 0], np.float32)}


def cosine(actual: Any, expected: Any) -> float:
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return float((actual * expected).sum() / np.sqrt(np.square(actual).sum() * np.square(expected).sum()))


CASES = {
    # A rounding that goes the other way changes an activation by a whole step.
    "minilm-int8": Case("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", tuple(TEXT_SIZES), sentences, 0.99),
    "piper": Case(
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        ("23", "57", "120"),
        phonemes,
        1 - 1e-8,
    ),
}


def main() -> None:
    settings = harness.options(__doc__, CASES, ["onnxruntime"]).parse_args()
    for threads in settings.threads:
        table = harness.Comparison(f"Public models, threads: {threads} (ms a call)", settings.peers, 1e-3)
        for name in settings.case:
            case = CASES[name]
            sessions = {engine: ENGINES[engine]()(case.path(), threads) for engine in (harness.OURS, "onnxruntime")}
            for size in case.sizes:
                calls = {engine: session(case.feeds(size)) for engine, session in sessions.items()}
                if not (found := cosine(*(call()[0] for call in calls.values()))) >= case.least_cosine:
                    raise SystemExit(f"{name} {size} is wrong: its cosine with ONNX Runtime's result is {found}")
                table.add(f"{name} {size}", harness.race(calls, settings.rounds))
        table.finish()


if __name__ == "__main__":
    main()
