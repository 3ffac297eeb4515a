"""The GPU's kernels against the reference evaluator: in the interpreter everywhere, and on a card if there is one."""

import importlib.util
import math
import subprocess
from pathlib import Path

import numpy as np
import pytest
import seamweld
from gpu_cases import CASES, LARGE_CASES, SOFTMAX, Case, random_case
from support import assert_close, needs_card

TARGETS = ["sm_80", "sm_90a"]
CARDS = [
    pytest.param({}, id="card", marks=needs_card),
    pytest.param({"target": "sm_80"}, id="card-sm_80", marks=needs_card),
]
everywhere = pytest.mark.parametrize("options", [pytest.param({"interpret": True}, id="interpreter"), *CARDS])


def each_of(cases):
    return pytest.mark.parametrize(("name", "dtype"), [(name, dtype) for name in cases for dtype in cases[name].types])


def verify(case, dtype, options, symbolic=False):
    model, feeds = case.build(dtype, symbolic)
    return seamweld.compile(model, device="cuda", **options).verify(None, feeds)


@everywhere
@each_of(CASES)
def test_case(name, dtype, options):
    verify(CASES[name], dtype, options)


@everywhere
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "bf16" in case.types and name != "halves"])
def test_case_with_symbolic_sizes(name, options):
    verify(CASES[name], "bf16", options, symbolic=True)


@pytest.mark.parametrize("options", CARDS)
@each_of(LARGE_CASES)
def test_large_case(name, dtype, options):
    verify(LARGE_CASES[name], dtype, options)


@everywhere
@pytest.mark.parametrize("seed", range(60))
def test_random_graph(seed, options):
    verify(random_case(seed), "f16" if seed % 2 else "f32", options, symbolic=seed % 3 == 0)


@everywhere
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("name", ["product", "linear", "convolutions"])
def test_precision_rounds_only_when_asked(name, precision, options):
    (exact,) = verify(CASES[name], "f32", options)
    (rounded,) = verify(CASES[name], "f32", options | {"precision": precision})
    assert abs(rounded - exact).max() > 1e-5 * abs(exact).max()


ASSEMBLED = CASES | {f"large_{name}": case for name, case in LARGE_CASES.items()}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ASSEMBLED)
def test_ptxas_accepts_the_module(name, target, tmp_path):
    package = importlib.util.find_spec("nvidia.cuda_nvcc")
    ptxas = Path(package.submodule_search_locations[0]) / "bin" / "ptxas"
    for dtype in ASSEMBLED[name].types:
        model, feeds = ASSEMBLED[name].build(dtype)
        model = seamweld.compile(model, device="cuda", target=target, interpret=True)
        source = tmp_path / "module.ptx"
        source.write_text(model.emit("ptx", {name: array.shape for name, array in feeds.items()}))
        command = [ptxas, f"-arch={target}", source, "-o", tmp_path / "module.cubin"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        # It warns when it has to make one product of the tensor cores wait for another.
        assert (result.returncode, result.stderr) == (0, "")


def test_aligned_accesses_are_sixteen_bytes_wide():
    model, feeds = CASES["add"].build("bf16", symbolic=True)
    ptx = seamweld.compile(model, device="cuda", interpret=True).emit("ptx", {"a": (5, 48), "b": feeds["b"].shape})
    assert [ptx.count(f"{access}.global.v4.b32") for access in ("ld", "st")] == [2, 1]
    assert ptx.count(".global") == 3


@pytest.mark.parametrize(("name", "kernels"), [("masked_attention", 1), ("causal_groups", 1), ("no_softmax", 3)])
def test_a_softmax_keeps_its_scores_in_registers(name, kernels):
    model, feeds = CASES[name].build("bf16")
    shapes = {name: array.shape for name, array in feeds.items()}
    assert seamweld.compile(model, device="cuda", interpret=True).prepare(shapes).kernels == kernels


@everywhere
@pytest.mark.parametrize(
    ("operator", "exact"), [("Erf", math.erf), ("Exp", math.exp), ("Sigmoid", lambda x: 1 / (1 + math.exp(-x)))]
)
def test_fast_functions_round_to_a_neighbour(operator, exact, options):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    arguments = every[abs(every) < 11]
    model, feeds = Case(f"y = {operator}(a)", {"a": arguments}).build("f16")
    (results,) = seamweld.compile(model, device="cuda", **options).run(None, feeds)
    expected = np.array([exact(x) for x in arguments.tolist()])
    assert (abs(results - expected) <= np.maximum((2**-11 + 2**-15) * abs(expected), 2**-24)).all()


@everywhere
def test_attention_with_results_in_f32_does_not_round_its_weights(options):
    widened = "q = Cast<to = 1>(a)  k = Cast<to = 1>(b)  v = Cast<to = 1>(c)"
    model, feeds = Case(f"{widened}  {SOFTMAX}", {"a": (9, 16), "b": (16, 40), "c": (40, 8)}).build("bf16")
    results, expected = (seamweld.compile(model, **own).run(None, feeds) for own in ({"device": "cuda", **options}, {}))
    assert_close(results, expected)


@everywhere
def test_keys_that_no_row_of_a_tile_sees_are_not_read(options):
    model, feeds = CASES["padded_keys"].build("f32")
    (expected,) = seamweld.compile(model).run(None, feeds)
    feeds["v"][1, 128:] = feeds["v"][2, :128] = np.nan
    assert_close(seamweld.compile(model, device="cuda", **options).run(None, feeds), [expected])
