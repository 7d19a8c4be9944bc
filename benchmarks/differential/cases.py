"""A random model, written in emfdsl and in R."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from panels import draw_panel

OUTCOMES = {"logit": "event", "probit": "event", "poisson": "count"}
ESTIMATORS = {
    "fixest": ["ols"] * 6 + ["iv"] * 3 + ["fe", "logit", "probit", "poisson", "poisson"],
    "plm": ["pooled", "fe", "re", "re", "be", "fd"],
}
# Each term's chance. Interactions come last, where R would move them, so that both drop the same collinear column.
NUMBERS = {"x1": 1, "x2": 0.7, "log(size)": 0.3, "I(x2^2)": 0.15, "twin": 0.15, "fixed": 0.15, "lag(x1, 1)": 0.2}
TERMS = NUMBERS | {"lead(x2, 1)": 0.05, "g": 0.3, "h": 0.2, "x1:x2": 0.15, "x1:g": 0.12, "g:h": 0.08}
EFFECTS = [
    "firm", "year", "firm + year", "firm + year", "firm + year + region", "firm + industry", "industry + region",
    "firm + bloc", "industry^year", "firm + industry^year", "firm[trend]", "firm[trend] + year", "industry[z3]",
    "year + industry[[z3]]",
]  # fmt: skip
ERRORS = {
    "fixest": [
        "iid", "iid", "robust", "robust(hc0)", "robust(hc2)", "robust(hc3)", "cluster(firm)", "cluster(firm)",
        "cluster(industry)", "cluster(region)", "cluster(industry^year)", "cluster(firm, year)",
        "cluster(firm, industry)", "cluster(firm, year, region)", "nw(1)", "nw(3)", "nw", "dk(2)", "dk",
    ],
    "plm": ["iid", "iid", "robust", "cluster(firm)"],
}  # fmt: skip
CONDITIONS = ["year >= 2002", "x2 > -1", "industry != 3 & size > 8", 'g != "a"']
INSTRUMENTS = ["d1 ~ z1", "d1 ~ z1 + z2", "d1 + d2 ~ z1 + z2 + z3"]


@dataclass(frozen=True)
class Case:
    seed: int
    peer: str
    estimator: str
    terms: list[str]
    effects: str
    instruments: str
    errors: str
    options: dict[str, str]
    table: pd.DataFrame = field(repr=False)

    @property
    def is_glm(self) -> bool:
        return self.estimator in OUTCOMES

    @property
    def formula(self) -> str:
        model = f"{OUTCOMES.get(self.estimator, 'y')} ~ {' + '.join(self.terms)}"
        return " | ".join(filter(None, [model, self.effects, self.instruments]))

    @property
    def spec(self) -> str:
        if self.estimator == "fe":
            model = f"fe({self.formula.split(' | ')[0]}, effects={'both' if 'year' in self.effects else 'entity'})"
        else:
            model = f"{self.estimator.replace('iv', 'ols')}({self.formula})"
        return ", ".join([model, self.errors, *(f"{name}({value})" for name, value in self.options.items())])

    @property
    def request(self) -> dict:
        """What peer.R reads."""
        kind, *arguments = re.findall(r"[\w^]+", self.errors)
        return self.options | {
            "peer": self.peer,
            "estimator": self.estimator,
            "formula": in_r(self.formula),
            "terms": [in_r(term) for term in self.terms],
            "effects": self.effects,
            "errors": kind,
            "arguments": arguments,
            "table": self.table.to_csv(index=False),
        }


def in_r(text: str) -> str:
    return text.replace("lag(", "l(").replace("lead(", "f(")


def draw_case(seed: int) -> Case:
    rng = np.random.default_rng(seed)

    def pick(choices: list[str], chance: float = 1) -> str:
        return choices[rng.integers(len(choices))] if rng.random() < chance else ""

    peer = pick(["fixest"] * 3 + ["plm"])
    estimator = pick(ESTIMATORS[peer])
    terms = [term for term, chance in (NUMBERS if estimator == "fd" else TERMS).items() if rng.random() < chance]
    if "g:h" in terms:  # without its main effects, R gives it more columns than can be identified
        terms = [term for term in TERMS if term in {*terms, "g", "h"}]
    effects = pick(["firm", "firm + year"]) if estimator == "fe" else pick(EFFECTS, 0.75 * (peer == "fixest"))
    instruments = pick(INSTRUMENTS[: 2 if "z3" in effects else 3], estimator == "iv")
    options = {"where": pick(CONDITIONS, 0.25)}
    if peer == "fixest":
        options |= {"weights": pick(["w"], 0.35), "offset": pick(["off"], 0.15 * (estimator != "fe"))}
    errors = "iid" if estimator == "be" else pick(ERRORS[peer])
    if instruments and errors in ("robust(hc2)", "robust(hc3)"):  # which fixest does not define
        errors = "iid"
    options = {name: value for name, value in options.items() if value}
    return Case(seed, peer, estimator, terms, effects, instruments, errors, options, draw_panel(rng))
