"""The two-pass test of a factor model (Fama and MacBeth, 1973; Shanken, 1992)."""

from functools import partial

import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.errors import SpecError, counted
from emfdsl.estimators.equations import Written
from emfdsl.estimators.linear.period_means import PeriodUnits, over_time
from emfdsl.estimators.pricing.assets import Assets
from emfdsl.estimators.pricing.factors import plain_terms
from emfdsl.estimators.pricing.first_pass import FirstPass
from emfdsl.estimators.pricing.plots import security_market_line
from emfdsl.estimators.pricing.premia import Premia
from emfdsl.estimators.pricing.second_pass import SecondPass
from emfdsl.estimators.registry import Estimator, register
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import Name, Node, label
from emfdsl.language.options import OptionRule, Settings, flag, read_expression, standard, whole_number
from emfdsl.language.spec import Option
from emfdsl.results.estimate import Estimate
from emfdsl.results.result import Result


def fit(design: Design) -> Estimate:
    """The two-pass test: each asset's betas over time, then their premia across assets, period by period.

    Data is long, with a panel, or wide, with a column for each asset: `capm(cols("S?V?") ~ mkt, rf=rf)`.
    """
    own, factors = design.settings.own, _factors(design)
    factor_names, assets = list(map(label, factors)), Assets.of(design, factors)
    first = FirstPass.of(assets, factor_names, None if own["window"] else own["min"])
    second = SecondPass.of(design, assets, first)
    units = PeriodUnits(assets.panel, assets.period_codes[second.periods])
    premia = Premia.of(second, assets.factors[:, second.periods], factor_names, units, own["shanken"])
    grs, grs_notes = first.grs(assets)
    slopes = pd.DataFrame(second.slopes, units.index(), second.names)
    market_line = partial(security_market_line, second.regressor_means, second.return_means, premia.factor_means)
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
        tables={"periods": slopes, "betas": first.betas, "alphas": first.alphas},
        plots={"sml": market_line, "periods": over_time},
        error_prefix="Fama-MacBeth" + " with Shanken's correction" * own["shanken"],
        facts=_facts(own["window"], premia.factor_means),
        observations=second.observations,
        tests=partial(_tests, premia, grs),
        tests_slopes=False,
    )


def _factors(design: Design) -> list[Node]:
    if not (factors := plain_terms(design.equation.terms, "factor")):
        raise SpecError("`capm` needs at least one factor.", design.spec.span, "Write `capm(ret ~ mkt)`.")
    return factors


def _facts(window: int | None, factor_means: pd.Series) -> dict[str, str]:
    return {
        "Betas": f"rolling, over the {window} periods before" if window else "from the full sample",
        "Factor means": ", ".join(f"{name} {mean:.5g}" for name, mean in factor_means.items()),
    }


def _lost_cells(design: Design, assets: Assets, second: SecondPass) -> list[str]:
    """A wide row holds many returns, so the sample's count of dropped rows cannot hold these."""
    if not assets.is_wide:
        return []
    missing = len(assets.sample) * len(design.equation.outcomes) - len(assets.returns)
    counts = [("the return is missing", missing), *((cause, int(lost.sum())) for cause, lost in second.losses)]
    return [f"{counted(count, 'asset-period')} dropped: {cause}." for cause, count in counts if count]


def _tests(premia: Premia, grs: Test | None, result: Result) -> dict[str, Test]:
    return premia.tests(result) | ({"grs": grs} if grs else {})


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
