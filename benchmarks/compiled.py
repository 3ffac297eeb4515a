"""Times the fusion cases, the models and a GPT-2 training step through `torch.compile`, beside Inductor.

Compile times are only meaningful with Inductor's caches off: TORCHINDUCTOR_FORCE_DISABLE_CACHES=1.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any
from unittest import mock

import fusion_cases
import harness
import model_cases
import torch
from seamweld.torch import _backend
from torch._inductor import compile_fx

TRAINING = "gpt2-training"
# What each back end does with a graph that AOTAutograd has finished.
OWN_PART = {harness.OURS: (_backend, "_compile"), "inductor": (compile_fx, "_compile_fx_inner")}
Contenders = Mapping[str, Callable[..., Any]]


class Race:
    """One table of times a call, and each back end's seconds of compiling: its own, and PyTorch's tracing."""

    def __init__(self, title: str, settings: Any) -> None:
        self.table = harness.Comparison(f"{title} (µs a call)", settings.peers, 1e-6)
        self.rounds, self.is_on_card = settings.rounds, settings.device != "cpu"
        self.compiling = {name: [0.0, 0.0] for name in (harness.OURS, *settings.peers) if name in OWN_PART}

    def contenders(self, function: Callable[..., Any]) -> Contenders:
        torch.compiler.reset()
        return {
            name: function if name == "eager" else torch.compile(function, backend=name, dynamic=False)
            for name in (harness.OURS, *self.table.peers)
        }

    def add(self, label: str, calls: Contenders, expected: Sequence[Any]) -> None:
        for name, call in calls.items():
            with self.first_call(name):
                results = fusion_cases.as_tuple(call())
            harness.check(f"{name} on {label}", [own.cpu() for own in results], [own.cpu() for own in expected])
        if not self.is_on_card:
            return self.table.add(label, harness.race(calls, self.rounds))
        count = 1 if label == TRAINING else 20
        bursts = {name: partial(burst, call, count) for name, call in calls.items()}
        return self.table.add(label, {name: own / count for name, own in harness.race(bursts, self.rounds).items()})

    @contextlib.contextmanager
    def first_call(self, name: str) -> Iterator[None]:
        if name not in OWN_PART:
            yield
            return
        seconds, original = self.compiling[name], getattr(*OWN_PART[name])

        def timed(*arguments: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            result = original(*arguments, **keywords)
            seconds[0] += time.perf_counter() - start
            return result

        start, before = time.perf_counter(), seconds[0]
        with mock.patch.object(*OWN_PART[name], timed):
            yield
        seconds[1] += time.perf_counter() - start - (seconds[0] - before)

    def finish(self) -> None:
        self.table.finish()
        for name, (own, rest) in self.compiling.items():
            print(f"{name} compiled for {own:.2f} s; Dynamo, AOTAutograd and the first calls took {rest:.2f} s more.")


def burst(call: Callable[[], Any], count: int) -> Any:
    for _ in range(count):
        call()
    return torch.cuda.synchronize()


def first_output(module: Any, *tensors: Any) -> Any:
    return module(**dict(zip([module.main_input_name, "attention_mask"], tensors, strict=False)))[0]


def infer(race: Race, name: str, settings: Any) -> None:
    model = model_cases.CASES.get(name)
    function = partial(first_output, model.module().to(settings.device)) if model else fusion_cases.CASES[name].function
    for size in model.sizes if model else fusion_cases.SIZES:
        if size in (settings.size or [size]):
            feeds = model.feeds(size) if model else fusion_cases.CASES[name].arguments(size)
            tensors = [torch.as_tensor(array).to(settings.device) for array in feeds.values()]
            calls = {name: partial(contender, *tensors) for name, contender in race.contenders(function).items()}
            race.add(f"{name} {size}", calls, fusion_cases.as_tuple(function(*tensors)))


def train(race: Race, settings: Any) -> None:
    """The forward and backward passes of GPT-2 with random weights and no dropout, on 4 sequences of 128 tokens."""
    import transformers

    config = transformers.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
    model = transformers.GPT2LMHeadModel(config).to(settings.device)
    tokens = torch.randint(config.vocab_size, (4, 129), device=settings.device)
    given, wanted = tokens[:, :-1].contiguous(), tokens[:, 1:].flatten()

    def loss() -> Any:
        return torch.nn.functional.cross_entropy(model(given).logits.flatten(0, 1), wanted)

    def step(forward: Callable[[], Any]) -> Any:
        model.zero_grad()
        with torch.enable_grad():
            forward().backward()
        return model.transformer.wpe.weight.grad, model.transformer.h[0].attn.c_attn.weight.grad

    race.add(TRAINING, {name: partial(step, own) for name, own in race.contenders(loss).items()}, step(loss))


def main() -> None:
    parser = harness.options(__doc__, [*fusion_cases.CASES, *model_cases.CASES, TRAINING], ["eager", "inductor"])
    parser.add_argument("--size", nargs="+", help="such as small, 1x128 or 4 (default: each case's own)")
    parser.add_argument("--device", default="cpu")
    settings = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    for threads in settings.threads if settings.device == "cpu" else settings.threads[-1:]:
        torch.set_num_threads(threads)
        race = Race(f"torch.compile on {settings.device}, threads: {threads}", settings)
        for name in settings.case:
            train(race, settings) if name == TRAINING else infer(race, name, settings)
        race.finish()


if __name__ == "__main__":
    main()
