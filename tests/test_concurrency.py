"""Threads, forks, cancellation and Ctrl-C."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import seamweld
from support import EXAMPLE, assert_same, compile_text, tokens


@pytest.fixture(scope="module")
def endless_call():
    """A call that needs little memory, and would take some minutes."""
    model = compile_text("""
        (float[m, 1] x, float[n] y) => (float[m, 1] z) <int64[1] axes = {1}>
        { product = Mul(x, y)  wave = Sin(product)  z = ReduceMax(wave, axes) }
    """)
    feeds = {"x": np.ones((4_000_000, 1), np.float32), "y": np.ones(400_000, np.float32)}
    model.prepare({name: array.shape for name, array in feeds.items()})
    return lambda **options: model.run(None, feeds, **options)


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


def test_ctrl_c_interrupts_a_call(endless_call):
    # A suite that was started in the background inherits SIGINT as ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    # If the signal were seen only once the call was over, this would have had to end it.
    backstop = seamweld.Cancellation()
    timer = threading.Timer(30, backstop.cancel)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        endless_call(cancellation=backstop)
    timer.cancel()
    signal.signal(signal.SIGINT, previous)
    assert not backstop.cancelled
