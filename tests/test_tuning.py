"""Tuning, from each interface. The cache's own tests are in Rust, and random graphs try every candidate."""

import json
import subprocess

import numpy as np
import pytest
import seamweld
from mlir_support import AXPY, KERNELS, RMS_NORM, devices, launch
from support import COMMAND, EXAMPLE, LOOP, assert_close, assert_same, command, compile_text, normal, tokens

GPU = {"device": "cuda", "interpret": True}
SMALL = "(float[m, 16] x, float[16, 64] w) => (float[m, 64] y) { p = MatMul(x, w)  y = Softmax(p) }"


def entries(cache):
    found = np.frombuffer(cache.read_bytes(), np.uint8).reshape(-1, 16)
    return {bytes(entry) for entry in found[found.any(axis=1)]}


def test_nothing_is_timed_or_written_unless_it_is_asked_for(tuning_cache):
    seamweld.compile(EXAMPLE).run(None, tokens(1, 8))
    assert command("run", EXAMPLE, "--repeat=1")[0] == command("doctor")[0] == 0
    assert not tuning_cache.parent.exists()


@devices
def test_winners_are_remembered_and_give_the_same_results(device, tuning_cache):
    feed = {"x": normal(40, 16), "w": normal(16, 64)}
    model = compile_text(SMALL, tune=True, **device)
    results = model.run(None, feed)
    assert_close(results, compile_text(SMALL, **device).run(None, feed))
    assert (model.plans_built, len(entries(tuning_cache))) == (1, 2)
    written = tuning_cache.stat().st_mtime_ns
    assert_same(compile_text(SMALL, tune=True, **device).run(None, feed), results)
    assert tuning_cache.stat().st_mtime_ns == written


def test_other_sizes_and_devices_have_their_own_winners(tuning_cache):
    for rows, options, count in [(40, {}, 2), (41, {}, 2), (900, {}, 4), (40, GPU, 6)]:
        compile_text(SMALL, tune=True, **options).prepare({"x": (rows, 16), "w": (16, 64)})
        assert len(entries(tuning_cache)) == count


def test_processes_share_a_cache_that_starts_damaged(tuning_cache):
    tuning_cache.parent.mkdir()
    tuning_cache.write_bytes(b"damaged" * 3)
    words = [*COMMAND, "run", EXAMPLE, "--tune", "--verify", "--repeat=1", "--json"]
    running = [subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(3)]
    assert all(json.loads(process.communicate()[0])["verified"] for process in running)
    written = tuning_cache.stat().st_mtime_ns
    assert len(entries(tuning_cache)) >= 9
    subprocess.run(words, check=True, capture_output=True)
    assert tuning_cache.stat().st_mtime_ns == written


def test_stages_and_indices_that_made_up_inputs_fail(tuning_cache):
    feed = {"trips": np.array(3), "x": normal(100)}
    assert_close(compile_text(LOOP, tune=True).run(None, feed), compile_text(LOOP).run(None, feed))
    assert entries(tuning_cache)
    shifted = """(float[4, 8] table, int64[n] ids) => (float[n, 8] rows) <int64 first = {100}>
        { own = Sub(ids, first)  rows = Gather(table, own) }"""
    (rows,) = compile_text(shifted, tune=True).run(None, {"table": normal(4, 8), "ids": np.array([103, 100])})
    np.testing.assert_array_equal(rows, normal(4, 8)[[3, 0]])


@pytest.mark.filterwarnings("ignore:a kernel has only one schedule")
@devices
def test_a_tuned_kernel_writes_its_buffers_once(device, tuning_cache):
    kernel, x, y = seamweld.Kernel(AXPY, tune=True, **device), normal(2000), np.ones(2000, np.float32)
    for count in (1, 2, 3):
        launch(kernel, device, (8,), x, y, 2.0, 2000)
        np.testing.assert_allclose(y, 1 + 2 * count * x, atol=1e-5)
    assert tuning_cache.exists() == bool(device)
    with pytest.raises(seamweld.OutOfRangeError):
        launch(kernel, device, (36,), x, y, 2.0, 9000)


def test_the_option_of_bishengir_compile_is_the_same_switch(tuning_cache):
    assert "no effect" not in command("run", RMS_NORM, "--repeat=1", "-enable-tuning-mode")[2]
    assert len(entries(tuning_cache)) == 1
    assert "enable-tuning-mode is off" in command("run", RMS_NORM, "--tune", "-enable-tuning-mode=false")[2]
    assert "nothing to tune" in command("run", KERNELS, "--split=3", "--repeat=1", "--tune")[2]


@pytest.mark.full
def test_torch_compile_takes_the_option(tuning_cache):
    torch = pytest.importorskip("torch")
    x, function = torch.randn(64, 300), lambda x: (x @ x.T).softmax(0)
    torch.testing.assert_close(
        torch.compile(function, backend=pytest.importorskip("seamweld.torch").backend, options={"tune": True})(x),
        function(x),
    )
    assert entries(tuning_cache)
