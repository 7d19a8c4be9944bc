"""Several results from one call."""

import functools
import html
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import pandas as pd

from emfdsl.errors import EmfError, suggestion
from emfdsl.inference.tests import Test
from emfdsl.report.plots import plot
from emfdsl.results.record import pickled, record_of, test_record, write
from emfdsl.results.result import Result, members

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure

_MOST_PRINTED = 12


class UnknownModelError(EmfError, KeyError):
    """No model has the name asked for."""


class Results(Sequence[Result]):
    """Results in order, also indexed by name."""

    def __init__(self, results: Iterable[Result], notes: Iterable[str] = ()) -> None:
        self._results, self._notes = tuple(results), tuple(notes)
        self._by_name = {result.name: result for result in self._results}

    @property
    def names(self) -> list[str]:
        """The models' names."""
        return [result.name for result in self]

    @property
    def notes(self) -> list[str]:
        """Why any model that was asked for is not here."""
        return list(self._notes)

    def __len__(self) -> int:
        return len(self._results)

    @overload
    def __getitem__(self, key: int | str) -> Result: ...

    @overload
    def __getitem__(self, key: slice) -> "Results": ...

    def __getitem__(self, key: int | str | slice) -> "Result | Results":
        if isinstance(key, slice):
            return Results(self._results[key])
        if not isinstance(key, str):
            return self._results[key]
        if key not in self._by_name:
            raise UnknownModelError(f"There is no model called `{key}`.", hint=suggestion(key, self._by_name, "models"))
        return self._by_name[key]

    def __contains__(self, item: object) -> bool:
        return item in self._by_name if isinstance(item, str) else item in self._results

    def coef(self) -> pd.DataFrame:
        """Models by coefficients."""
        return pd.DataFrame([result.coef() for result in self], self.names)

    def se(self) -> pd.DataFrame:
        """Models by standard errors."""
        return pd.DataFrame(
            [result.se() if result.estimation.has_errors else pd.Series() for result in self], self.names
        )

    def tidy(self) -> pd.DataFrame:
        """One row for each model and coefficient."""
        return pd.concat([result.tidy() for result in self], keys=self.names, names=["model", "term"])

    def glance(self) -> pd.DataFrame:
        """Models by statistics."""
        return pd.DataFrame([result.glance() for result in self], self.names)

    def with_errors(self, errors: str) -> "Results":
        """Every model under other standard errors."""
        return Results((result.with_errors(errors) for result in self), self._notes)

    def plot(
        self, kind: str | None = None, labels: Mapping[str, str] | None = None, title: str | None = None
    ) -> "Figure":
        """The models in one figure; by default their coefficients."""
        return plot(self, kind=kind, labels=labels, title=title)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Any other method of Result, on every model: as Results, or else in a dictionary by name."""
        if not inspect.isfunction(method := members().get(name)):
            raise AttributeError(f"Several results have no `{name}`. Take one first: results[0].")
        methods = {result.name: getattr(result, name) for result in self}

        @functools.wraps(method)
        def on_each(*arguments: Any, **keywords: Any) -> Any:
            found = {model: each(*arguments, **keywords) for model, each in methods.items()}
            are_results = all(isinstance(each, Result) for each in found.values())
            return Results(found.values(), self._notes) if are_results else found

        return on_each

    def __dir__(self) -> list[str]:
        methods = {name for name, member in members().items() if inspect.isfunction(member)}
        return list({*super().__dir__(), *methods.intersection(*map(dir, self))})

    def to_dict(self) -> dict[str, Any]:
        """The results as plain JSON values."""
        return {"models": [result.to_dict() for result in self], "notes": self.notes}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the models' numbers and notes, and no rows, to one JSON file that `emf.load` opens."""
        return write(path, {"models": list(map(record_of, self)), **self._beside_models()})

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled("results", {"models": list(self), **self._beside_models()})

    def _beside_models(self) -> dict[str, Any]:
        """A study has tests between its models too."""
        if (tests := vars(self).get("tests")) is None:
            return {"notes": self.notes}
        records = {name: test_record(test) for name, test in tests.items() if isinstance(test, Test)}
        return {"notes": self.notes, "tests": records}

    def summary(self) -> str:
        """Every model's printed result."""
        return "\n\n\n".join([*map(repr, self), *self._notes])

    def __repr__(self) -> str:
        return "\n\n\n".join([*map(repr, self[:_MOST_PRINTED]), *self._closing_lines()])

    def _repr_html_(self) -> str:
        closing = [f"<p>{html.escape(line)}</p>" for line in self._closing_lines()]
        return "\n".join([*(result._repr_html_() for result in self[:_MOST_PRINTED]), *closing])

    def _closing_lines(self) -> list[str]:
        if len(self) <= _MOST_PRINTED:
            return self.notes
        return [f"… and {len(self) - _MOST_PRINTED:,} more models: see .coef(), .tidy() or .summary().", *self.notes]


if TYPE_CHECKING:

    class Fitted(Result, Results):  # type: ignore[misc]
        """What `fit` returns. The spec's text decides which it is, so a type checker must accept the use of either."""

        def with_errors(self, errors: str) -> "Fitted": ...
        def estimate(self, *arguments: Any, **keywords: Any) -> "Fitted": ...

        margins = elasticities = means = contrasts = pairwise = standardized = estimate

else:
    Fitted = Result | Results
