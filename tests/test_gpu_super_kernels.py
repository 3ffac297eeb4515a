"""Super kernels for a GPU: their plans and their code everywhere, and their runs on a card."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import seamweld
from gpu_cases import CASES, LARGE_CASES, Case, assemble, random_case
from llm_support import reference_logits, save_model
from support import EXAMPLE, assert_same, needs_card, parse, tokens

MODES = ["on", "barriers", "launches", "reversed"]
EVERY_CASE = CASES | {f"large_{name}": case for name, case in LARGE_CASES.items()}
RUN_EXAMPLE = f"""
import numpy, seamweld
model = seamweld.compile({str(EXAMPLE)!r}, device="cuda", super_kernel="on")
model.run(None, {{"tokens": numpy.zeros((16, 100), int)}})
"""


def on_gpu(model, mode, **options):
    return seamweld.compile(model, device="cuda", super_kernel=mode, **options)


def shapes_of(feeds):
    return {name: array.shape for name, array in feeds.items()}


def layers(count):
    steps = [f"p{n} = MatMul(v{n}, w{n})  v{n + 1} = Softmax(p{n})" for n in range(count)]
    weights = {f"w{n}": (64, 64) for n in range(count)}
    return Case("  ".join([*steps, f"y = Neg(v{count})"]), {"v0": (9, 64), **weights}).build("bf16")


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(
    "name", ["rows_of_table", "long_scatter", "fixed_point_scatter", "deep_product", "skipped_keys", "large_layer"]
)
def test_ptxas_accepts_the_module(name, target, tmp_path):
    model, feeds = EVERY_CASE[name].build("bf16")
    ptx = on_gpu(model, "on", target=target, interpret=True).emit("ptx", shapes_of(feeds))
    assert ".entry super" in ptx
    assemble(ptx, target, tmp_path)


def test_code_does_not_grow_with_depth():
    def lines(count):
        model, feeds = layers(count)
        woven = on_gpu(model, "on", interpret=True)
        assert woven.prepare(shapes_of(feeds)).launches == 1
        return woven.emit("ptx", shapes_of(feeds)).count("\n")

    assert lines(3) == lines(30)


def test_a_strict_scope_names_the_kernel_that_does_not_fit():
    text = """(float16[4096, 512] x, float16[512, 4096] w) => (float16[512] y)
        { ["all/product"] p = MatMul(x, w)  s = Constant<value_ints = [512, -1]>()  ["all/view"] r = Reshape(p, s)
          a = Constant<value_ints = [1]>()  ["all/sum"] y = ReduceMax<keepdims = 0>(r, a) }"""
    file, shapes = parse(text).SerializeToString(), {"x": (4096, 512), "w": (512, 4096)}
    assert on_gpu(file, "on", interpret=True).prepare(shapes).launches == 2
    with pytest.raises(seamweld.InvalidError, match=r"'all' has to be split: .*'all/sum' needs more threads"):
        on_gpu(file, "auto", interpret=True, scopes=[seamweld.Scope("all", strict=True)]).prepare(shapes)


def test_a_layer_of_a_decoder_takes_five_launches(tmp_path):
    folder = save_model(tmp_path, num_attention_heads=3, num_key_value_heads=1)
    model = seamweld.LanguageModel(folder, device="cuda", interpret=True)
    launches = {event["args"]["launch"]: event["name"] for event in json.loads(model.trace([5]))["traceEvents"]}
    assert sum("layer1" in name for name in launches.values()) == 5


@needs_card
@pytest.mark.parametrize("name", EVERY_CASE)
def test_a_case_keeps_its_bits(name):
    types = EVERY_CASE[name].types
    model, feeds = EVERY_CASE[name].build("bf16" if "bf16" in types else types[0])
    assert_same(on_gpu(model, "on").run(None, feeds), on_gpu(model, "off").run(None, feeds))


@needs_card
@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_keeps_its_bits(seed):
    model, feeds = random_case(seed).build("f16" if seed % 2 else "f32")
    target = {"target": "sm_80"} if seed % 5 == 0 else {}
    assert_same(*(on_gpu(model, mode, **target).run(None, feeds) for mode in (MODES[seed // 2 % 4], "off")))


@needs_card
@pytest.mark.parametrize("mode", MODES)
def test_a_bad_index_is_reported_and_the_card_goes_on(mode):
    model, feeds, bad = on_gpu(EXAMPLE, mode), tokens(4, 100), tokens(4, 100)
    bad["tokens"][-1, -1] = 1 << 40
    with pytest.raises(seamweld.OutOfRangeError, match=str(1 << 40)):
        model.run(None, bad)
    assert_same(model.run(None, feeds), on_gpu(EXAMPLE, "off").run(None, feeds))


@needs_card
@pytest.mark.parametrize("mode", ["on", "off"])
def test_a_trace_has_every_launch_in_order(mode):
    model = on_gpu(EXAMPLE, mode)
    events = json.loads(model.trace(None, tokens(16, 100)))["traceEvents"]
    kernels = model.prepare({"tokens": (16, 100)}).kernels
    assert {event["args"]["launch"] for event in events} == set(range(kernels))
    ends = [[event["ts"] + event["dur"] for event in events if event["args"]["launch"] == n] for n in (0, kernels - 1)]
    assert min(ends[0]) < min(ends[1])


@needs_card
def test_a_time_out_names_the_task():
    environment = os.environ | {"SEAMWELD_WAIT_SECONDS": "0"}
    done = subprocess.run([sys.executable, "-c", RUN_EXAMPLE], env=environment, capture_output=True, text=True)
    assert "DeviceError: a super kernel timed out: the task of tiles" in done.stderr


@needs_card
def test_100_000_steps_neither_hang_nor_drift_beside_another_process():
    torch = pytest.importorskip("torch")
    model, feeds = layers(6)
    busy = "import torch\nx = torch.ones(2048, 2048).cuda()\nprint(flush=True)\nwhile True: (x @ x).sum().item()"
    with subprocess.Popen([sys.executable, "-c", busy], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            start = torch.from_numpy(feeds["v0"].astype(np.float32)).bfloat16().cuda()
            woven, (expected,) = on_gpu(model, "on"), on_gpu(model, "off").run(None, {"v0": start})
            for _ in range(100):
                results = [woven.run(None, {"v0": start})[0] for _ in range(1000)]
                assert (torch.stack(results) == expected).all()
            assert other.poll() is None
        finally:
            other.kill()


@pytest.mark.parametrize(
    "options", [{"interpret": True}, pytest.param({}, marks=needs_card)], ids=["interpreter", "card"]
)
@pytest.mark.parametrize("window", [None, 20])
def test_steps_follow_the_reference_in_a_long_context(options, window, tmp_path):
    folder, prompt = save_model(tmp_path, model_type="mistral", sliding_window=window), [*range(256), *range(254)]
    model = seamweld.LanguageModel(folder, device="cuda", **options)
    (completion,) = model.generate([prompt], max_tokens=8, stop_tokens=[])
    expected = reference_logits(prompt + completion.token_ids, window).argmax(-1)
    assert completion.token_ids == expected[len(prompt) - 1 : -1].tolist()
