"""What a user of the installed package does. It must also pass `mypy --strict`."""

import subprocess
import sys
from importlib import metadata

from kernel import squares

import warploom as wl

# The processor's time, which other work on the machine does not add to.
TIMER = "import time; start = time.process_time(); import warploom; print(time.process_time() - start)"

assert wl.__file__.startswith(sys.prefix)
assert not metadata.requires("warploom")
installed = {path.name for path in metadata.files("warploom") or []}
assert {"py.typed", "_native.pyi", "LICENSE-APACHE", "LICENSE-MIT"} <= installed

x = wl.zeros(4, dtype=wl.float32)
kernel = squares[(1,)](x)
assert x.tolist() == [0, 1, 4, 9] and ".entry" in kernel.asm["ptx"]

seconds = min(float(subprocess.check_output([sys.executable, "-c", TIMER])) for _ in range(10))
print(f"`import warploom` takes {seconds * 1e3:.0f} ms")
assert seconds < 0.05
