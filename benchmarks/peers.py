"""Time Python's peers on one workload: peers.py WORKLOAD FILE REPEATS. Prints "py:name seconds slope_of_x1"."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import pyfixest as pf
from linearmodels import FamaMacBeth
from timing import best_of
from workloads import WORKLOADS, X


def peers(workload: str, df: pd.DataFrame) -> dict[str, Callable[[], float]]:
    if workload == "fm":
        panel = df.set_index(["firm", "month"])
        return {"linearmodels": lambda: FamaMacBeth.from_formula(f"y ~ 1 + {X}", panel).fit().params["x1"]}

    def feols(formula: str, vcov: str | dict[str, str], **options: Any) -> float:
        fit = pf.feols(formula, df, vcov=vcov, copy_data=False, store_data=False, **options)
        return (fit.to_list()[0] if workload == "sweep" else fit).coef()["x1"]

    if workload == "plain":
        return {"pyfixest": partial(feols, f"y ~ {X}", "hetero")}
    formula, _, clusters = WORKLOADS[workload].spec.removesuffix(")").rpartition(", cluster(")
    clustered = partial(feols, formula.replace("c(y, y2)", "y + y2"), {"CRV1": clusters.replace(", ", "+")})
    runs = {"pyfixest-lsmr": partial(clustered, demeaner=pf.LsmrDemeaner())}
    if workload != "movers":  # its default solver takes minutes there
        runs["pyfixest"] = clustered
    return runs


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, run in peers(sys.argv[1], pd.read_parquet(sys.argv[2])).items():
        seconds, slope = best_of(run, int(sys.argv[3]))
        print(f"py:{name} {seconds:.6f} {slope:.12g}")
