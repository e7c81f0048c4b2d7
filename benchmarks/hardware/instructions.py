"""Runs each arithmetic and conversion instruction on the simulator and on a GPU, and compares the results.

python -m benchmarks.hardware.instructions

The instructions are every spelling, of a wide set, that both ptxas and the simulator accept.
"""

from __future__ import annotations

import itertools
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import warploom as wl
from benchmarks.hardware.operands import CASES, FORMATS, TYPES, bits_of, decode, operands
from tests.toolkit import tool

FORMS_PER_KERNEL = 128
INTEGERS = [f"{sign}{bits}" for sign in "usb" for bits in (16, 32, 64)]
FLOATS = ["f16", "f16x2", "bf16", "bf16x2", "f32", "f64"]
ROUNDINGS = ["", ".rn", ".rz", ".rm", ".rp"]
COMPARISONS = "eq ne lt le gt ge equ neu ltu leu gtu geu num nan".split()
HEADER = """.version 8.4
.target sm_90a
.address_size 64
.visible .entry forms(.param .u64 operands, .param .u64 results) {
.reg .pred %p<5>; .reg .b16 %h<5>; .reg .b32 %r<9>; .reg .b64 %d<5>; .reg .b64 %in, %out, %at;
ld.param.u64 %in, [operands]; ld.param.u64 %out, [results];
mov.u32 %r5, %ctaid.x; mov.u32 %r6, %tid.x; mad.lo.u32 %r5, %r5, 128, %r6; mul.wide.u32 %at, %r5, 8;
add.u64 %in, %in, %at; add.u64 %out, %out, %at;
"""


class Form(NamedTuple):
    """An instruction with all its suffixes, the type of its result, and those of its operands."""

    name: str
    result: str
    sources: tuple[str, ...]
    literal: str = ""

    @property
    def is_approximate(self) -> bool:
        return ".approx" in self.name or ".full" in self.name

    def line(self) -> str:
        registers = ", ".join(register(kind, index) for index, kind in enumerate([self.result, *self.sources]))
        return f"{self.name} {registers}{self.literal};"


def register(kind: str, index: int) -> str:
    return "%" + {1: "p", 8: "h", 16: "h", 32: "r", 64: "d"}[bits_of(kind)] + str(index)


def spellings() -> Iterator[Form]:
    """Far more than exist."""
    for ty in [*INTEGERS, "pred"]:
        wide = f"{ty[0]}{2 * bits_of(ty)}" if bits_of(ty) in (16, 32) else None
        for op in "neg abs not brev".split():
            yield Form(f"{op}.{ty}", ty, (ty,))
        for op in "popc clz bfind bfind.shiftamt".split():
            yield Form(f"{op}.{ty}", "u32", (ty,))
        for op in "add sub add.sat sub.sat mul.lo mul.hi min max and or xor".split():
            yield Form(f"{op}.{ty}", ty, (ty, ty))
        for op in ["div", "rem"] if ty != "pred" else []:
            yield Form(f"{op}.{ty}", ty, (ty, f"divisor{bits_of(ty)}"))
        for op in "mad.lo mad.hi prmt".split():
            yield Form(f"{op}.{ty}", ty, (ty, ty, ty))
        for op in "shf.l.wrap shf.l.clamp shf.r.wrap shf.r.clamp".split():
            yield Form(f"{op}.{ty}", ty, (ty, ty, "shift32"))
        if wide:
            yield from [Form(f"mul.wide.{ty}", wide, (ty, ty)), Form(f"mad.wide.{ty}", wide, (ty, ty, wide))]
        yield from (Form(f"{op}.{ty}", ty, (ty, "shift32")) for op in ("shl", "shr"))
        yield Form(f"bfe.{ty}", ty, (ty, "field32", "field32"))
        yield Form(f"bfi.{ty}", ty, (ty, ty, "field32", "field32"))
    yield from (Form("lop3.b32", "b32", ("b32",) * 3, f", {table}") for table in (0x1B, 0x80, 0x96, 0xCA, 0xE8))
    for ty in INTEGERS + FLOATS:
        yield Form(f"selp.{ty}", ty, (ty, ty, "pred"))
        if ty.endswith("x2"):
            continue
        for comparison, ftz in itertools.product(COMPARISONS, ["", ".ftz"]):
            yield Form(f"setp.{comparison}{ftz}.{ty}", "pred", (ty, ty))
        yield from (Form(f"setp.lt.{op}.{ty}", "pred", (ty, ty, "pred")) for op in ("and", "or", "xor"))
    arities = dict.fromkeys("neg abs ex2 lg2 sin cos tanh rcp sqrt rsqrt".split(), 1)
    arities |= dict.fromkeys("add sub mul div min max copysign".split(), 2) | {"fma": 3}
    suffixes = itertools.product([*ROUNDINGS, ".approx", ".full"], ["", ".ftz"], ["", ".sat", ".relu", ".NaN"])
    for suffix, (op, arity), ty in itertools.product(map("".join, suffixes), arities.items(), FLOATS):
        yield Form(f"{op}{suffix}.{ty}", ty, (ty,) * arity)
    numbers = [*(f"{sign}{bits}" for sign in "us" for bits in (8, 16, 32, 64)), "f16", "bf16", "f32", "f64"]
    roundings = [*ROUNDINGS, ".rni", ".rzi", ".rmi", ".rpi"]
    for *suffix, to, source in itertools.product(roundings, ["", ".ftz"], ["", ".sat"], numbers, numbers):
        yield Form(f"cvt{''.join(suffix)}.{to}.{source}", to, (source,))
    for suffix in map("".join, itertools.product([*ROUNDINGS, ".rna"], ["", ".relu"], ["", ".satfinite"])):
        yield from (Form(f"cvt{suffix}.{to}.f32", to, ("f32",)) for to in ("f16", "bf16", "tf32"))
        yield from (Form(f"cvt{suffix}.{to}.f32", to, ("f32", "f32")) for to in ("f16x2", "bf16x2", "e4m3x2", "e5m2x2"))
        for fp8 in ("e4m3x2", "e5m2x2"):
            yield from [
                Form(f"cvt{suffix}.{fp8}.f16x2", fp8, ("f16x2",)),
                Form(f"cvt{suffix}.f16x2.{fp8}", "f16x2", (fp8,)),
            ]


def assembled(forms: list[Form], folder: Path) -> list[Form]:
    """Those that ptxas takes."""
    first, path = HEADER.count("\n") + 1, folder / "all.ptx"
    while True:
        path.write_text(HEADER + "\n".join(form.line() for form in forms) + "\n}\n")
        log = subprocess.run(
            [tool("ptxas"), "-arch=sm_90a", path, "-o", folder / "all"], capture_output=True, text=True
        )
        if log.returncode == 0:
            return forms
        refused = {int(line) - first for line in re.findall(r"line (\d+); (?:error|fatal)", log.stderr)}
        assert refused, log.stderr[-2000:]
        forms = [form for index, form in enumerate(forms) if index not in refused]


def kernel(forms: list[Form]) -> str:
    """Thread `i` applies each form to the `i`-th operands of its types. Every value has 8 bytes to itself."""
    lines = []
    for position, form in enumerate(forms):
        for index, kind in enumerate(form.sources, 1):
            address = f"[%in+{8 * CASES * (4 * TYPES.index(kind) + index - 1)}]"
            if kind == "pred":
                lines.append(f"ld.global.b32 %r7, {address}; setp.ne.b32 %p{index}, %r7, 0;")
            else:
                lines.append(f"ld.global.b{max(16, bits_of(kind))} {register(kind, index)}, {address};")
        lines.append(form.line())
        address = f"[%out+{8 * CASES * position}]"
        if form.result == "pred":
            lines.append(f"selp.b32 %r7, 1, 0, %p0; st.global.b32 {address}, %r7;")
        else:
            lines.append(f"st.global.b{max(16, bits_of(form.result))} {address}, {register(form.result, 0)};")
    return HEADER + "\n".join(lines) + "\n}\n"


def run(forms: list[Form], device: str) -> dict[Form, np.ndarray]:
    """The bits of each form's results. The simulator leaves out the forms that it refuses."""
    with tempfile.TemporaryDirectory() as folder:
        table, path = Path(folder, "operands"), Path(folder, "forms.ptx")
        np.stack([operands(kind) for kind in TYPES]).tofile(table)
        while True:
            buffers = {"operands": {"dtype": "uint64", "shape": [len(TYPES), 4, CASES], "data": {"file": str(table)}}}
            buffers["results"] = {"dtype": "uint64", "shape": [len(forms), CASES]}
            launch = {"version": 1, "grid": [CASES // 128], "block": [128], "buffers": buffers, "args": list(buffers)}
            path.write_text(text := kernel(forms))
            try:
                return dict(zip(forms, wl.run_ptx(path, launch, device)["results"].numpy()))
            except ValueError as error:
                refused = text.splitlines()[int(re.match(r"PTX line (\d+)", str(error))[1]) - 1]
                forms = [form for form in forms if form.line() != refused]


def run_all(forms: list[Form], device: str) -> dict[Form, np.ndarray]:
    batches = [forms[start : start + FORMS_PER_KERNEL] for start in range(0, len(forms), FORMS_PER_KERNEL)]
    with ThreadPoolExecutor(4) as pool:
        return {
            form: bits for batch in pool.map(run, batches, itertools.repeat(device)) for form, bits in batch.items()
        }


def candidates() -> list[Form]:
    with tempfile.TemporaryDirectory() as folder:
        return assembled(list(dict.fromkeys(spellings())), Path(folder))


def error_in_places(form: Form, ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference, in units of the last place: of the result, or of 1 where the ISA's bound is absolute."""
    (ours, theirs), (exponent, mantissa) = (decode(form.result, bits) for bits in (ours, theirs)), FORMATS[form.result]
    # These give only the upper word of a double.
    mantissa -= 32 * form.name.endswith("approx.ftz.f64")
    floor, operand = 2.0 ** (2 - 2 ** (exponent - 1)), decode(form.sources[0], operands(form.sources[0])[0])
    with np.errstate(all="ignore"):
        if form.name.startswith(("sin", "cos")):
            ours, theirs, floor = ours[abs(operand) <= np.pi], theirs[abs(operand) <= np.pi], 1.0
        floor = 1.0 if form.name.startswith("lg2") else floor
        places = abs(ours - theirs) / 2 ** (np.floor(np.log2(np.maximum(abs(theirs), floor))) - mantissa)
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    return float(np.nan_to_num(np.where(same, 0, places), nan=np.inf, posinf=np.inf).max())


def main() -> int:
    forms = candidates()
    simulated = run_all(forms, "cpu")
    measured = run_all(list(simulated), "cuda")
    print(f"ptxas takes {len(forms)} forms, and the simulator {len(simulated)} of those. Each ran on {CASES} cases.\n")
    exact, wrong = defaultdict(int), [form for form in simulated if not form.is_approximate]
    for form in wrong:
        exact[form.name.partition(".")[0]] += 1
    wrong = [form for form in wrong if (simulated[form] != measured[form]).any()]
    print(f"{sum(exact.values())} are exact:", ", ".join(f"{op} {count}" for op, count in exact.items()))
    print(f"{len(wrong)} of those differ in some bit.\n")
    for form in wrong:
        cases = np.flatnonzero(simulated[form] != measured[form])
        shown = " ".join(f"{operands(kind)[index, cases[0]]:#x}" for index, kind in enumerate(form.sources))
        results = f"{simulated[form][cases[0]]:#x} for the GPU's {measured[form][cases[0]]:#x}"
        print(f"{form.name}: {len(cases)} cases, such as {shown}, which gives {results}")
    print("\n| Approximate instruction | Largest difference, in units of the last place |\n|---|---|")
    for form in filter(lambda form: form.is_approximate, simulated):
        print(f"| `{form.name}` | {error_in_places(form, simulated[form], measured[form]):.3g} |")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
