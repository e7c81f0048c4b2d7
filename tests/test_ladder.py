"""Every rung of the GEMM tutorial gives the exact product, on ragged edges too."""

import re
from pathlib import Path

import pytest
import torch

import toolkit


@pytest.mark.tma
def test_every_rung(device, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    from examples.ladder import RUNGS

    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randint(-3, 4, (rows, 136), generator=generator).to(device, torch.float16) for rows in (300, 264))
    for name, rung in RUNGS.items():
        c = torch.full((300, 264), torch.nan, dtype=torch.float16, device=device)
        assembly = toolkit.assemble(rung.launch(a, b, c))
        assert torch.equal(c.double(), a.double() @ b.double().T), name
        assert assembly.spilled_bytes == 0 and not re.search(r"C75\d\d", assembly.log), name
