"""The examples in the manual run as they are written."""

import re
from pathlib import Path

import pytest

TOPICS = ["language", "host-api", "roles", "threads", "ops-matmul", "ops-moe", "ops-rows", "torch-compile"]
PAGES = ["README.md", *(f"docs/{topic}.md" for topic in TOPICS)]


@pytest.mark.parametrize("page", [*PAGES, pytest.param("docs/blackwell.md", marks=pytest.mark.tma)])
def test_a_pages_examples_run_one_after_another(run_python, page):
    manual = (Path(__file__).parents[1] / page).read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert examples
    # With no GPU in sight, the examples that choose their device run on the simulator too.
    assert "runs on the simulator" in run_python("\n".join(examples), CUDA_VISIBLE_DEVICES="").stderr
