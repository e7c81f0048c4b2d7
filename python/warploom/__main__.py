"""`python -m warploom script.py`: runs a program written for Triton on Warploom."""

from __future__ import annotations

import argparse
import os
import runpy
import sys

from warploom._replace import replace_triton, replace_triton_under


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m warploom",
        description="Runs a script. In it, and in the files of its folder, `import triton` means Warploom.",
    )
    parser.add_argument("-p", "--package", action="append", default=[], help="an installed package to treat likewise")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, from the current folder")
    parser.add_argument("script", help="the file, or with -m the module")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")
    options = parser.parse_args()

    if options.package:
        replace_triton(*options.package)
    sys.argv = [options.script, *options.arguments]
    if options.is_module:
        replace_triton_under(os.getcwd())
        replace_triton(options.script)
        runpy.run_module(options.script, run_name="__main__", alter_sys=True)
    elif os.path.isfile(options.script):
        script = os.path.realpath(options.script)
        sys.path[0] = os.path.dirname(script)
        replace_triton_under(sys.path[0])
        runpy.run_path(script, run_name="__main__")
    else:
        parser.error(f"there is no file {options.script}")


if __name__ == "__main__":
    main()
