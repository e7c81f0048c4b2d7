"""The benchmarks' rehearsal, so that a broken one is found before a GPU is booked for it."""

import json
from pathlib import Path

import pytest


@pytest.mark.simulator
def test_every_benchmark_checks_its_results_and_reports(run_python, tmp_path):
    script = f"""
        import runpy, sys
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        runpy.run_module("benchmarks", run_name="__main__", alter_sys=True)
    """
    table = run_python(script, arguments=["--json", "results.json"], CUDA_VISIBLE_DEVICES="").stdout
    report = json.loads((tmp_path / "results.json").read_text())
    assert report["results"] and not report["failed"]
    assert all(f"| {result['case']} |" in table for result in report["results"])
