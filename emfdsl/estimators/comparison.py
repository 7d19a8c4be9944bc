"""The difference between two models' coefficients, with errors from their stacked scores (Weesie, 1999)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.sample import Sample, in_memory
from emfdsl.data.columns import Labels
from emfdsl.data.table import as_table
from emfdsl.errors import EmfError, listed
from emfdsl.estimators.periods import PeriodUnits
from emfdsl.expressions.scope import Scope
from emfdsl.inference.covariance import Covariance, covariance, describe, without
from emfdsl.inference.sandwich import RowUnits, Sandwich, Times, Units
from emfdsl.language.nodes import Name, Node
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Matrix, Rows
from emfdsl.numerics.threads import serial_blas
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result

_ONE_TABLE = "Fit both on one table, each with its own `where(...)`."


class _Union(NamedTuple):
    """The units of both models, and the place of each model's own among them."""

    units: Units
    places: tuple[Rows, Rows]

    @property
    def size(self) -> int:
        return int(max(each.max() for each in self.places)) + 1


class Difference(Result):
    def _recipe(self) -> None:
        """No one spec makes it, so its pickle holds only its numbers."""


@serial_blas()
def compare(first: Result, second: Result) -> Result:
    """Each coefficient that both models have, the first's less the second's. Their samples may overlap."""
    if not (isinstance(first, Result) and isinstance(second, Result)):
        raise EmfError("`compare` takes two single results.", hint="Pick each of several as `results[0]`.")
    models = first.in_memory("`compare`"), second.in_memory("`compare`")
    if not (names := [name for name in models[0].estimation.names if name in models[1].estimation.names]):
        own = "; the second has ".join(listed(each.estimation.names) for each in models)
        raise EmfError("The two models share no coefficient.", hint=f"The first has {own}.")
    errors, influences = _shared_errors(*models), [_influence(each, names) for each in models]
    union = _union(models, errors)
    scores = np.zeros((len(names), union.size))
    scores[:, union.places[0]] += influences[0]
    scores[:, union.places[1]] -= influences[1]
    robust = scores @ scores.T * union.size / (union.size - 1)
    sandwich = Sandwich.of_scores(np.eye(len(names)), scores, robust, union.units, count=union.size, uses_t=True)
    lacks_error = np.isnan(models[0].se()[names] + models[1].se()[names]).to_numpy()
    estimate = Estimate(
        title="Difference between models",
        names=names,
        coefficients=(models[0].coef()[names] - models[1].coef()[names]).to_numpy(),
        sandwich=sandwich,
        sample=Sample(Scope(as_table(pd.DataFrame(index=pd.RangeIndex(union.size))))),
        facts={"First": _described(models[0]), "Less": _described(models[1])},
        error_prefix="from the stacked scores",
        own_covariance=partial(_covariance, sandwich, names, lacks_error),
    )
    design = replace(models[0].design, settings=replace(models[0].design.settings, errors=errors))
    return Difference.of(design, estimate, models[0].rules)


def _described(result: Result) -> str:
    return "; ".join(filter(None, [result.overview.group, str(result.spec)]))


def _covariance(sandwich: Sandwich, names: list[str], lacks_error: Rows, errors: VcovSpec) -> Covariance:
    if errors != errors.analytic or errors.kind in ("hodrick", "conley"):
        raise EmfError(f"`compare` cannot stack these errors: {describe(errors)}.", hint="Use `cluster(...)` or `nw`.")
    found = covariance(sandwich, errors if errors.kind in ("cluster", "nw", "dk") else VcovSpec("hc1"), names)
    return replace(found, dense=without(found.matrix, lacks_error), factors=None) if lacks_error.any() else found


def _shared_errors(first: Result, second: Result) -> VcovSpec:
    """Of two numbers of lags, the greater serves for both."""
    errors = [each.design.errors for each in (first, second)]
    kinds = {("" if x.kind == "iid" or x.kind.startswith("hc") else x.kind, frozenset(x.clusters)) for x in errors}
    if len(kinds) > 1:
        cause = f"The two models have different clusters or kinds of errors: {', and '.join(map(describe, errors))}."
        raise EmfError(cause, hint='Give both the same, as by `with_errors("cluster(firm)")`.')
    lags = [each.covariance.lags for each in (first, second) if each.covariance.lags is not None]
    return replace(
        errors[0],
        lags=max(lags, default=None),
        wild=errors[0].wild or errors[1].wild,
        resampling=errors[0].resampling or errors[1].resampling,
    )


def _influence(result: Result, names: list[str]) -> Matrix:
    """Coefficients by units: how much each unit moves each."""
    estimate = result.estimation
    mapping = np.eye(len(estimate.names))[[estimate.names.index(name) for name in names]]
    while (derivation := estimate.derivation) and not (derivation.gradients and derivation.gradients.effects):
        mapping, estimate = mapping @ derivation.jacobian, derivation.source
    sandwich = estimate.sandwich
    is_own = estimate.derivation or estimate.own_covariance or sandwich.adjust or not sandwich.columns
    if is_own or not isinstance(sandwich.units, RowUnits | PeriodUnits):
        cause = f"The errors of this model ({result.estimation.title}) do not come from scores that can be stacked."
        raise EmfError(cause, hint="Fit one model with an interaction, and test that.")
    if len(sandwich.frequencies) and result.design.errors.kind != "cluster":
        raise EmfError("Under `frequencies`, `compare` needs clusters.", hint="Give both models `cluster(...)`.")
    return mapping @ sandwich.bread @ np.array(sandwich.columns) * sandwich.multiplier


def _union(models: tuple[Result, Result], errors: VcovSpec) -> _Union:
    first, second = (each.estimation.sandwich.units for each in models)
    if isinstance(first, PeriodUnits) and isinstance(second, PeriodUnits):
        if not first.panel.periods.levels.equals(second.panel.periods.levels):
            raise EmfError("The two models' tables have different periods.", hint=_ONE_TABLE)
        periods, places = _merged(first.periods, second.periods)
        return _Union(PeriodUnits(first.panel, periods), places)
    if not (isinstance(first, RowUnits) and isinstance(second, RowUnits)):
        raise EmfError("One model's observations are periods, and the other's are rows.", hint="Use one estimator.")
    samples = in_memory(first.sample), in_memory(second.sample)
    if _have_one_table(models, samples):
        rows, places = _merged(samples[0].positions, samples[1].positions)
        return _Union(RowUnits(Sample(samples[0].scope, rows)), places)
    if errors.kind == "cluster":  # within which no row need be recognised
        return _Union(_Stacked(samples), (np.arange(len(samples[0])), len(samples[0]) + np.arange(len(samples[1]))))
    return _Union(_Stacked(samples), _places_by_label(models, samples))


def _merged(first: Rows, second: Rows) -> tuple[Rows, tuple[Rows, Rows]]:
    is_used = np.zeros(max(first.max(), second.max()) + 1, bool)
    is_used[first] = is_used[second] = True
    places = np.cumsum(is_used) - 1
    return np.flatnonzero(is_used), (places[first], places[second])


def _have_one_table(models: tuple[Result, Result], samples: tuple[Sample, Sample]) -> bool:
    first, second = (each.scope.table for each in samples)
    if first is second:
        return True
    if len(first) != len(second) or not first.index.equals(second.index):
        return False
    return _are_same_rows(models, Sample(samples[0].scope), Sample(samples[1].scope))


def _are_same_rows(models: tuple[Result, Result], first: Sample, second: Sample) -> bool:
    """Whether all the columns that either model uses, and both tables have, agree."""
    nodes: list[Node] = [node for model in models for node in model.design.nodes if isinstance(node, Name)]
    nodes += [key for model in models if model.design.panel for key in model.design.scope.panel_keys]
    names = {
        name for node in nodes for name in node.names() if name in first.scope.table and name in second.scope.table
    }

    def values(sample: Sample, name: str) -> pd.Index:
        return pd.Index(sample.scope.table.column(name).values.array.take(sample.positions))

    return bool(names) and all(values(first, name).equals(values(second, name)) for name in names)


def _places_by_label(models: tuple[Result, Result], samples: tuple[Sample, Sample]) -> tuple[Rows, Rows]:
    """Two subsets of one DataFrame share the rows that have the same index."""
    labels = [each.scope.table.index[each.positions] for each in samples]
    if all(each.is_unique for each in labels):
        places = labels[0].get_indexer(labels[1])
        (shared,), (own,) = np.nonzero(places >= 0), np.nonzero(places < 0)
        if not len(shared) or _are_same_rows(models, samples[0].selected(places[shared]), samples[1].selected(shared)):
            places[own] = len(labels[0]) + np.arange(len(own))
            return np.arange(len(labels[0])), places
    cause = "The two models were fitted on different tables, and nothing says which of their rows are the same."
    raise EmfError(cause, hint=f"{_ONE_TABLE} Or cluster both by what identifies a row or a firm.")


@dataclass(frozen=True)
class _Stacked:
    """One table's rows and then another's. Their clusters are matched as they are printed."""

    samples: tuple[Sample, Sample]

    def clusters(self, grouping: Grouping) -> Codes:
        first, second = self.samples
        own = [RowUnits(each).clusters(grouping) for each in self.samples]
        assert isinstance(own[0], Codes) and isinstance(own[1], Codes)
        shared = first.codes_of(second, grouping)
        keys = np.append(own[0].values, np.where(shared >= 0, shared, own[0].count + own[1].values))
        return Labels.from_keys(keys, pd.RangeIndex(own[0].count + own[1].count)).codes

    def times(self, kind: str) -> Times:
        raise EmfError(f"`{kind}` needs both models' rows on one clock.", hint=_ONE_TABLE)
