"""How often 95% intervals hold the truth, as the tables of docs/accuracy.md.

The file is not called coverage.py, because numba would import that in place of the package of the same name.
"""

import argparse
import os
import sys
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import processes as of

import emfdsl as emf
from emfdsl.estimators import ESTIMATORS

EXPECTED = (0.93, 0.97)  # about three standard errors of a share of 1,000 draws


class Case(NamedTuple):
    spec: str
    process: Callable[[of.Rng], pd.DataFrame]  # its docstring describes it in the table
    term: str = "x"
    truth: float = of.SLOPE
    event_effect: Callable[[int], float] = lambda event: of.SLOPE  # from the treatment on


DEFAULTS = [
    Case("y ~ x", of.independent),
    Case("sur(y ~ x, y2 ~ z)", of.independent, "y::x"),
    Case("logit(default ~ x)", of.independent),
    Case("probit(merger ~ x)", of.independent),
    Case("poisson(patents ~ x)", of.independent),
    Case("tobit(y ~ x, lower=0)", of.limited),
    *(Case(f"heckman(y ~ x, chosen ~ x + z, method={method})", of.limited, "y::x") for method in ("ml", "twostep")),
    Case("ologit(rating ~ x)", of.limited),
    Case("oprobit(grade ~ x)", of.limited),
    Case("mlogit(choice ~ x)", of.limited, "1::x"),
    Case("negbin(patents ~ x)", of.limited),
    *(Case(f"qreg(y ~ x, q={quantile})", of.limited) for quantile in (0.5, 0.25)),
    *(Case(f"match(gain ~ treated + x + z, method={x})", of.limited, "ATT") for x in ("entropy", "ipw", "nearest")),
    Case("abond(y ~ lag(y) + x | year, gmm=lag(y, 2:inf))", of.dynamic, "lag(y, 1)"),
    Case("abond(y ~ lag(y) + x | year, gmm=lag(y, 2:inf), system=true)", of.dynamic, "lag(y, 1)"),
    Case("ttest(uneven ~ g)", of.groups, "difference"),
    Case("anova(y ~ g)", of.groups, "g[b]", -of.SLOPE),
    Case("y ~ 1 | x ~ z1 + z2", of.endogenous),
    Case("liml(y ~ 1 | x ~ z1 + z2)", of.endogenous),
    Case("gmm(y ~ 1 | x ~ z1 + z2)", of.endogenous),
    Case("pooled(plain ~ x)", of.entities),
    Case("fe(y_related ~ related)", of.entities, "related"),
    Case("re(y ~ x)", of.entities),
    Case("be(y ~ x)", of.entities),
    Case("fd(walk ~ related)", of.entities, "related"),
    Case("xtlogit(default_related ~ related, model=fe)", of.entities, "related"),
    Case("xtlogit(default ~ x, model=re)", of.entities),
    Case("xtlogit(default ~ x, model=pa)", of.exchangeable),
    Case("fm(y ~ x)", of.returns),
    Case("capm(ret ~ mkt)", of.returns, "mkt"),
    Case("sorts(y ~ x)", of.returns, "P5-P1", of.TOP_LESS_BOTTOM),
    Case("event(ret ~ mkt, events=news, estimation=-100:-11)", of.announcements, "CAR[-1:1]"),
    Case("binscatter(y ~ x + z)", of.levels, "bin[2]"),
    Case("arima(y ~ x, order=[1, 0, 0])", of.series),
    Case("arima(y ~ x, order=[1, 0, 0])", of.series, "ar1"),
    Case("garch(y ~ x)", of.volatile),
    Case("garch(y ~ x)", of.volatile, "beta1", 0.75),
    Case("var(c(y, x) ~ 1, lags=1)", of.series, "x::lag(x, 1)"),
    Case("rd(jump ~ x)", of.cutoff, "robust"),
    Case("rd(fuzzy ~ x, fuzzy=taken)", of.cutoff, "robust"),
    Case("rk(kink ~ x)", of.cutoff, "robust"),
]
_STAGGERED = ("ATT", of.staggered_effect(), of.staggered_event)
TREATMENTS = [
    Case("did(y ~ cohort(first))", of.staggered, *_STAGGERED),
    Case("did(y ~ cohort(first) + x)", of.confounded, *_STAGGERED),
    Case("did(y ~ cohort(first) + x, control=notyet)", of.confounded, *_STAGGERED),
    Case("did(y ~ on, method=dcdh)", of.switching, "ATT", of.SWITCHERS_EFFECT, lambda event: of.SWITCHERS_EFFECT),
    Case("did(y ~ cohort(first), method=imputation)", of.constant_effect, "ATT"),
    Case("did(y ~ cohort(first), method=sunab)", of.constant_effect, "ATT"),
    Case("did(y ~ cohort(first), method=twfe)", of.constant_effect, "ATT"),
]
COVARIANCES = [
    *(Case(f"y ~ x, robust{kind}", of.heteroskedastic) for kind in ("(hc0)", "", "(hc2)", "(hc3)")),
    Case("poisson(y ~ x), robust", of.overdispersed),
    Case("y ~ x, cluster(firm)", of.firm_shocks),
    Case("qreg(y ~ x), cluster(firm)", of.firm_shocks),
    Case("y ~ x, cluster(firm, year)", of.two_way_shocks),
    Case("y ~ x, cluster(firm)", of.few_firms),
    Case("y ~ x, wild(firm, reps=999)", of.few_firms),
    *(Case(f"y ~ x, {errors}(state)", of.unequal_states) for errors in ("cluster", "jackknife", "bootstrap")),
    Case("y ~ x, bootstrap(firm)", of.firm_shocks),
    Case("y ~ x, conley(lat, lon, km=100)", of.plants),
    Case("y ~ x, nw", of.series),
    Case("y ~ x, nw", of.lasting_firm_shocks),
    Case("y ~ x, dk", of.lasting_common_shocks),
    Case("fm(y ~ x), nw", of.lasting_slopes),
]
Measures = Callable[[emf.Result, Case], dict[str, bool]]


def covers(result: emf.Result, case: Case) -> bool:
    lower, upper = result.confint().loc[case.term]
    return bool(lower <= case.truth <= upper)


def of_event_study(result: emf.Result, case: Case) -> dict[str, bool]:
    bands = result.bands()
    events = [int(name.removeprefix("e[").removesuffix("]")) for name in bands.index]
    effects = pd.Series([case.event_effect(event) if event >= 0 else 0 for event in events], bands.index)
    return {
        "Band covers": effects.between(bands["lower"], bands["upper"]).all(),
        "Pre-trend test rejects": result.tests()["pretrend"].pvalue < 0.05,
    }


def of_classical_errors(result: emf.Result, case: Case) -> dict[str, bool]:
    return {"`iid` covers": covers(result.with_errors("iid"), case)}


TABLES: list[tuple[list[Case], Measures]] = [
    (DEFAULTS, lambda result, case: {}),
    (TREATMENTS, of_event_study),
    (COVARIANCES, of_classical_errors),
]


def simulate(case: Case, measures: Measures, draws: int) -> dict[str, str]:
    """A row of the table. Cases with one process see the same draws."""
    rng, estimates, outcomes = np.random.default_rng(zlib.crc32(case.process.__name__.encode())), [], []
    for _ in range(draws):
        table = case.process(rng)
        result = emf.fit(case.spec, table, panel=[key for key in ("firm", "year") if key in table] or None)
        estimates.append((result.coef()[case.term], result.se()[case.term]))
        outcomes.append({"Covers": covers(result, case), **measures(result, case)})
    (estimate, error), shares = np.transpose(estimates), pd.DataFrame(outcomes).mean()
    cells = {name: f"{share:.1%}" for name, share in shares.items()}
    if not EXPECTED[0] <= shares["Covers"] <= EXPECTED[1]:
        cells["Covers"] = f"**{cells['Covers']}**"
    return {
        "Spec": f"`{case.spec}`".replace("|", r"\|"),
        "Of": f"`{case.term}`",
        "Data": str(case.process.__doc__),
        "Bias": f"{(estimate.mean() - case.truth) / estimate.std():+.2f}",
        "Error": f"{np.sqrt(np.mean(error**2)) / estimate.std():.2f}",
        **cells,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--only", default="", metavar="TEXT", help="the specs that hold this text")
    options = parser.parse_args()
    simulated = {emf.parse(case.spec).estimator or "ols" for case in DEFAULTS + TREATMENTS}
    if missing := set(ESTIMATORS) - simulated - {"power", "unitroot", "coint"}:  # which have no intervals
        sys.exit(f"There is no case for {', '.join(sorted(missing))}.")
    os.environ["EMFDSL_THREADS"] = "1"
    for cases, measures in TABLES:
        for number, case in enumerate(case for case in cases if options.only in case.spec):
            row = simulate(case, measures, options.draws)
            if number == 0:
                print(f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
            print(f"| {' | '.join(row.values())} |", flush=True)


if __name__ == "__main__":
    main()
