"""Memory and other processes for the transfer tests. As a script it is such a process, which runs what it is sent."""

import contextlib
import ctypes
import functools
import math
import os
import pickle
import signal
import subprocess
import sys
import time
import weakref
import zlib
from pathlib import Path

import numpy as np
import pytest
from seamweld import transfer

MIB = 1 << 20
# How late an operation may end, for a loaded machine's sake, and how long anything is waited for.
SLACK = 5
PATIENCE = 60
# An engine's settings for UCX's software in place of an RDMA card. Between containers only its TCP can play one.
SOFTWARE_RDMA = {"encrypt": False, "ucx": {"TLS": "sysv,cuda_copy"}}
SOFTWARE_RDMA_BY_TCP = {"encrypt": False, "ucx": {"TLS": "tcp", "NET_DEVICES": "lo"}}


def pattern(size, seed=0):
    return np.random.default_rng(seed).integers(1, 256, size, np.uint8)


@functools.cache
def has_gpu():
    with contextlib.suppress(OSError):
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    return False


def on_gpu(test):
    return pytest.mark.gpu(pytest.mark.skipif(not has_gpu(), reason="there is no GPU")(test))


@functools.cache
def driver():
    library, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert library.cuInit(0) == library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    return library, context


def cuda(name, *words):
    """Calls the driver, and waits for the default stream."""
    library, context = driver()
    assert library.cuCtxSetCurrent(context) == getattr(library, name)(*map(ctypes.c_uint64, words)) == 0
    assert library.cuStreamSynchronize(None) == 0


class OnGpu(transfer.GpuArray):
    """Bytes on a GPU, with as much of NumPy's behaviour as the tests need. A process starts sooner without PyTorch."""

    size = property(lambda self: math.prod(self.shape))

    def __array__(self, dtype=None, copy=None):
        array = np.empty(self.shape, np.uint8)
        cuda("cuMemcpyDtoHAsync_v2", array.ctypes.data, self.address, self.size, 0)
        return array

    def __setitem__(self, everything, values):
        cuda("cuMemcpyHtoDAsync_v2", self.address, values.ctypes.data, self.size, 0)

    def __getitem__(self, index):
        if not isinstance(index, int):
            return np.array(self)[index]
        return OnGpu(self.address + index * math.prod(self.shape[1:]), self.shape[1:], self.dtype, self)

    def reshape(self, shape):
        return OnGpu(self.address, shape, self.dtype, self)

    def fill(self, byte):
        cuda("cuMemsetD8Async", self.address, byte, self.size, 0)

    def any(self):
        return np.array(self).any()


def allocate(kind, size):
    """Zeroed bytes: ordinary ones on the "host" or the "gpu", or the engine's "shared" and "shared gpu"."""
    if kind == "shared gpu":
        return OnGpu(**vars(transfer.zeros(size, device="cuda")))
    if kind != "gpu":
        return (transfer if kind == "shared" else np).zeros(size, np.uint8)
    address = ctypes.c_uint64()
    cuda("cuMemAlloc_v2", ctypes.addressof(address), size)
    array = OnGpu(address.value, (int(size),), np.dtype(np.uint8), None)
    weakref.finalize(array, cuda, "cuMemFree_v2", address.value)
    array.fill(0)
    return array


def checksum(array):
    return zlib.crc32(np.asarray(array))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


def resources():
    """This process's descriptors, threads of engines, shared mappings and resident MiB."""
    threads = 0
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            threads += name.read_text().removeprefix("seamweld-")[:4] in ("serv", "post", "keep", "list", "stre")
    maps = Path("/proc/self/maps").read_text().count("memfd:seamweld")
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / MIB
    return len(os.listdir("/proc/self/fd")), threads, maps, resident


def engine_seconds():
    """The processor time of Seamweld's living threads in this process."""
    seconds = 0
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if (task / "comm").read_text().startswith("seamweld"):
                seconds += int((task / "schedstat").read_text().split()[0]) / 1e9
    return seconds


def unshare(*options):
    """The words that run a command in new namespaces. Skips the test where that is not allowed."""
    words = ["unshare", *options]
    if subprocess.run(["env", *words, "true"], capture_output=True).returncode:
        pytest.skip(f"{' '.join(words)} needs privileges")
    return words


class Process:
    """A Python process with an engine named `engine`. Calling it runs statements there, and gives the last's value."""

    def __init__(self, prefix=(), before="", **settings):
        self.child = subprocess.Popen([*prefix, sys.executable, __file__], stdin=-1, stdout=-1)
        self(before or "None")
        self.ticket = self("engine = transfer.Engine(**settings)", "engine.ticket", settings=settings)

    def __call__(self, *statements, **variables):
        pickle.dump((statements, variables), self.child.stdin)
        self.child.stdin.flush()
        value = pickle.load(self.child.stdout)
        if isinstance(value, Exception):
            raise value
        return value

    def serve(self, name, size, seed=None, kind="shared", writable=True):
        """Registers zeros or a pattern as `regions[name]`, over the array `arrays[name]`."""
        self(
            f"array = arrays[name] = allocate('{kind}', {size})",
            "None" if seed is None else f"array[:] = pattern({size}, {seed})",
            f"regions[name] = engine.register(array, name, writable={writable})",
            "del array",
            name=name,
        )

    def checksum(self, name):
        return self("checksum(arrays[name])", name=name)

    def stop(self):
        self.child.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.child.pid, os.WSTOPPED)

    def resume(self):
        self.child.send_signal(signal.SIGCONT)

    def kill(self):
        self.child.kill()
        self.child.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.child.returncode is None:
            self.kill()


def main():
    scope = {**globals(), "arrays": {}, "regions": {}, "transfer": transfer, "zlib": zlib}
    # UCX logs to standard output.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        statements, variables = pickle.load(sys.stdin.buffer)
        scope.update(variables)
        try:
            exec("\n".join(statements[:-1]), scope)
            try:
                last = compile(statements[-1], "<test>", "eval")
            except SyntaxError:
                last = compile(statements[-1], "<test>", "exec")
            value = eval(last, scope)
        except Exception as error:
            value = error
        pickle.dump(value, replies)
        replies.flush()


if __name__ == "__main__":
    main()
