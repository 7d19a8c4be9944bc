"""What a study has found so far, and what has failed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.errors import EmfError
from emfdsl.inference.tests import Test
from emfdsl.report.printing import is_figure
from emfdsl.report.tables import as_one_frame
from emfdsl.results.result import Result
from emfdsl.results.results import Results


@dataclass
class Findings:
    results: list[Result] = field(default_factory=list)
    by_name: dict[str, list[Result]] = field(default_factory=dict)  # of models, and of named outputs of `then`
    extras: dict[str, list[tuple[str, object]]] = field(default_factory=dict)  # each result's `then` lines
    frames: dict[str, pd.DataFrame | pd.Series] = field(default_factory=dict)  # named outputs of `then`
    tests: dict[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)  # each model that failed, and why
    missing_steps: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def all_notes(self) -> list[str]:
        return [*self.notes, *(f"Model {name} is missing: {cause}" for name, cause in self.missing.items())]

    def add_step(self, model: str, line: str, name: str, output: object) -> None:
        """What a line of the model's `then` gave. With a `name`, outputs and tests can call for it."""
        sources = [result.name for result in self.by_name[model]]
        # A verb that Results lacks is applied to each model; any other output follows the last.
        outputs = output if isinstance(output, dict) and list(output) == sources else {sources[-1]: output}
        for source, each in outputs.items():
            self.extras.setdefault(source, []).append((line, each))
        if not name:
            return
        if (frame := as_one_frame(output)) is not None:
            self.frames[name] = frame
        made = output if isinstance(output, Results) else outputs.values()
        self.by_name[name] = [
            each.named(name + source.removeprefix(model))
            for source, each in zip(sources, made, strict=False)
            if isinstance(each, Result)
        ]

    def called(self, name: str) -> list[Result]:
        """Empty if it failed."""
        if self.by_name.get(name) == []:
            raise EmfError(f"`{name}` is not a model, so it cannot stand beside models, in a figure or in a test.")
        if name in self.by_name:
            return self.by_name[name]
        failed = [*self.missing, *self.missing_steps]
        if any(name == each or name.startswith((f"{each}: ", f"{each}.")) for each in failed):
            return []
        return [Results(one for each in self.by_name.values() for one in each)[name]]

    def to_dict(self) -> dict[str, Any]:
        everything = Results(self.results, self.all_notes).to_dict()
        for model, result in zip(everything["models"], self.results, strict=True):
            if steps := self.extras.get(result.name):
                model["then"] = _plain(dict(steps))
        return everything | ({"tests": _plain(self.tests)} if self.tests else {})


def _plain(value: object) -> object:
    """As JSON values, with every digit. What is undefined is None."""
    match value:
        case Result() | Results():
            return value.to_dict()
        case Test():
            keys = ("hypothesis", "statistic", "df", "df_denominator", "pvalue")
            return _plain({key: getattr(value, key) for key in keys})
        case pd.DataFrame():
            return _plain({"columns": list(value), "index": list(value.index), "data": value.to_dict("split")["data"]})
        case pd.Series():
            return _plain({"name": value.name, "index": list(value.index), "data": list(value)})
        case Mapping():
            return {str(key): _plain(each) for key, each in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
    return _scalar(value.item() if isinstance(value, np.number | np.bool_) else value)


def _scalar(value: Any) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int | str):
        return value
    if is_figure(value) or pd.isna(value) is True:
        return None
    return value.isoformat() if isinstance(value, date) else str(value)
