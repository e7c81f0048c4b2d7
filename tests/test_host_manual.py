"""The examples in the manual of the host API run as they are written."""

import re
from pathlib import Path


def test_the_examples_run_one_after_another(run_python):
    manual = (Path(__file__).parents[1] / "docs" / "host-api.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert examples
    assert "runs on the simulator" in run_python("\n".join(examples)).stderr
