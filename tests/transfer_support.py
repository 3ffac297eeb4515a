"""Other processes for the transfer tests. Run as a script, this is one: it evaluates what it is sent."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from seamweld import transfer

TRANSPORTS = ["mapped", "attach", "local", "tcp", "tls"]
MIB = 1 << 20
# How late an operation may end, for a loaded machine's sake, and how long anything is waited for.
SLACK = 5
PATIENCE = 60


def pattern(size, seed=0):
    return np.random.default_rng(seed).integers(1, 256, size, np.uint8)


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

    def serve(self, name, size, seed=None, shared=True, writable=True):
        """Registers zeros or a pattern as `regions[name]`, over the array `arrays[name]`."""
        self(
            f"array = arrays[name] = {'transfer' if shared else 'np'}.zeros({size}, np.uint8)",
            "None" if seed is None else f"array[:] = pattern({size}, {seed})",
            f"regions[name] = engine.register(array, name, writable={writable})",
            "del array",
            name=name,
        )

    def checksum(self, name):
        return self("zlib.crc32(arrays[name])", name=name)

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
        pickle.dump(value, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
