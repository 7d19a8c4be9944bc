"""Time Python's peers on one workload: peers.py WORKLOAD FILE REPEATS. Prints "py:name seconds coefficient"."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyfixest as pf
from linearmodels import SUR, FamaMacBeth, RandomEffects
from timing import best_of
from workloads import EQUATIONS, WORKLOADS, X

# By the peer's name, the call that is timed. It returns the workload's coefficient.
Runs = dict[str, Callable[[], float]]
COLUMNS = X.split(" + ")


def feols(df: pd.DataFrame, formula: str, vcov: str | dict[str, str], **options: Any) -> float:
    # Its first stage reads the stored data.
    fit = pf.feols(formula, df, vcov=vcov, copy_data=False, store_data=formula.count("~") > 1, **options)
    return (fit.to_list()[0] if hasattr(fit, "to_list") else fit).coef()["x1"]


def absorbing(workload: str, df: pd.DataFrame) -> Runs:
    formula, _, clusters = WORKLOADS[workload].spec.removesuffix(")").rpartition(", cluster(")
    clustered = partial(feols, df, formula.replace("c(y, y2)", "y + y2"), {"CRV1": clusters.replace(", ", "+")})
    runs: Runs = {"pyfixest-lsmr": partial(clustered, demeaner=pf.LsmrDemeaner())}
    if workload != "movers":  # its default solver takes minutes there
        runs["pyfixest"] = clustered
    if workload in ("twoway", "text_ids", "movers"):
        runs["within"] = partial(by_within, df, formula.partition(" | ")[2].split(" + "), clusters.split(", "))
    return runs


def by_within(df: pd.DataFrame, effects: list[str], clusters: list[str]) -> float:
    """A bare solver for the effects, with least squares and the clusters' sums in NumPy."""
    import within

    codes = {name: pd.factorize(df[name])[0].astype(np.uint32) for name in effects}
    demeaned = within.solve_batch(np.array(list(codes.values())).T, df[["y", *COLUMNS]].to_numpy()).demeaned
    y, x = demeaned[:, 0], demeaned[:, 1:]
    slopes = (bread := np.linalg.inv(x.T @ x)) @ (x.T @ y)
    scores = x.T * (y - x @ slopes)
    sums = [np.array([np.bincount(codes[name], each) for each in scores]) for name in clusters]
    bread @ (sum(each @ each.T for each in sums) - (scores @ scores.T if len(sums) > 1 else 0)) @ bread
    return slopes[0]


def plain(df: pd.DataFrame) -> Runs:
    import polars_ds

    table, report = pl.from_pandas(df), polars_ds.lin_reg_report(*COLUMNS, target="y", add_bias=True, std_err="hc1")
    return {
        "pyfixest": partial(feols, df, f"y ~ {X}", "hetero"),
        "polars-ds": lambda: table.select(report.alias("fit")).unnest("fit")["beta"][0],
    }


def poisson(df: pd.DataFrame) -> Runs:
    fit = partial(pf.fepois, f"count ~ {X} | firm + year", df, vcov={"CRV1": "firm"}, copy_data=False, store_data=False)
    return {"pyfixest": lambda: fit().coef()["x1"]}


def logit(df: pd.DataFrame) -> Runs:
    from glum import GeneralizedLinearRegressor

    def by_glum() -> float:
        model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-7)
        return model.fit(df[COLUMNS], df.event, store_covariance_matrix=True).coef_[0]

    return {"pyfixest": lambda: pf.feglm(f"event ~ {X}", df, "logit", vcov="hetero").coef()["x1"], "glum": by_glum}


def fama_macbeth(df: pd.DataFrame) -> Runs:
    import polars_ds

    table, slopes = pl.from_pandas(df), polars_ds.lin_reg(*COLUMNS, target="y", add_bias=True, solver="cholesky")

    def by_polars() -> float:
        return table.group_by("month").agg(slopes.alias("slopes"))["slopes"].list.first().mean()

    return on_panel(FamaMacBeth, "month", df) | {"polars-ds": by_polars}


def multinomial(df: pd.DataFrame) -> Runs:
    import statsmodels.api as sm

    return {"statsmodels": lambda: sm.MNLogit(df.brand, sm.add_constant(df[COLUMNS])).fit(disp=0).params.loc["x1", 0]}


def entropy(df: pd.DataFrame) -> Runs:
    """The package gives weights, and no standard error."""
    from diff_diff.balancing import entropy_balance

    def effect() -> float:
        controls, treated = (df[df.treated == group] for group in (0, 1))
        weights = entropy_balance(controls[COLUMNS].to_numpy(), treated[COLUMNS].mean().to_numpy())[0]
        return treated.y.mean() - np.average(controls.y, weights=weights)

    return {"diff-diff": effect}


def imputation(df: pd.DataFrame) -> Runs:
    from diff_diff import ImputationDiD

    return {"diff-diff": lambda: ImputationDiD().fit(df, "y", "firm", "year", "first").overall_att}


def on_panel(model: Any, time: str, df: pd.DataFrame) -> Runs:
    panel = df.set_index(["firm", time])
    return {"linearmodels": lambda: model.from_formula(f"y ~ 1 + {X}", panel).fit().params["x1"]}


def system(df: pd.DataFrame) -> Runs:
    formulas = {outcome: f"{outcome} ~ 1 + {terms}" for outcome, terms in EQUATIONS.items()}
    return {"linearmodels": lambda: SUR.from_formula(formulas, df).fit(cov_type="unadjusted").params["y1_x1"]}


def arima(name: str, order: tuple[int, ...], period: int, df: pd.DataFrame) -> Runs:
    from statsforecast.models import ARIMA

    model = ARIMA(order, season_length=period, seasonal_order=(0, 1, 1) if period > 1 else (0, 0, 0))
    return {"statsforecast": lambda: model.fit(df.y.to_numpy()).model_["coef"][name]}


def auto_arima(df: pd.DataFrame) -> Runs:
    from statsforecast.models import AutoARIMA

    return {"statsforecast": lambda: AutoARIMA().fit(df.y.to_numpy()).model_["coef"]["ar1"]}


def discontinuity(df: pd.DataFrame) -> Runs:
    from rdrobust import rdrobust

    return {"rdrobust": lambda: rdrobust(df.y, df.x1).coef.iloc[0, 0]}


def staggered(df: pd.DataFrame) -> Runs:
    from diff_diff import CallawaySantAnna

    sizes = df.loc[df["first"] > 0, "first"].value_counts(normalize=True)

    def by_cohort() -> float:
        fit = CallawaySantAnna().fit(df, "y", "firm", "year", "first", ["x1"], aggregate="group")
        return sum(sizes[cohort] * row["effect"] for cohort, row in fit.group_effects.items())

    return {"diff-diff": by_cohort}


ABSORBING = ("twoway", "text_ids", "interacted", "movers", "random_matches", "daily", "small", "sweep", "iv")
PEERS: dict[str, Callable[[pd.DataFrame], Runs]] = {
    **{workload: partial(absorbing, workload) for workload in ABSORBING},
    "plain": plain,
    "poisson": poisson,
    "logit": logit,
    "fm": fama_macbeth,
    "mlogit": multinomial,
    "entropy": entropy,
    "imputation": imputation,
    "re": partial(on_panel, RandomEffects, "year"),
    "rd": discontinuity,
    "sur": system,
    "did": staggered,
    "arima": partial(arima, "ar1", (2, 1, 1), 1),
    "arima_monthly": partial(arima, "ma1", (0, 1, 1), 12),
    "arima_auto": auto_arima,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    workload, file, repeats = sys.argv[1:]
    runs = PEERS[workload](pd.read_parquet(file)) if workload in PEERS else {}
    for name, run in runs.items():
        seconds, coefficient = best_of(run, int(repeats))
        print(f"py:{name} {seconds:.6f} {coefficient:.12g}")
