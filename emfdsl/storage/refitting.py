"""Fitting a pickle's model again, from the recipe that it holds."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from emfdsl.api.fitting import Request
from emfdsl.compiler.compile import Compiler, Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import DataError, EmfError, counted
from emfdsl.language.options import Settings
from emfdsl.language.spec import Spec
from emfdsl.numerics.jit import Rows
from emfdsl.results.numbers import significant
from emfdsl.results.origin import STEPS, Origin
from emfdsl.results.record import Record
from emfdsl.results.result import Result

_ROUNDING = 1e-6  # what iterations may differ by between machines and releases
_MOST_QUOTED = 3


def refit(recipe: Record) -> Result:
    fitted = Request.of(recipe["spec"]).fit(_OneModel(recipe))
    result = fitted if isinstance(fitted, Result) else fitted[0]
    result.design.shared.clear()
    result = replace(result, origin=Origin(result.design, is_narrowed=recipe["sample"] is not None))
    for method, arguments in recipe["steps"]:
        if method == "noting":
            result = result.noting(*arguments["notes"])
        elif method in STEPS:
            result = getattr(result, method)(**arguments)
        else:
            raise DataError(f"The pickle asks for `{method}`, which is no method that makes a result.")
    return result


class _OneModel(Compiler):
    """Of the groups of `by` it compiles only the recipe's, on the rows that it had."""

    def __init__(self, recipe: Record) -> None:
        if absent := [name for name, function in recipe["functions"].items() if function is None]:
            hint = f"Give it again: emf.load(path, functions={{{absent[0]!r}: ...}})."
            raise DataError(f"The spec calls `{absent[0]}`, a function of your own.", hint=hint)
        super().__init__(recipe["table"], recipe["functions"])
        self._recipe = recipe

    def designs(self, spec: Spec, settings: Settings, needs: Needs) -> Iterator[Design]:
        recipe, compiled = self._recipe, self._recipe["table"].designs
        if (key := (recipe["spec"], *map(id, recipe["functions"].values()))) not in compiled:
            designs = super().designs(spec, settings, needs)
            compiled[key] = {each.group: each for each in designs if isinstance(each, Design)}
        if (design := compiled[key].get(recipe["group"])) is None:
            raise DataError(f"The group {recipe['group']} has no rows to fit.")
        yield design if recipe["sample"] is None else _narrowed(design, *recipe["sample"])


def _narrowed(design: Design, positions: Rows, dropped_rows: Sequence[tuple[str, int]]) -> Design:
    sample = design.sample.without(("outside the stored sample", ~np.isin(design.sample.positions, positions)))
    return replace(
        design, sample=replace(sample, dropped_rows=tuple(dropped_rows)) if len(sample) == len(positions) else sample
    )


def refitted(stored: Result, release: str, fit: Callable[[], Result]) -> Result:
    """Today's result, with a note of what has changed; or else the stored numbers, with the reason."""
    try:
        result = fit().named(stored.name)
    except EmfError as error:
        reason = " ".join(filter(None, [error.cause, error.hint]))
        return stored.noting(f"These are the numbers that {release} stored. They cannot be found again: {reason}")
    return noting_changes(stored, result, f"corrections since {release} have")


def noting_changes(stored: Result, result: Result, cause: str) -> Result:
    if not (changes := list(_changes(stored, result))):
        return result
    if len(changes) > _MOST_QUOTED:
        changes[_MOST_QUOTED:] = [f"and {counted(len(changes) - _MOST_QUOTED, 'other number')}"]
    return result.noting(f"It was fitted again, and {cause} changed {'; '.join(changes)}.")


def _changes(old: Result, new: Result) -> Iterator[str]:
    if old.nobs != new.nobs:
        yield f"the observations from {old.nobs:,} to {new.nobs:,}"
    before, after = _numbers(old), _numbers(new)
    for name in before | after:
        if name not in before or name not in after:
            yield f"whether there is a coefficient `{name}`"
            continue
        (estimate, error), noise = before[name], 1e-3 * _ROUNDING * np.nan_to_num(before[name][1])
        yield from _change(f"the coefficient of `{name}`", estimate, after[name][0], noise)
        yield from _change(f"the standard error of `{name}`", error, after[name][1], 0)
    for name, value in old.estimation.statistics.items():
        if name in new.estimation.statistics:
            yield from _change(f"`{name}`", value, new.estimation.statistics[name], 1e-12)


def _numbers(result: Result) -> dict[str, tuple[float, float]]:
    pairs = zip(result.estimation.coefficients, result.covariance.errors, strict=True)
    return dict(zip(result.estimation.names, pairs, strict=True))


def _change(what: str, old: float, new: float, noise: float) -> Iterator[str]:
    if not (math.isclose(old, new, rel_tol=_ROUNDING, abs_tol=noise) or (math.isnan(old) and math.isnan(new))):
        first, second = ("missing" if math.isnan(value) else significant(value, 7) for value in (old, new))
        yield f"{what} from {first} to {second}"
