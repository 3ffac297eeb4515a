"""Threads, forks, cancellation, Ctrl-C and the end of the process."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import seamweld
from mlir_support import AXPY
from support import EXAMPLE, LOOP, ROOT, assert_same, compile_text, normal, save_text, tokens

WAVES = """
    (float[m, 1] x, float[n] y) => (float[m, 1] z) <int64[1] axes = {1}>
    { product = Mul(x, y)  wave = Sin(product)  z = ReduceMax(wave, axes) }
"""
# It needs little memory, and would take some minutes.
ENDLESS = {"x": np.ones((4_000_000, 1), np.float32), "y": np.ones(400_000, np.float32)}
WAVES_KERNEL = b"""
tt.func public @waves(%x: !tt.ptr<f32>, %trips: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %first = tt.load %x : !tt.ptr<f32>
  %last = scf.for %i = %zero to %trips step %one iter_args(%own = %first) -> (f32) : i32 {
    %next = math.sin %own : f32
    scf.yield %next : f32
  }
  tt.store %x, %last : !tt.ptr<f32>
  tt.return
}
"""
LONG_CALLS = {
    "a call": lambda: compile_text(WAVES).run(None, ENDLESS),
    "a loop": lambda: compile_text(LOOP).run(None, {"trips": np.array(1 << 40), "x": normal(8)}),
    "tuning": lambda: compile_text(WAVES, tune=True).run(None, ENDLESS),
    "explaining": lambda: compile_text(WAVES).explain(None, ENDLESS),
    "a kernel": lambda: seamweld.Kernel(WAVES_KERNEL).launch((1 << 30,), normal(1), 1000),
}


@pytest.fixture(scope="module")
def endless_call():
    model = compile_text(WAVES)
    model.prepare({name: array.shape for name, array in ENDLESS.items()})
    return lambda **options: model.run(None, ENDLESS, **options)


def python(script, *words):
    """Runs a script that starts with this file's names."""
    folders = [str(ROOT / "tests"), str(ROOT / "benchmarks")]
    prelude = f"import sys; sys.path += {folders}\nfrom test_concurrency import *\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(script), *words], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_many_threads_share_a_model():
    feeds = [tokens(batch, length) for batch in (1, 9) for length in (1, 5, 40, 150)]
    expected = [seamweld.compile(EXAMPLE).run(None, feed) for feed in feeds]
    model = seamweld.compile(EXAMPLE)
    with ThreadPoolExecutor(8) as threads:
        for index, results in enumerate(threads.map(lambda feed: model.run(None, feed), feeds * 30)):
            assert_same(results, expected[index % len(feeds)])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_workers():
    model = seamweld.compile(EXAMPLE)
    expected = model.run(None, tokens(16, 128))

    def in_child():
        assert_same(model.run(None, tokens(16, 128)), expected)
        assert (len(os.listdir("/proc/self/task")) > 1) == (model.threads > 1)

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_same(model.run(None, tokens(16, 128)), expected)


def test_another_thread_runs_during_a_call_and_cancels_it(endless_call):
    cancellation = seamweld.Cancellation()
    threading.Timer(0.1, cancellation.cancel).start()
    with pytest.raises(seamweld.CancelledError):
        endless_call(cancellation=cancellation)
    assert cancellation.cancelled
    with pytest.raises(seamweld.CancelledError):
        seamweld.compile(EXAMPLE).run(None, tokens(1, 1), cancellation=cancellation)


def test_many_threads_share_a_model_with_stages_and_a_kernel():
    feeds = [{"trips": np.array(trips), "x": normal(length)} for trips in (0, 3, 40) for length in (1, 70, 5000)]
    expected = [compile_text(LOOP).run(None, feed) for feed in feeds]
    model, kernel = compile_text(LOOP), seamweld.Kernel(AXPY)

    def both(feed):
        y = np.zeros_like(feed["x"])
        kernel.launch((20,), feed["x"], y, 2.0, len(y))
        assert_same([y], [2 * feed["x"]])
        return model.run(None, feed)

    with ThreadPoolExecutor(8) as threads:
        for index, results in enumerate(threads.map(both, feeds * 30)):
            assert_same(results, expected[index % len(feeds)])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_call_compiles_and_runs():
    model, cancellation, small = compile_text(WAVES), seamweld.Cancellation(), {"x": normal(900, 1), "y": normal(900)}
    model.prepare({name: array.shape for name, array in ENDLESS.items()})
    expected = compile_text(WAVES).run(None, small)
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(model.run, None, ENDLESS, cancellation=cancellation)
        codes = []
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(
                target=lambda: assert_same(model.run(None, small), expected), daemon=True
            )
            child.start()
            child.join(60)
            codes.append(child.exitcode)
        cancellation.cancel()
    assert isinstance(call.exception(), seamweld.CancelledError)
    assert codes == [0] * 5


@pytest.mark.parametrize("work", LONG_CALLS)
def test_ctrl_c_interrupts(work):
    """The signal comes from a Python thread, which runs only because the call has released the interpreter's lock."""
    script = """
        import signal
        # A suite that was started in the background inherits SIGINT as ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        try:
            LONG_CALLS[sys.argv[1]]()
        except KeyboardInterrupt:
            print(seamweld.compile(EXAMPLE).run(None, tokens(16, 128))[1].shape)
    """
    assert python(script, work) == "(16, 32)\n"


def test_the_process_ends_cleanly_while_its_threads_compute_and_compile():
    script = """
        import atexit, itertools, time
        model = seamweld.compile(EXAMPLE)
        results = model.run(None, tokens(16, 128))
        cycle = [model, results]
        cycle.append(cycle)

        class Late:
            def __del__(self, model=model, feed=tokens(3, 77), write=os.write):
                write(1, b"%d late\\n" % len(model.run(None, feed)))

        late = Late()
        atexit.register(lambda: print(len(model.run(None, tokens(9, 99))), "at exit", flush=True))
        brief = lambda: all(model.run(None, tokens(2, 1 + count % 200)) for count in itertools.count())
        fresh = lambda: all(seamweld.compile(EXAMPLE).run(None, tokens(1, 5)) for _ in itertools.count())
        for work in (LONG_CALLS["a call"], LONG_CALLS["a kernel"], brief, fresh):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(float(sys.argv[1]))
    """
    for seconds in ("0", "0.05", "0.3"):
        assert python(script, seconds).startswith("2 at exit\n")


def test_results_and_their_exports_outlive_the_model_and_its_file(tmp_path):
    path = tmp_path / "constant.onnx"
    text = """(float[n] x) => (float[n] same, float[3] kept) <float[3] c = {1, 2, 3}>
        { same = Identity(x)  kept = Identity(c) }"""
    save_text(text, path)
    model, x = seamweld.compile(path), normal(1 << 20)
    views = [np.from_dlpack(result)[1:] for result in model.run(None, {"x": x})]
    del model
    path.write_bytes(b"")
    x[:] = 0
    # Whatever went back to the pool too early is overwritten now.
    compile_text("(float[n] x) => (float[n] y) { y = Exp(x) }").run(None, {"x": x})
    assert_same(views, [normal(1 << 20)[1:], np.array([2, 3], np.float32)])
