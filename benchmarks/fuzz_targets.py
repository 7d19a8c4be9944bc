"""What the fuzzer feeds on. Each target makes a case from a seeded generator, and runs it in the working folder."""

import bz2
import contextlib
import gzip
import inspect
import io
import lzma
import pickle
import re
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import tomlkit
import yaml
from survey import ESTIMATORS, PANEL, TERMS, WRITERS, panel

import emfdsl as emf
from emfdsl import estimators, study
from emfdsl.api.verbs import apply_verb, verbs
from emfdsl.expressions.records import FUNCTIONS
from emfdsl.results.result import members

TOKEN = re.compile(r"-?\d+\.?\d*|\w+|\s+|.", re.DOTALL)
NUMBERS = [
    "0",
    "1",
    "-1",
    "2",
    "3",
    "0.5",
    "-0.5",
    "0.999999",
    "12",
    "40",
    "1000",
    "1e-300",
    "1e9",
    "1e308",
    "1e999",
    "99999999999999999999",
]
SIGNS = [
    *"+-*/:^~|,.=()[]{}@#%!&<>'\"`\\\n\t\0é−²",
    "**",
    "==",
    " in ",
    " and ",
    " not ",
    "[]",
    '""',
    "1:3",
    '"2001-01"',
]
COLUMNS = [
    "y",
    "y2",
    "x1",
    "x2",
    "x3",
    "d",
    "w",
    "mkt",
    "event",
    "sector",
    "firm",
    "month",
    "first",
    "row",
    "gaps",
    "flat",
    "void",
    "huge",
    "flag",
    "count",
    *("zoned", "fiscal", "single", "rating", "long"),
]
OPTIONS = [
    *[
        "iid",
        "robust",
        "robust(hc2)",
        "cluster(firm)",
        "cluster(sector^month)",
        "nw(2)",
        "dk(2)",
        "wild(firm,reps=99)",
        "weights(w)",
    ],
    *[
        "offset(x3)",
        "where(x1>0)",
        "where(row<3)",
        "where(firm==1)",
        "by(sector)",
        "by(event)",
        "level(0.9)",
        "common",
        "time(row)",
    ],
]
FORMULAS = [
    *("c(y, y2) ~ csw0(x1, @both) | sw(firm, month)", 'cols("y*") ~ (x1 + x2 + sector)^2 - x1', "y ~ 0 + sector/x1"),
    *("y ~ x1 | firm[x2] + sector^month", "y ~ .", "power(effect=[0.2, 0.5], power=0.8)", "rd(y ~ x1, fuzzy=event)"),
    *("arima(y ~ 1, order=auto), where(firm == 0)", 'y ~ C(sector, ref="b") + I(month <= "2001Q1")', "fm(y ~ gaps)"),
    *('y ~ I(ifelse(event, rating, "b") > "c") | period(month)', "y ~ I(zoned - first) + I(fiscal >= zoned)"),
    *(
        "y ~ I(long != lag(long)), where(single in [1.5, 2] or row > 2001)",
        "did(y ~ cohort(zoned)), panel(long, fiscal)",
    ),
]
VERB_LINES = [
    *("test x1 = 0, x2 = x1 / 2", "estimate exp(x1) - 1", "margins x1, at(x2 = 0:2) by(sector)", "means sector"),
    *("pairwise sector, adjust=holm", "contrasts sector", "with_errors cluster(firm)", "confint 0.9", "forecast 3"),
    *("predict interval=confidence", "elasticities x1", "aggregate event", "ljung_box 4", "sensitivity [0.5, 1]"),
    *("irf 4, reps=39", "fevd 3", "granger y, effect=y2", "value_at_risk 0.05", "arch_test 3"),
]
SPECS = ESTIMATORS + FORMULAS + [f"y ~ x2 + {term}" for term in TERMS]
CELLS = ["", "NA", ".", "1,234.5", "(12)", "2.5%", "001", "2001-02-30", "31jan2001", "2001Q5", "9999-12-31", "Total"]
CELLS += ["inf", "true", "0000-00-00", "2001-01-31T25:00+99", "13/13/01", ";", "\r", "\ufeff", *NUMBERS, *SIGNS]
FIXTURES = Path(__file__).resolve().parents[1] / "tests/data/formats"  # formats that no dependency writes


def zipped(content: bytes) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("table.csv"), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


PACKERS = {".csv.gz": partial(gzip.compress, mtime=0), ".csv.bz2": bz2.compress, ".csv.xz": lzma.compress}
PACKERS |= {".csv.zst": partial(pa.compress, codec="zstd", asbytes=True), ".zip": zipped}


class Case(NamedTuple):
    suffix: str
    content: bytes


def tiny_table() -> pd.DataFrame:
    df = panel(320)
    awkward = {"gaps": df.x4.where(df.row % 3 > 0), "flat": 1.0, "void": np.nan, "huge": df.x5 * 1e200}
    awkward |= {"zoned": df.month.dt.tz_localize("Asia/Tokyo"), "fiscal": df.month.dt.to_period("Q-JUN")}
    awkward |= {"single": df.w.astype("float32"), "rating": pd.Categorical(df.sector, list("hgfedcbaz"), ordered=True)}
    awkward["long"] = df.firm + 2**60
    return df.assign(**awkward, flag=df.x5 > 0, count=df.row % 5).drop(columns="x5")


def mutated(rng: Random, text: str, words: Sequence[str], times: int) -> str:
    """Mostly like is swapped for like, so that many cases get past the parser."""
    tokens = TOKEN.findall(text) or [""]
    for _ in range(times):
        place, move = rng.randrange(len(tokens)), rng.random()
        swappable = [j for j, token in enumerate(tokens) if token in COLUMNS or token[-1:].isdigit()]
        if move < 0.55 and swappable:
            place = rng.choice(swappable)
            tokens[place] = rng.choice(COLUMNS + TERMS[:4] if tokens[place] in COLUMNS else NUMBERS)
        elif move < 0.7:
            tokens[place] = rng.choice(words)
        elif move < 0.8:
            tokens.insert(place, rng.choice(SIGNS))
        elif move < 0.9:
            tokens[place] = ""
        else:
            tokens[place:place] = tokens[place : place + rng.randint(1, 8)] * rng.choice([1, 1, 2, 100])
    return "".join(tokens)


def attempt(action: Callable[..., object], *arguments: object, **options: object) -> object:
    with contextlib.suppress(emf.EmfError):
        return action(*arguments, **options)


class Specs:
    """A spec, and then lines for its result, with a form feed between them."""

    def __init__(self) -> None:
        self.table, self.verbs = tiny_table(), [verb for verb in verbs() if verb != "plot"]
        self.words = [*COLUMNS, *NUMBERS, *FUNCTIONS, *estimators.ESTIMATORS, *TERMS, "true", "auto"]

    def value(self, rng: Random) -> str:
        listed = f"[{', '.join(rng.choices(NUMBERS, k=rng.randint(0, 3)))}]"
        return rng.choice([listed, *rng.choices(NUMBERS, k=3), rng.choice(COLUMNS), rng.choice(self.words)])

    def spec(self, rng: Random) -> str:
        spec = rng.choice(SPECS)
        rules = estimators.ESTIMATORS.get(spec.partition("(")[0], estimators.ESTIMATORS["ols"]).options
        if rng.random() < 0.2:
            call = f"{rng.choice(list(FUNCTIONS))}({rng.choice(COLUMNS)}{f', {self.value(rng)}' * rng.randint(0, 1)})"
            spec = spec.replace("~ ", f"~ {call} + ", 1)
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            spec += ", " + rng.choice([rng.choice(OPTIONS), f"{rng.choice(rules).name}({self.value(rng)})"])
        return mutated(rng, spec, self.words, rng.choice([0, 1, 1, 2, 4]))

    def line(self, rng: Random) -> str:
        if rng.random() < 0.4:
            return mutated(rng, rng.choice(VERB_LINES), self.words, rng.randint(0, 2))
        member = members()[verb := rng.choice(self.verbs)]
        names = list(inspect.signature(member).parameters)[1:] if callable(member) else []
        return f"{verb} " + ", ".join(f"{name}={self.value(rng)}" for name in names if rng.random() < 0.4)

    def make(self, rng: Random) -> Case:
        return Case(".txt", "\f".join([self.spec(rng), *(self.line(rng) for _ in range(6))]).encode())

    def run(self, path: Path) -> None:
        text, *lines = path.read_text().split("\f")
        define = {"both": "x2 + x3"}
        spec = emf.parse(text, define)
        assert attempt(emf.parse, str(spec)) == spec, "the canonical text reads as another spec"
        str(attempt(emf.explain, spec, self.table, panel=PANEL))
        fitted = emf.fit(spec, self.table, panel=PANEL)
        str(fitted)
        for line in lines:
            str(attempt(apply_verb, fitted if isinstance(fitted, emf.Result) else fitted[0], line))


class Configs:
    def __init__(self) -> None:
        self.specs = Specs()
        self.specs.table.to_csv("panel.csv", index=False)
        self.specs.table.groupby("month").y.mean().rename("index").to_frame().to_parquet("market.parquet")

    def document(self, rng: Random) -> dict[str, object]:
        table = {"file": [f"out/t.{rng.choice(['tex', 'md', 'csv', 'html', 'xlsx', 'docx'])}"], "models": ["a", "b.r"]}
        table |= {"digits": 2, "stars": False, "keep": ["x*"], "notes": "A note", "names": ["A", "B"]}
        summary = {"file": "out/s.md", "columns": ["y", "log(w)"], "by": "sector", "statistics": ["mean", "p5"]}
        slow = {"report": "out/r.html", "figure": {"file": "out/f.svg", "kind": "coefficients", "models": "a"}}
        return {
            "title": "A study",
            "data": ["panel.csv", {"file": "market.parquet", "on": {"month": "month"}, "keep": "matched", "as": "m"}],
            "panel": list(PANEL),
            "options": "level(0.9)",
            "define": {"both": "x2 + x3", "list": ["x1", "x2"], "cut": 2},
            "columns": {"size": "log(w)"},
            "labels": {"x1": "First"},
            "models": {
                "a": rng.choice(["fe(y ~ x1 + @both)"] * 4 + [self.specs.spec(rng)]),
                "b": {"spec": "re(y ~ x1 + @both)", "then": {"r": "with_errors robust", "t": "tidy"}},
            },
            "tests": {"effects": "hausman a b"},
            "output": {"table": table, "summary": summary, "json": "out/all.json"}
            | (slow if rng.random() < 0.03 else {}),
        }

    def make(self, rng: Random) -> Case:
        document, suffix = self.document(rng), rng.choice([".toml", ".yaml"])
        places = list(self.places(document))
        strays = [0, -1, 1.5, 10**30, float("nan"), True, "", " ", [], {}, [[]], [1], {"": ""}, "x" * 300, *SIGNS[::4]]
        for _ in range(rng.randint(0, 2)):
            (parent, key), (other, name) = rng.choices(places, k=2)
            text = mutated(rng, str(parent[key]), self.specs.words, 1)
            parent[key] = pickle.loads(pickle.dumps(rng.choice([rng.choice(strays), other[name], text])))
        text = tomlkit.dumps(document) if suffix == ".toml" else yaml.safe_dump(document, sort_keys=False)
        words = [*(str(key) for _, key in places), "&a ", "*a", "<<: ", "!!set ", "!!map ", "? ", "---\n", "2001-01-31"]
        return Case(suffix, mutated(rng, text, words, rng.choice([0, 0, 1, 3])).encode())

    def places(self, parent):
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            yield parent, key
            if isinstance(parent[key], dict | list):
                yield from self.places(parent[key])

    def run(self, path: Path) -> None:
        attempt(study.check, path)
        emf.run(path)


class Files:
    """Text is damaged cell by cell, the other formats byte by byte, and a workbook within its archive."""

    def __init__(self) -> None:
        df = tiny_table()[["y", "x1", "sector", "firm", "month", "gaps"]].iloc[::20]
        writers = WRITERS | {".xpt": lambda df, path: pyreadstat.write_xport(df, str(path))}
        self.samples = {path.suffix: path.read_bytes() for path in sorted(FIXTURES.glob("table.*"))}
        for suffix in (".parquet", ".feather", ".dta", ".xpt", ".xlsx"):
            writers[suffix](df, path := Path(f"sample{suffix}"))
            self.samples[suffix] = path.read_bytes()
        self.texts = [
            df.to_csv(index=False, float_format="%.3f", sep=mark, decimal=".,"[mark == ";"]) for mark in ",;\t| "
        ]
        self.texts.append(f"Missing data are indicated by -99.99\n\n{self.texts[0]}\n Annual\n{self.texts[0]}")

    def make(self, rng: Random) -> Case:
        if rng.random() < 0.5:
            text = mutated(rng, rng.choice(self.texts), CELLS, rng.choice([1, 3, 10, 40]))
            content = text.encode(rng.choice(["utf-8"] * 4 + ["utf-16", "cp1252"]), "replace")
            suffix = rng.choice([*PACKERS, *[".csv", ".txt"] * 8])
            content = PACKERS.get(suffix, bytes)(content)
            return Case(suffix, self.damaged(rng, content) if rng.random() < 0.2 else content)
        suffix, content = rng.choice(list(self.samples.items()))
        damage = self.rewritten if suffix in (".xlsx", ".xlsb", ".ods") else self.damaged
        return Case(suffix, damage(rng, content))

    def damaged(self, rng: Random, content: bytes) -> bytes:
        edited = bytearray(content)
        for _ in range(rng.choice([1, 1, 2, 8])):
            place, width = rng.randrange(len(content)), rng.choice([1, 1, 2, 4])
            patch = rng.choice([b"\0" * width, b"\xff" * width, rng.randbytes(width), rng.randbytes(width)])
            edited[place : place + width] = patch
        return bytes(edited[: rng.randrange(len(edited))] if rng.random() < 0.05 else edited)

    def rewritten(self, rng: Random, workbook: bytes) -> bytes:
        with zipfile.ZipFile(io.BytesIO(workbook)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
            for name in old.namelist():
                member = old.read(name)
                times = rng.randint(1, 3) if "sheet1" in name or name == "content.xml" else rng.random() < 0.1
                if name.endswith(".bin"):
                    new.writestr(name, self.damaged(rng, member) if times else member)
                else:
                    new.writestr(name, mutated(rng, member.decode(), CELLS, times))
        return buffer.getvalue()

    def run(self, path: Path) -> None:
        str(attempt(emf.summarize, path))
        str(attempt(emf.fit, "y ~ x1 + C(sector), cluster(firm)", path))
        str(emf.fit("y ~ gaps + year(month), nw(1)", path, panel=PANEL))


TARGETS = {"specs": Specs, "configs": Configs, "files": Files}
