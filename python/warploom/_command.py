"""The `warploom` command, as the wheel installs it."""

import os
import signal
import sys

from warploom import _native


def main() -> int:
    # The command does not return to the interpreter until it ends, so Ctrl-C must end the process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # NVIDIA's tools are also sought in this environment, which need not be activated.
    os.environ.setdefault("VIRTUAL_ENV", sys.prefix)
    return _native.command(sys.argv)
