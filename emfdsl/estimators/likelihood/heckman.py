"""`heckman`: an outcome that is seen only in the rows that a probit chooses (Heckman, 1979)."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.columns import has_fitted_level
from emfdsl.compiler.compile import Needs, unusable_value
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError, EstimationError, SpecError
from emfdsl.estimators.glm.families import PROBIT, Outcome
from emfdsl.estimators.likelihood.core import (
    Basis,
    Index,
    Likelihood,
    Local,
    Maximum,
    NoMaximumError,
    Stratum,
    binary,
    by_stratum,
    options_of,
    totals_of,
)
from emfdsl.estimators.likelihood.rows import MeanFit
from emfdsl.estimators.likelihood.tobit import LOG_ROOT_TWO_PI
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.inference.covariance import without
from emfdsl.inference.tests import Test
from emfdsl.language.conventions import UnknownRuleError
from emfdsl.language.nodes import label
from emfdsl.language.options import Settings, VcovSpec, choice
from emfdsl.language.spec import Spec
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.least_squares import Solution, solve
from emfdsl.numerics.sums import product
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result

_AUXILIARY = ("/rho", "/sigma", "/lambda")
_LARGEST_TANGENT = 70  # ρ/√(1 − ρ²), where ρ is 0.9999
_STARTS = (-0.7, 0.0, 0.7)  # of ρ, beside the two-step estimate, as the likelihood may have several peaks
_MOST_ROWS_FOR_STARTS = 20_000


@dataclass(frozen=True)
class _Sample:
    """The chosen rows come first. The outcome is in units of its own spread."""

    rows: Sample
    strata: list[slice]
    x: Basis
    z: Basis
    y: Floats
    origin: float
    unit: float

    @classmethod
    def of(cls, design: Design) -> "_Sample":
        (main, selection), sample = design.equations, design.sample
        chosen = Outcome.of(selection.outcome, sample, PROBIT).numbers
        lacking = [each for node in main.variables() for each in unusable_value(sample.scope, node)]
        is_chosen = sample.numbers(chosen) == 1
        sample = sample.without(
            *((f"{cause} in a chosen row", sample.take(mask) & is_chosen) for cause, mask in lacking)
        )
        sample, strata = by_stratum(sample, (sample.numbers(chosen) == 0).astype(np.int32), 2)
        seen = sample.selected(np.arange(strata[0].stop))
        if len(seen) < 3 or not np.ptp(y := seen.numbers(main.outcome)):
            cause = f"`{main.outcome}` does not vary in the {len(seen):,} chosen rows that have it."
            raise DataError(cause, main.outcome.span, "The outcome's equation comes first, and then the selection's.")
        refuse_extreme(y)
        origin, unit = y.mean() if main.terms.intercept else 0.0, y.std()
        x, z = Basis.of(design, main.terms, seen), Basis.of(design, selection.terms, sample)
        return cls(sample, strata, x, z, (y - origin) / unit, origin, unit)


def fit(design: Design) -> Estimate:
    """Selection: the first formula's outcome is seen only where the second's is 1, and their errors may correlate."""
    data = _Sample.of(design)
    probit = _probit(data, design)
    first = _TwoSteps.of(data, probit)
    names = [
        f"{label(equation.outcome)}::{column.name}"
        for equation, basis in zip(design.equations, (data.x, data.z), strict=True)
        for column in basis.columns
    ]
    is_two_step = design.settings.own["method"] == "twostep"
    estimate = first.estimate(names) if is_two_step else _by_likelihood(data, first, names)
    values, (main, selection) = estimate.coefficients, design.equations
    indices = (
        data.x.predictor(main.outcome, equation=label(main.outcome), population=_predictable(data)),
        data.z.predictor(
            selection.outcome, first=len(data.x), links={"response": PROBIT}, equation=label(selection.outcome)
        ),
    )
    has_exclusion = set(selection.terms.terms) - set(main.terms.terms)
    caution = (
        "Every term of the selection equation is also the outcome's, so only the normal shape identifies the model."
    )
    statistics = dict(zip(("rho", "sigma", "lambda"), values[-3:], strict=True))
    return replace(
        estimate,
        statistics=estimate.statistics | statistics | {"chosen": data.x.sample.observations},
        shown={"chosen": "Chosen", "rho": "ρ", "sigma": "σ", "lambda": "λ"} | estimate.shown,
        notes=[*data.x.notes, *data.z.notes, *estimate.notes, *([] if has_exclusion else [caution])],
        rows=MeanFit(indices[0], values),
        indices=indices,
        tests=partial(_tests, [name for name in names[: len(data.x)] if not name.endswith("::Intercept")]),
        tests_slopes=False,
    )


def _predictable(data: _Sample) -> Sample:
    """The rows, chosen or not, that have the outcome's regressors, at levels that some chosen row has."""
    rows, is_lost = data.rows, np.zeros(len(data.rows), bool)
    for part in {part for column in data.x.written for part in column.parts}:
        for _, mask in unusable_value(rows.scope, part.node):
            is_lost |= rows.take(mask)
        if part.is_categorical:
            is_lost |= ~has_fitted_level(data.x.sample, rows, part.node)
    return rows.selected(np.flatnonzero(~is_lost))


def _probit(data: _Sample, design: Design) -> Maximum:
    indices = (Index(0, data.z),)
    strata = [
        Stratum(rows, indices, partial(binary, PROBIT, side)) for rows, side in zip(data.strata, (1, -1), strict=True)
    ]
    maximum = Likelihood(strata, data.z.weights, len(data.z)).maximise(np.zeros(len(data.z)))
    if maximum.flat.size:
        lost = [
            f"`{x.name}`"
            for x, gone in zip(data.z.columns, maximum.are_infinite(data.z.to_written), strict=True)
            if gone
        ]
        cause = (
            f"`{design.equations[1].outcome}` is perfectly predicted in some rows (separation), by {', '.join(lost)}."
        )
        raise EstimationError(cause, hint="Remove the term, or leave out those rows.")
    return maximum


@dataclass(frozen=True)
class _TwoSteps:
    """Least squares with the inverse Mills ratio as the last regressor."""

    data: _Sample
    probit: Maximum
    regressors: Matrix
    shrinkage: Floats  # minus the ratio's derivative in the probit's index
    solution: Solution

    @classmethod
    def of(cls, data: _Sample, probit: Maximum) -> "_TwoSteps":
        _, mills, shrinkage = PROBIT.of_success(data.z.index(probit.point.parameters)[: len(data.y)])
        regressors = np.vstack([data.x.orthonormal().values, mills])
        solution = solve(regressors, data.y, data.z.weights[: len(mills)], np.full(len(regressors), 1e-12 * len(mills)))
        if len(solution.kept) < len(regressors) or len(mills) <= len(regressors):
            cause = (
                "The chance of being chosen adds nothing to the outcome's own terms, so selection is not identified."
            )
            raise EstimationError(cause, hint="Add a term that moves the selection and not the outcome.")
        return cls(data, probit, regressors, shrinkage, solution)

    @property
    def sigma(self) -> float:
        weights = self.data.z.weights[: len(self.shrinkage)]
        squares = self.solution.residuals**2 + self.solution.coefficients[-1] ** 2 * self.shrinkage
        return math.sqrt(np.average(squares, weights=weights if len(weights) else None))

    def estimate(self, names: list[str]) -> Estimate:
        data, solution, sigma, seen = self.data, self.solution, self.sigma, len(self.shrinkage)
        weights, slope = data.z.weights[:seen], solution.coefficients[-1]
        rho = slope / sigma
        if abs(rho) >= 1:
            raise _at_boundary(rho)
        inverse, z = (
            solution.root @ solution.root.T,
            np.asarray(data.z.orthonormal().values)[:, :seen],
        )
        through = (
            inverse @ (self.regressors * product(weights, slope * self.shrinkage)) @ z.T
        )  # the probit's effect on it
        own = (self.regressors * product(weights, sigma**2 - slope**2 * self.shrinkage)) @ self.regressors.T
        joined = np.block([[np.eye(len(inverse)), through], [np.zeros_like(through.T), np.eye(len(z))]])
        order = [*range(len(data.x)), *range(len(inverse), len(joined)), len(data.x)]
        to_written = scipy.linalg.block_diag(data.unit * data.x.to_written, data.unit, data.z.to_written)[order]
        mapping = np.insert(to_written @ joined, [-1, -1], 0, axis=0)
        mapping[-3:-1] = np.nan  # ρ and σ are by-products here, with no errors
        values = to_written @ np.append(solution.coefficients, self.probit.point.parameters)
        values = np.insert(values, -1, [rho, sigma * data.unit])
        values[0] += data.origin
        scores = np.pad(self.regressors * product(weights, solution.residuals), [(0, 0), (0, len(data.rows) - seen)])
        scores = np.vstack([scores, self.probit.likelihood.scores(self.probit.point.parameters)])
        known, is_known = np.nan_to_num(mapping), ~np.isnan(mapping[:, 0])
        sandwich = replace(
            self.probit.sandwich(data.rows, np.eye(len(z))),
            bread=known @ scipy.linalg.block_diag(inverse, self.probit.inverse),
            columns=list(scores),
            classical=known @ scipy.linalg.block_diag(inverse @ own @ inverse, self.probit.inverse) @ known.T,
            regressors=(),
            adjust=partial(without, is_missing=~is_known),
        )
        return Estimate(
            title="Heckman selection, in two steps",
            names=[*names, *_AUXILIARY],
            coefficients=values,
            sandwich=sandwich,
            sample=data.rows,
            auxiliary=len(_AUXILIARY),
        )


def _by_likelihood(data: _Sample, first: _TwoSteps, names: list[str]) -> Estimate:
    """The parameters are β/σ, the probit's, 1/σ, and ρ/√(1 − ρ²)."""
    own, count = len(data.x), len(data.x) + len(data.z)
    indices = Index(0, data.x), Index(own, data.z), Index(count), Index(count + 1)
    strata = [
        Stratum(data.strata[0], indices, partial(_chosen, data.y)),
        Stratum(data.strata[1], indices[1:2], partial(binary, PROBIT, -1)),
    ]
    maximum, notes = _highest_peak(Likelihood(strata, data.z.weights, count + 2), first)
    parameters = maximum.point.parameters
    precision, tangent = parameters[-2:]
    sigma, rho, rho_slope = data.unit / precision, tangent / math.hypot(1, tangent), math.hypot(1, tangent) ** -3
    jacobian = scipy.linalg.block_diag(sigma * data.x.to_written, data.z.to_written, np.zeros((3, 2)))
    values = jacobian @ parameters
    values[-3:] = rho, sigma, rho * sigma
    jacobian[:own, -2], jacobian[-2:, -2] = -values[:own] / precision, -values[-2:] / precision
    jacobian[-3, -1], jacobian[-1, -1] = rho_slope, sigma * rho_slope
    values[0] += data.origin
    maximum = maximum.shifted(-totals_of(data.strata, data.z.weights)[0] * math.log(data.unit))
    named = dict(zip([*names, *_AUXILIARY], values, strict=True))
    estimate = maximum.estimate("Heckman selection", data.rows, named, jacobian, len(_AUXILIARY))
    return replace(estimate, notes=estimate.notes + notes)


def _highest_peak(likelihood: Likelihood, first: _TwoSteps) -> tuple[Maximum, list[str]]:
    """Among those inside the boundary of ρ; with a note if the likelihood is higher still at the boundary."""
    data, sigma, peaks, strays = first.data, first.sigma, [], []
    usual = float(np.clip(first.solution.coefficients[-1] / sigma, -0.9, 0.9))
    for rho in (usual, *(_STARTS if len(data.rows) <= _MOST_ROWS_FOR_STARTS else ())):
        slopes = data.x.fit_to(data.y - rho * sigma * first.regressors[-1])
        start = np.r_[slopes / sigma, first.probit.point.parameters, 1 / sigma, rho / math.sqrt(1 - rho**2)]
        try:
            maximum = likelihood.maximise(start)
        except NoMaximumError as error:
            strays.append(error.parameters)
            continue
        if maximum.flat.size or abs(maximum.point.parameters[-1]) > _LARGEST_TANGENT:
            strays.append(maximum.point.parameters)
        else:
            peaks.append(maximum)
    edges = [likelihood.at(each) for each in strays if abs(each[-1]) > 10]
    if not peaks:
        raise _at_boundary(edges[0].parameters[-1]) if edges else NoMaximumError(np.empty(0))
    best = max(peaks, key=lambda each: round(each.point.loglik, 6))
    note = "This is a local maximum: the likelihood is higher where ρ reaches 1 or -1. Compare `method=twostep`."
    return best, [note] if any(each.loglik > best.point.loglik for each in edges) else []


def _chosen(y: Floats, rows: slice, index: Array, selection: Array, precision: float, tangent: float) -> Local:
    """The outcome's density, times the chance of being chosen given its residual."""
    own, secant = y[rows], math.hypot(1, tangent)
    residuals = precision * own - index
    loglik, score, curvature = PROBIT.of_success(secant * selection + tangent * residuals)
    of_margin = (-tangent, secant, tangent * own, tangent / secant * selection + residuals)
    information = {(a, b): curvature * of_margin[a] * of_margin[b] for a in range(4) for b in range(a + 1)}
    for pair, term in {(0, 0): 1.0, (2, 0): -own, (2, 2): own**2 + precision**-2}.items():
        information[pair] += term
    for other, second in enumerate((-1.0, tangent / secant, own, selection / secant**3)):
        information[3, other] -= score * second
    scores = [score * each for each in of_margin]
    scores[0], scores[2] = scores[0] + residuals, scores[2] + 1 / precision - residuals * own
    return Local(loglik + np.log(precision) - LOG_ROOT_TWO_PI - residuals**2 / 2, scores, information)


def _at_boundary(sign: float) -> EstimationError:
    cause = f"The errors' correlation reaches {math.copysign(1, sign):.0f}, so there is no estimate."
    hint = "Try the other `method`, or add a term that moves the selection and not the outcome."
    return EstimationError(cause, hint=f"{hint} If the outcome itself decides the selection, use `tobit`.")


def _tests(slopes: list[str], result: Result) -> dict[str, Test]:
    whole, names = result.with_auxiliary, result.with_auxiliary.estimation.names
    place = names.index("/lambda" if result.design.settings.own["method"] == "twostep" else "/rho")
    selection = whole.covariance.of(np.array([place])).test(
        "There is no selection", whole.estimation.coefficients[[place]]
    )
    joint = {"chi2": result.reference.test_of_slopes(result, list(map(names.index, slopes)))} if slopes else {}
    return joint | {"selection": selection}


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    if spec.formulas[0].outcome == spec.formulas[1].outcome:
        hint = f"Write `not missing({spec.formulas[0].outcome})` as the second outcome."
        raise SpecError("The second formula's outcome says which rows are chosen.", spec.span, hint)
    is_plain = settings.errors.kind == "iid" and not settings.weights
    if settings.own["method"] == "twostep" and settings.conventions.command and not is_plain:
        raise UnknownRuleError(
            "Stata's `heckman, twostep` has no weights or robust errors.", spec.span, "Remove `conventions`."
        )
    return {}


def _equation(written: Written, settings: Settings) -> str:
    if not written.place:
        return f"{written.outcome} = {written.index('ε')}, seen only in the chosen rows"
    index = written.index("u", intercept="γ0", term="γ{j}·{name}")
    return f"{written.outcome} holds, and the row is chosen, where {index} > 0; ε and u are normal and correlated"


register(
    Estimator(
        name="heckman",
        title="Heckman selection",
        usage="heckman(y ~ x, chosen ~ x + z, method=ml)",
        fit=fit,
        options=(choice("method", ("ml", "twostep"), "maximum likelihood, or two steps"), *options_of("heckman")),
        needs=Needs(optional_equations=1),
        formulas=range(2, 3),
        equation=_equation,
        describe=_describe,
        weighted_errors=VcovSpec("hc1"),
    )
)
