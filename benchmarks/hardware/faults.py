"""Shows which planted faults `wl.check()` finds on the simulator, and which compute-sanitizer finds on a GPU.

python -m benchmarks.hardware.faults [--logs FOLDER] [--jobs N]
"""

from __future__ import annotations

import argparse
import faulthandler
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import warploom as wl
from benchmarks.hardware.planted import launches

TOOLS = ["memcheck", "racecheck", "synccheck", "initcheck"]
SECONDS_TO_HANG = 5
MARK = "The next case:"
FINDING = re.compile(r"========= (?:Invalid|(?:Error|Warning): Race|Barrier error|Uninitialized|Misaligned).*\n.*")


def checked(launch: Callable[[], object]) -> str | None:
    try:
        with wl.check():
            launch()
    except wl.KernelFault as fault:
        return fault.kind
    return None


def launch_from(first: int) -> None:
    """Runs the cases until one ruins the process, and marks where each one's reports start."""
    wl.zeros(1, device="cuda")
    for launch in list(launches("cuda").values())[first:]:
        print(MARK, flush=True)
        faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
        launch()
        wl.synchronize()
        # The sanitizer's own process prints the reports.
        time.sleep(0.2)


def sanitize(tool: str, count: int) -> list[str]:
    """What the tool prints for each case. A process is slow to start, so one serves until it dies or hangs."""
    outputs: list[str] = []
    while len(outputs) < count:
        command = ["compute-sanitizer", "--tool", tool, "--print-limit", "0", "--show-backtrace", "no"]
        command += ["--report-api-errors", "no", sys.executable, "-m", __spec__.name, f"--launch-from={len(outputs)}"]
        printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
        preamble, *cases = printed.split(MARK + "\n")
        if not cases:
            raise RuntimeError(f"compute-sanitizer --tool {tool} did not start:\n{preamble}")
        outputs += cases
    return outputs


def findings(output: str) -> set[str]:
    """The first two lines of each, without the addresses and counts that differ from one build to another."""
    return {re.sub(r"\+0x\w+| \[.*\]", "", finding) for finding in FINDING.findall(output)}


def verdict(outputs: dict[str, str], of_sound_kernel: dict[str, str]) -> str:
    """Both are by tool. What a tool says of the sound kernel too is no finding of a fault."""
    found = [tool for tool in TOOLS if findings(outputs[tool]) - findings(of_sound_kernel.get(tool, ""))]
    endings = [("Unknown Error", "Crashes"), ("Timeout (", "Hangs")]
    ending = next((word for sign, word in endings if any(sign in output for output in outputs.values())), "Nothing")
    return ", ".join(found) or ending


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--logs", type=Path, help="keep the start of what each tool said of each case")
    parser.add_argument("--jobs", type=int, default=len(TOOLS), help="how many of the tools run at once")
    parser.add_argument("--launch-from", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.launch_from is not None:
        launch_from(arguments.launch_from)
        return 0
    kinds = {name: checked(launch) for name, launch in launches("cpu").items()}

    def outputs_of(tool: str) -> dict[str, str]:
        outputs = dict(zip(kinds, sanitize(tool, len(kinds)), strict=True))
        if arguments.logs:
            log = "".join(f"\n# {name}\n{output[:1500]}" for name, output in outputs.items())
            (arguments.logs / f"{tool}.log").write_text(log)
        return outputs

    with ThreadPoolExecutor(arguments.jobs) as pool:
        outputs = dict(zip(TOOLS, pool.map(outputs_of, TOOLS)))
    print("| Fault | `wl.check()` | compute-sanitizer |\n|---|---|---|")
    cases = [{tool: outputs[tool][name] for tool in TOOLS} for name in kinds]
    for (name, kind), case in zip(kinds.items(), cases):
        theirs = verdict(case, {} if case is cases[0] else cases[0])
        print(f"| {name} | {f'`{kind}`' if kind else 'Nothing'} | {theirs} |")
    sound, *faulty = kinds.values()
    return 0 if sound is None and all(faulty) else 1


if __name__ == "__main__":
    sys.exit(main())
