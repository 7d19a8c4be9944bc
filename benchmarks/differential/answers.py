"""Each side's answer to a case, as numbers by name, and where two answers part."""

import json
import math
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from cases import Case, in_r

import emfdsl as emf

TOLERANCE = 1e-6
GLM_TOLERANCE = 1e-5  # fixest stops on the deviance, which settles with half the digits of the coefficients


@dataclass(frozen=True)
class Answer:
    numbers: dict[str, float] = field(default_factory=dict)  # "coef x1", "se x1", "p x1", "nobs", "r2", …
    refusal: str = ""
    notes: str = ""
    rows: list[int] = field(default_factory=list)


def ask_emfdsl(case: Case) -> Answer:
    try:
        result = emf.fit(case.spec, case.table, panel=("firm", "year"))
        numbers = {"nobs": result.nobs, **result.glance()}
    except emf.EmfError as error:
        return Answer(refusal=str(error))
    for kind, values in {"coef": result.coef(), "se": result.se(), "p": result.pvalue()}.items():
        numbers |= {f"{kind} {_plain(name)}": value for name, value in values.items()}
    return Answer(numbers, notes=" ".join(result.notes), rows=sorted(result.resid().dropna().index))


class Peer:
    """One R process, which answers a line of JSON with another."""

    def __init__(self, rscript: Path) -> None:
        command = [rscript, Path(__file__).with_name("peer.R")]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, request: dict) -> Answer:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        if "refusal" in reply:
            return Answer(refusal=reply["refusal"])
        numbers = reply["statistics"]
        for kind in ("coef", "se", "p"):
            numbers |= {f"{kind} {_plain(name)}": value for name, value in reply[kind].items()}
        return Answer({name: math.nan if value == "NA" else float(value) for name, value in numbers.items()})


def _plain(name: str) -> str:
    """The same for a coefficient's name here and in R: `x1:g[b]` and `gb:x1`."""
    name = re.sub(r"^fit_|[][() ]", "", in_r(name)).replace("II", "I")  # fixest writes I(I(x^2))
    return ":".join(sorted(name.split(":")))


def differences(case: Case, ours: Answer, theirs: Answer) -> list[str]:
    """Every number that R gives is compared, and every coefficient of either side."""
    if ours.refusal or theirs.refusal:
        both = ours.refusal and theirs.refusal
        return [] if both else [f"emfdsl refuses: {ours.refusal}" if ours.refusal else f"R refuses: {theirs.refusal}"]
    names = dict.fromkeys([*theirs.numbers, *(name for name in ours.numbers if name.startswith("coef "))])
    return [
        f"{name}: {ours.numbers.get(name)} against {theirs.numbers.get(name)}"
        for name in names
        if not agree(case, name, ours, theirs)
    ]


def agree(case: Case, name: str, ours: Answer, theirs: Answer) -> bool:
    if name not in ours.numbers or name not in theirs.numbers:
        return False
    here, there = ours.numbers[name], theirs.numbers[name]
    kind, _, term = name.partition(" ")
    unit = {"coef": ours.numbers.get(f"se {term}"), "se": 0}.get(kind, 1)  # what a number near zero is measured against
    allowed = (GLM_TOLERANCE if case.is_glm else TOLERANCE) * max(abs(here), unit)
    return abs(here - there) <= allowed or (math.isnan(here) and math.isnan(there))
