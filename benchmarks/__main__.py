"""Measures Warploom against its peers, and prints the results as Markdown.

    python -m benchmarks [GROUP ...] [--json FILE]

Without a GPU it only rehearses, on the simulator and with tiny shapes; compile times are real even then.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import statistics
import sys
import traceback
from pathlib import Path

import torch
import triton

import warploom
from benchmarks import (
    cold_start,
    compile_time,
    gemm,
    ladder,
    launch_time,
    liger,
    models,
    ops_attention,
    ops_matmul,
    ops_moe,
    ops_rows,
    plain,
    rows,
    threads,
)
from benchmarks.method import GPU, Result

GROUPS = [
    "gemm",
    "matmul",
    "ladder",
    "plain",
    "rows",
    "threads",
    "attention",
    "norms",
    "moe",
    "liger",
    "models",
    "compile",
    "first",
    "tuning",
    "launch",
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="group", help=f"any of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument("--sweep", action="store_true", help="let the GEMM choose among several tile shapes")
    parser.add_argument(
        "--tiles",
        action="append",
        default=[],
        type=gemm.parse_config,
        metavar="BN=128,cluster=2",
        help="one more GEMM configuration to choose among: any of its constexprs and launch options",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")

    cases = {
        "gemm": gemm.cases([gemm.EXAMPLE, *(gemm.SWEEP if arguments.sweep else []), *arguments.tiles]),
        "matmul": ops_matmul.cases(),
        "ladder": ladder.cases(),
        "plain": plain.cases(),
        "rows": rows.cases(),
        "threads": threads.cases(),
        "attention": ops_attention.cases(),
        "norms": ops_rows.cases(),
        "moe": ops_moe.cases(),
        "liger": liger.cases(),
        "models": models.cases(),
        "compile": compile_time.cases(),
        "first": cold_start.first_result_cases(),
        "tuning": cold_start.tuning_cases(),
        "launch": launch_time.cases(),
    }
    card = torch.cuda.get_device_name() if GPU else "No GPU: a rehearsal on the simulator"
    versions = f"Warploom {warploom.__version__}, PyTorch {torch.__version__}, Triton {triton.__version__}"
    results, failures = [], []
    for group in arguments.groups or GROUPS:
        for name, measure in cases[group].items():
            print(f"{name} ...", file=sys.stderr, flush=True)
            torch.manual_seed(0)
            # One case that fails should not cost the others their turn on the card.
            try:
                results.append((name, measure()))
            except Exception:
                traceback.print_exc(limit=-3)
                failures.append(name)
            else:
                print(f"  {row(*results[-1])}", file=sys.stderr, flush=True)

    print(f"\n{card}. {versions}.\n")
    print("| Case | Unit | Warploom | Peer | Peer's figure | Warploom / peer | Configurations |")
    print("|---|---|---|---|---|---|---|")
    print("\n".join([row(*result) for result in results] + [f"| {name} | | failed | | | | |" for name in failures]))
    for group in ["threads", "liger"]:
        if ratios := [result.ours / result.theirs for name, result in results if name in cases[group]]:
            print(
                f"\n{group.title()}: geometric mean {statistics.geometric_mean(ratios):.3f}, lowest {min(ratios):.3f}."
            )
    print(ops_matmul.summary(results))
    if arguments.json:
        records = [{"case": name, **dataclasses.asdict(result)} for name, result in results]
        report = {"card": card, "versions": versions, "results": records, "failed": failures}
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    return 1 if failures else 0


def row(name: str, result: Result) -> str:
    def figure(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    ratio = result.ours / result.theirs
    shown = f"{ratio:.3f}" if result.unit.endswith("/s") or ratio > 0.1 else f"1 / {1 / ratio:.1f}"
    cells = [name, result.unit, figure(result.ours), result.peer, figure(result.theirs), shown, result.notes]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    sys.exit(main())
