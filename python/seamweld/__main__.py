"""The `seamweld` command."""

import signal
import sys

from seamweld import _native


def main() -> int:
    # The command never returns to Python until it ends, so Python's own handler for Ctrl-C would not run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
