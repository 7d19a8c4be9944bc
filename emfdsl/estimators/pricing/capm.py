"""The two-pass test of a factor model (Fama and MacBeth, 1973; Shanken, 1992)."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, SpecError, counted
from emfdsl.estimators.equations import Written
from emfdsl.estimators.linear.period_means import PeriodUnits, mean_over_periods, over_time
from emfdsl.estimators.pricing.assets import Assets
from emfdsl.estimators.pricing.factors import plain_terms, refuse_collinear
from emfdsl.estimators.pricing.first_pass import FirstPass
from emfdsl.estimators.pricing.plots import security_market_line
from emfdsl.estimators.pricing.second_pass import SecondPass
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.covariance import covariance
from emfdsl.inference.sandwich import Sandwich
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import Name, Node, label
from emfdsl.language.options import OptionRule, Settings, flag, read_expression, standard, whole_number
from emfdsl.language.spec import Option
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.results.estimate import Estimate
from emfdsl.results.result import Result


@dataclass(frozen=True)
class _Premia:
    coefficients: Array
    sandwich: Sandwich
    factor_means: pd.Series
    gaps: Array  # each premium less its factor's mean
    of_gaps: Sandwich


def fit(design: Design) -> Estimate:
    """The two-pass test: each asset's betas over time, then their premia across assets, period by period.

    Data is long, with a panel, or wide, with a column for each asset: `capm(cols("S?V?") ~ mkt, rf=rf)`.
    """
    own, factors = design.settings.own, plain_terms(design.equation.terms, "factor")
    if not factors:
        raise SpecError("`capm` needs at least one factor.", design.spec.span, "Write `capm(ret ~ mkt)`.")
    factor_names, assets = list(map(label, factors)), Assets.of(design, factors)
    first = FirstPass.of(assets, factor_names, None if own["window"] else own["min"])
    second = SecondPass.of(design, assets, first)
    units = PeriodUnits(assets.panel, assets.period_codes[second.periods])
    premia = _premia(second, assets.factors[:, second.periods], factor_names, units, own["shanken"])
    grs, grs_notes = first.grs(assets)
    r2_label = "Average R²" if design.equation.terms.intercept else "Average raw R²"
    return Estimate(
        title="Two-pass factor model",
        names=second.names,
        coefficients=premia.coefficients,
        sandwich=premia.sandwich,
        sample=assets.sample if assets.is_wide else assets.sample.without(*second.losses),
        statistics={"periods": len(second.periods), "assets": len(second.return_means), "r2": second.r2},
        shown={"periods": "Periods (T)", "assets": "Assets", "r2": r2_label},
        notes=[*_lost_cells(design, assets, second), *grs_notes],
        tables={
            "periods": pd.DataFrame(second.slopes, units.index(), second.names),
            "betas": first.betas,
            "alphas": first.alphas,
        },
        plots={
            "sml": partial(security_market_line, second.regressor_means, second.return_means, premia.factor_means),
            "periods": over_time,
        },
        error_prefix="Fama-MacBeth" + " with Shanken's correction" * own["shanken"],
        facts=_facts(own["window"], premia.factor_means),
        observations=second.observations,
        tests=partial(_hypotheses, premia, grs),
        tests_slopes=False,
    )


def _premia(second: SecondPass, factors: Matrix, names: list[str], units: PeriodUnits, shanken: bool) -> _Premia:
    priced = [second.names.index(name) for name in names]
    means, sandwich = mean_over_periods(second.slopes, units)
    gaps, of_gaps = mean_over_periods(second.slopes[:, priced] - factors.T, units)
    if shanken:
        refuse_collinear(factors)
        spread, of_factors = np.atleast_2d(np.cov(factors)), np.zeros((len(means), len(means)))
        of_factors[np.ix_(priced, priced)] = spread / len(second.periods)
        inflation = float(means[priced] @ np.linalg.solve(spread, means[priced]))
        sandwich = replace(sandwich, adjust=partial(_shanken, inflation, of_factors))
        of_gaps = replace(of_gaps, adjust=partial(_shanken, inflation, 0.0))  # the factors' own noise has cancelled
    return _Premia(means, sandwich, pd.Series(factors.mean(axis=1), names), gaps, of_gaps)


def _shanken(inflation: float, of_factors: Matrix | float, matrix: Matrix) -> Matrix:
    corrected = (1 + inflation) * (matrix - of_factors) + of_factors
    if (np.diag(corrected) < 0).any():
        cause = "Shanken's correction gives a negative variance: a premium varies far less than its factor."
        raise EstimationError(cause, mend="Write `shanken=false`, or leave out `nw`.")
    return corrected


def _facts(window: int | None, factor_means: pd.Series) -> dict[str, str]:
    return {
        "Betas": f"rolling, over the {window} periods before" if window else "from the full sample",
        "Factor means": ", ".join(f"{name} {mean:.5g}" for name, mean in factor_means.items()),
    }


def _lost_cells(design: Design, assets: Assets, second: SecondPass) -> list[str]:
    """A wide row holds many returns, so the sample's own ledger of rows cannot count these."""
    if not assets.is_wide:
        return []
    missing = len(assets.sample) * len(design.equation.outcomes) - len(assets.returns)
    counts = [("the return is missing", missing), *((cause, int(lost.sum())) for cause, lost in second.losses)]
    return [f"{counted(count, 'asset-period')} dropped: {cause}." for cause, count in counts if count]


def _hypotheses(premia: _Premia, grs: Test | None, result: Result) -> dict[str, Test]:
    found, tests = result.covariance, {}
    if result.design.equation.terms.intercept:
        tests["zero_intercept"] = found.of(slice(1)).test("The intercept is zero", premia.coefficients[:1])
    of_gaps = covariance(premia.of_gaps, result.design.settings.errors, list(premia.factor_means.index))
    hypothesis = "The premium is the factor's mean" if len(premia.gaps) == 1 else "The premia are the factors' means"
    tests["premia_are_means"] = of_gaps.test(hypothesis, premia.gaps)
    return tests | ({"grs": grs} if grs else {})


def _read_extras(option: Option, rule: OptionRule) -> tuple[str | Node, ...]:
    return tuple(label(node) if node in (Name("beta2"), Name("idio")) else node for node in rule.expressions(option))


def _equation(written: Written, settings: Settings) -> str:
    returns = written.outcome + f" − {settings.own['rf']}" * bool(settings.own["rf"])
    first = written.index("ε", intercept="α[i]", term="β{j}[i]·{name}")
    second = written.index(
        *["(extra terms)"] * bool(settings.own["extra"]), "η", intercept="λ0[t]", term="λ{j}[t]·β{j}[i]"
    )
    return f"{returns} = {first}, for each asset i\n{returns} = {second}, in each period t"


register(
    Estimator(
        name="capm",
        title="Two-pass factor model",
        usage="capm(ret ~ mkt, rf=rf)",
        fit=fit,
        options=(
            OptionRule("rf", "rf=RF", "the riskless rate, to subtract from the assets' returns", read_expression),
            flag("shanken", True, "leave out the errors' correction for estimated betas"),
            OptionRule("extra", "extra=[beta2, idio, size]", "further terms of the second pass", _read_extras, ()),
            whole_number("window", 60, 3, "roll the betas over this many earlier periods"),
            whole_number("min", 24, 3, "the fewest periods that give a beta"),
            *standard("iid", "nw"),
        ),
        needs=Needs(panel=None, joint_outcomes=True),
        plots=("sml", "periods"),
        equation=_equation,
    )
)
