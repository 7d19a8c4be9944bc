"""`mlogit`: an outcome whose levels have no order, with an equation for each but the base (McFadden, 1974)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.columns import Column, fill
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import level_text
from emfdsl.errors import EstimationError, SpecError, suggestion
from emfdsl.estimators.glm.estimator import odds_ratios
from emfdsl.estimators.likelihood.core import (
    Basis,
    Index,
    Likelihood,
    Local,
    Stratum,
    against_shares,
    options_of,
    totals_of,
)
from emfdsl.estimators.likelihood.rows import Levels, LevelsFit, probability_charts
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.language.arguments import constant
from emfdsl.language.options import OptionRule, Settings, VcovSpec
from emfdsl.language.spec import Option
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import Choice, Link

_MOST_LEVELS, _MOST_COEFFICIENTS = 100, 4000
_SAFE = 500  # an index beyond this may overflow


def fit(design: Design) -> Estimate:
    """Multinomial logit. `level::term` is the term's effect on the log-odds of that level against the base."""
    levels, asked = Levels.of(design, _MOST_LEVELS), design.settings.own["base"]
    asked = levels.labels.get(asked, asked)
    if asked is not None and asked not in levels.names:
        raise SpecError(
            f"The outcome has no level {asked} in the sample.", hint=suggestion(asked, levels.names, "levels")
        )
    base = 0 if asked is None else levels.names.index(asked)
    others = [place for place in range(len(levels.names)) if place != base]
    basis = Basis.of(design, design.equation.terms, levels.sample)
    if not 0 < (size := len(basis) * len(others)) <= _MOST_COEFFICIENTS:
        cause = f"The model has {size:,} coefficients, and may have 1 to {_MOST_COEFFICIENTS:,}."
        raise EstimationError(cause, hint="Merge some levels, or change the terms.")
    indices = [Index(place * len(basis), basis) for place in range(len(others))]
    chosen = [others.index(place) if place != base else None for place in range(len(levels.names))]
    choices = np.repeat(
        np.array([-1 if own is None else own for own in chosen], np.int8), totals_of(levels.strata).astype(int)
    )
    strata = [Stratum(slice(0, len(choices)), indices, partial(_local, choices))]
    totals = totals_of(levels.strata, basis.weights)
    start = np.outer(np.log(totals[others] / totals[base]), basis.fit_to(np.ones(len(levels.sample)))).ravel()
    maximum = Likelihood(strata, basis.weights, size).maximise(start)
    jacobian = np.kron(np.eye(len(others)), basis.to_written)
    values = jacobian @ maximum.point.parameters
    names = [f"{levels.names[place]}::{column.name}" for place in others for column in basis.columns]
    estimate = maximum.estimate("Multinomial logit", levels.sample, dict(zip(names, values, strict=True)), jacobian)
    coefficients = np.insert(values.reshape(len(others), -1), base, 0, axis=0)
    firsts = [None if own is None else own * len(basis) for own in chosen]
    predictors = (
        basis.predictor(
            design.equation.outcome,
            first=firsts[place] or 0,
            links={"response": _Share(basis.columns, coefficients, place)},
            equation=name,
            choice=Choice(place, firsts),
        )
        for place, name in enumerate(levels.names)
    )
    return replace(
        against_shares(estimate, totals),
        notes=levels.notes(design) + basis.notes + estimate.notes,
        facts={"Base": levels.names[base]},
        rows=LevelsFit(levels, partial(_probabilities, basis.columns, coefficients, levels.sample)),
        indices=() if maximum.flat.size else tuple(predictors),
        plots={} if maximum.flat.size else {"probability": probability_charts},
        methods={} if maximum.flat.size else {"odds_ratios": odds_ratios},
    )


def _local(choices: Array, rows: slice, *indices: Array) -> Local:
    """`choices` has each row's index, or -1 for the base."""
    is_chosen = choices[rows] == np.arange(len(indices), dtype=np.int8)[:, None]
    odds = np.array(indices)
    own = np.einsum("ji,ji->i", odds, is_chosen.astype(float))
    highest = odds.max(axis=0, initial=0) if odds.max() > _SAFE else 0.0
    np.exp(np.subtract(odds, highest, out=odds), out=odds)
    total = odds.sum(axis=0) + np.exp(-highest)
    shares = odds / total
    loglik = own - highest - np.log(total)
    information = {(a, b): shares[a] * ((a == b) - shares[b]) for a in range(len(shares)) for b in range(a + 1)}
    return Local(loglik, list(is_chosen - shares), information)


def _probabilities(columns: Sequence[Column], coefficients: Matrix, rows: Sample) -> Matrix:
    return scipy.special.softmax(coefficients @ fill(columns, rows), axis=0)


@dataclass(frozen=True)
class _Share(Link):
    """One level's probability, which depends on every equation's index."""

    columns: Sequence[Column]
    coefficients: Matrix  # levels by columns
    level: int
    rows: Sample | None = None
    is_monotone = False

    def on(self, rows: Sample) -> Link:
        return replace(self, rows=rows)

    def mean(self, index: Array) -> Array:
        assert self.rows is not None
        return np.where(np.isnan(index), np.nan, _probabilities(self.columns, self.coefficients, self.rows)[self.level])


def _read_base(option: Option, rule: OptionRule) -> str:
    node = rule.argument(option)
    return str(node) if constant(node) is None else level_text(constant(node))


def _equation(written: Written, settings: Settings) -> str:
    index = written.index(intercept="β0[level]", term="β{j}[level]·{name}")
    return f"log(P({written.outcome} = level) / P({written.outcome} = base)) = {index}"


register(
    Estimator(
        name="mlogit",
        title="Multinomial logit",
        usage='mlogit(choice ~ x1 + x2, base="none")',
        fit=fit,
        options=(
            OptionRule(
                "base", 'base="none"', "the level that the others are set against; by default the first", _read_base
            ),
            *options_of("mlogit"),
        ),
        plots=("probability",),
        equation=_equation,
        weighted_errors=VcovSpec("hc1"),
    )
)
