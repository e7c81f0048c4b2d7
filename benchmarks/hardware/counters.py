"""Holds the simulator's counters against Nsight Compute's, and its occupancy against the driver's.

python -m benchmarks.hardware.counters [--report FILE]
"""

from __future__ import annotations

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import warploom as wl
from benchmarks.hardware.workloads import launches

TOLERANCE = 0.02
GLOBAL = [f"pipe_lsu_mem_global_op_{operation}.sum" for operation in ("ld", "st", "atom", "red")]
SHARED = [f"mem_shared_op_{operation}.sum" for operation in ("ld", "st", "atom")]
# Each of our counters is a sum of the hardware's.
METRICS = {
    "shared_wavefronts": [f"l1tex__data_pipe_lsu_wavefronts_{name}" for name in SHARED],
    "bank_conflicts": [f"l1tex__data_bank_conflicts_pipe_lsu_{name}" for name in SHARED],
    "global_requests": [f"l1tex__t_requests_{name}" for name in GLOBAL],
    "global_sectors": [f"l1tex__t_sectors_{name}" for name in GLOBAL],
}


def measure(report: Path) -> list[dict[str, str]]:
    """Nsight Compute's metrics for each launch."""
    metrics = ",".join(sorted({metric for terms in METRICS.values() for metric in terms}))
    options = ["--clock-control", "none", "--cache-control", "none", "--metrics", metrics, "--force-overwrite"]
    subprocess.run(
        ["ncu", *options, "--export", report, sys.executable, "-m", __spec__.name, "--launch"],
        check=True,
        capture_output=True,
    )
    table = subprocess.check_output(
        ["ncu", "--import", report, "--csv", "--page", "raw", "--print-units", "base"], text=True
    )
    # The first row holds the units.
    return list(csv.DictReader(table.splitlines()))[1:]


def profiled(device: str) -> dict[str, Any]:
    cases = launches(device)
    with wl.profile(probes=False) as p:
        for launch in cases.values():
            launch()
    return dict(zip(cases, p.kernels, strict=True))


def cell(ours: int, theirs: int) -> str:
    return f"{ours:,}" if ours == theirs else f"{ours:,} ({theirs:,})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--report", type=Path, help="keep Nsight Compute's report, in a file that ends in .ncu-rep")
    parser.add_argument("--launch", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.launch:
        for launch in launches("cuda").values():
            launch()
        wl.synchronize()
        return
    simulated, driven = profiled("cpu"), profiled("cuda")
    with tempfile.TemporaryDirectory() as folder:
        measured = measure(arguments.report or Path(folder, "counters.ncu-rep"))

    print("| Kernel | Wavefronts | Bank conflicts | Global requests | Sectors | Resident blocks |\n" + "|---" * 6 + "|")
    agreeing = dict.fromkeys([*METRICS, "occupancy"], 0)
    for (name, kernel), metrics in zip(simulated.items(), measured, strict=True):
        cells = []
        for counter, terms in METRICS.items():
            ours, theirs = getattr(kernel, counter), sum(round(float(metrics[term].replace(",", ""))) for term in terms)
            cells.append(cell(ours, theirs))
            agreeing[counter] += abs(ours - theirs) <= TOLERANCE * theirs
        ours, theirs = (side.resources.blocks_per_multiprocessor for side in (kernel, driven[name]))
        agreeing["occupancy"] += ours == theirs
        print(f"| {name} | {' | '.join(cells)} | {cell(ours, theirs)} |")
    print("\nThe hardware's count is in brackets where it differs.")
    print(f"Of {len(simulated)} kernels, so many are within {TOLERANCE:.0%}, or equal in occupancy: {agreeing}")


if __name__ == "__main__":
    main()
