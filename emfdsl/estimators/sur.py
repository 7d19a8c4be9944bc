"""Seemingly unrelated regressions (Zellner, 1962)."""

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import lay_out
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design, Equation
from emfdsl.compiler.sample import Sample
from emfdsl.data.labels import level_text
from emfdsl.errors import DataError, EmfError, EstimationError, SpecError, counted
from emfdsl.estimators.linear.period_means import PeriodUnits
from emfdsl.estimators.linear.regression import linear_fit, regress
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.sandwich import RowUnits, Sandwich, Units
from emfdsl.inference.tests import Test
from emfdsl.language.effects import Grouping
from emfdsl.language.nodes import label
from emfdsl.language.options import OptionRule, read_grouping, standard
from emfdsl.numerics.codes import compacted
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.sums import combination, cross_products, product
from emfdsl.results.estimate import Estimate
from emfdsl.results.result import Result

_MOST_COEFFICIENTS = 10_000


@dataclass(frozen=True)
class _Member:
    """One equation. Every member's sample has the same observations, in the same order."""

    name: str
    equation: Equation
    sample: Sample


@dataclass(frozen=True)
class _SystemFit:
    members: list[_Member]
    errors: Matrix
    is_stacked: bool  # each equation has rows of its own

    def fitted(self) -> pd.Series | pd.DataFrame:
        return self._indexed(
            np.array([m.sample.numbers(m.equation.outcome) for m in self.members]) - self.errors, "fitted"
        )

    def residuals(self) -> pd.Series | pd.DataFrame:
        return self._indexed(self.errors, "resid")

    def effects(self) -> dict[str, pd.Series]:
        raise EmfError("This model absorbs no effects.")

    def _indexed(self, values: Matrix, name: str) -> pd.Series | pd.DataFrame:
        if self.is_stacked:
            rows = np.concatenate([member.sample.positions for member in self.members])
            return Sample(self.members[0].sample.scope, rows).series(values.ravel(), name)
        return pd.concat([m.sample.series(each, m.name) for m, each in zip(self.members, values, strict=True)], axis=1)


def fit(design: Design) -> Estimate:
    """Seemingly unrelated regressions by two-step GLS: several formulas, or one for each level of `across`."""
    across = design.settings.own["across"]
    sample, members, units = _by_level(design, across) if across else _by_formula(design)
    estimates = [_alone(design, member) for member in members]
    fits = list(map(linear_fit, estimates))
    names = [f"{member.name}::{name}" for member, each in zip(members, estimates, strict=True) for name in each.names]
    if len(names) > _MOST_COEFFICIENTS:
        raise EstimationError(f"The system has {len(names):,} coefficients; the limit is {_MOST_COEFFICIENTS:,}.")
    scales = [np.sqrt(each.weights) for each in fits]
    bases = [product(column, scale) for each, scale in zip(fits, scales, strict=True) for column in each.solution.basis]
    gram = cross_products(
        [*bases, *(product(each.solution.residuals, scale) for each, scale in zip(fits, scales, strict=True))]
    )
    count, rows = len(names), len(members[0].sample)
    spread = gram[count:, count:] / rows
    precision = _inverse_of(spread, rows)

    # GLS is a correction to least squares, solved where each equation's columns are orthonormal.
    owner = np.repeat(np.arange(len(fits)), [len(each.names) for each in estimates])
    whitener, root = _block_diagonal([f.solution.whitener for f in fits]), _block_diagonal([f.root for f in fits])
    inverse = np.linalg.inv(whitener.T @ (gram[:count, :count] * precision[np.ix_(owner, owner)]) @ whitener)
    step = inverse @ whitener.T @ (gram[:count, count:] * precision[owner]).sum(axis=1)
    on_basis = whitener @ step
    errors = np.array(
        [
            each.solution.residuals - combination(each.solution.basis, on_basis[owner == j], rows)
            for j, each in enumerate(fits)
        ]
    )
    weighted = np.array([product(each, scale) for each, scale in zip(errors, scales, strict=True)])
    multipliers = precision @ weighted
    scores = [column * multipliers[j] for column, j in zip(bases, owner, strict=True)]
    sandwich = Sandwich(
        root @ inverse @ whitener.T,
        scores,
        np.ones(rows),
        root @ inverse @ root.T,
        units,
        int(np.bincount(owner).max()),
        uses_t=False,
    )

    labels = [member.name for member in members]
    unexplained = np.einsum("ij,ij->i", weighted, weighted) / (rows * np.diag(spread))  # relative to least squares
    r2 = {
        f"r2::{name}": 1 - ratio * (1 - each.statistics["r2"])
        for name, ratio, each in zip(labels, unexplained, estimates, strict=True)
    }
    deviations = np.sqrt(np.diag(spread))
    return Estimate(
        "Seemingly unrelated regressions",
        names,
        np.concatenate([each.coefficients for each in estimates]) + root @ step,
        sandwich,
        sample,
        {"equations": len(members), "rows_each": rows, **r2},
        {"equations": "Equations", **{key: f"R² of {key[4:]}" for key in itertools.islice(r2, 12)}},
        [f"In {name}: {note}" for name, each in zip(labels, estimates, strict=True) for note in each.notes],
        rows=_SystemFit(members, errors, bool(across)),
        tables={"correlations": pd.DataFrame(spread / deviations / deviations[:, None], labels, labels)},
        tests=_independence,
    )


def _by_formula(design: Design) -> tuple[Sample, list[_Member], Units]:
    if len(design.equations) < 2:
        mend = "Write `sur(y1 ~ x, y2 ~ z)`, or `sur(y ~ x, across=firm)`."
        raise SpecError("A system needs at least two equations.", design.spec.span, mend)
    seen: Counter[str] = Counter()
    members = []
    for equation in design.equations:
        seen[name := label(equation.outcome)] += 1
        members.append(_Member(name + f"_{seen[name]}" * (seen[name] > 1), equation, design.sample))
    return design.sample, members, RowUnits(design.sample)


def _by_level(design: Design, across: Grouping) -> tuple[Sample, list[_Member], Units]:
    if len(design.equations) > 1:
        raise SpecError("With `across`, `sur` takes one formula.", across.span)
    panel = design.scope.panel("`sur(..., across=)`")
    all_periods = panel.periods.codes
    sample = design.sample.without((f"`{panel.time_name}` is missing", design.sample.take(all_periods.values) < 0))
    groups, periods = sample.codes(across), compacted(sample.take(all_periods.values), all_periods.count)[0]
    if groups.count < 2 or not groups.identifies_rows_with(periods):
        cause = f"`{across}` must have several levels, each with one row for each `{panel.time_name}`."
        raise DataError(cause, across.span, "Name the panel's entity, and drop or combine repeated rows.")
    sample = sample.without((f"in a period that some `{across}` lacks", (periods.sizes < groups.count)[periods.values]))
    periods, period_codes = compacted(sample.take(all_periods.values), all_periods.count)
    order = sample.codes(across).crossed(periods).order().reshape(groups.count, periods.count)
    names = [
        ", ".join(map(level_text, level if isinstance(level, tuple) else [level])) for level in sample.levels(across)
    ]
    members = [_Member(name, design.equation, sample.selected(rows)) for name, rows in zip(names, order, strict=True)]
    return sample, members, PeriodUnits(panel, period_codes)


def _alone(design: Design, member: _Member) -> Estimate:
    terms = member.equation.terms
    arguments = (member.sample, (), design.settings.weights, terms.intercept)
    workspace = design.shared.get(("workspace", *arguments), lambda: Workspace(*arguments))
    columns, notes = lay_out(terms, member.sample)
    try:
        estimate = regress("", workspace, member.equation.outcome, columns)
    except EstimationError as error:
        raise EstimationError(f"In the equation for {member.name}: {error.cause}", error.span, error.mend) from None
    estimate.notes.extend(notes)
    return estimate


def _inverse_of(spread: Matrix, rows: int) -> Matrix:
    deviations = np.sqrt(np.diag(spread))
    if not deviations.all() or np.linalg.eigvalsh(correlations := spread / deviations / deviations[:, None])[0] < 1e-11:
        cause = f"The residuals of the {len(spread):,} equations are collinear, over {counted(rows, 'observation')}."
        mend = "A system needs more observations than equations. If the outcomes add up to a constant, leave one out."
        raise EstimationError(cause, mend=mend)
    return np.linalg.inv(correlations) / deviations / deviations[:, None]


def _block_diagonal(blocks: list[Array]) -> Matrix:
    from scipy.linalg import block_diag

    return block_diag(*blocks)


def _independence(result: Result) -> dict[str, Test]:
    correlations = result.correlations().to_numpy()
    pairs = correlations[np.triu_indices(len(correlations), 1)]
    statistic = result.estimation.statistics["rows_each"] * float(pairs @ pairs)
    return {"breusch_pagan": Test("The equations' errors are uncorrelated (Breusch-Pagan)", statistic, len(pairs))}


register(
    Estimator(
        name="sur",
        title="Seemingly unrelated regressions",
        usage="sur(y1 ~ x, y2 ~ x + z)",
        fit=fit,
        options=(
            OptionRule("across", "across=firm", "one equation for each level", read_grouping),
            *standard("iid", "robust", "cluster", "nw", "weights"),
        ),
        needs=Needs(panel=None),
        formulas=range(1, 1001),
    )
)
