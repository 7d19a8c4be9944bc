"""Reference values for discontinuities, kinks and the density test, from rdrobust and rddensity.

From the repository's root, with the Python that benchmarks/install-peers.sh installs:

    python tests/reference/rd/make.py
"""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from rddensity import rddensity
from rdrobust import rdrobust

HERE = Path(__file__).parent
ROWS, CUTOFF = 600, 50


def simulate():
    """`x` is continuous and skewed, `grade` is whole, and `tenth` has ties that rounding would break."""
    rng = np.random.default_rng(7)
    u = rng.lognormal(0, 0.5, ROWS) - 1
    firm, z, kind = rng.integers(0, 60, ROWS), rng.normal(size=ROWS), rng.choice(list("abc"), ROWS)
    took = rng.random(ROWS) < np.where(u >= 0, 0.85, 0.15)
    dose = 3 * np.maximum(u, 0) + rng.normal(0, 0.1, ROWS)
    noise = 0.3 * rng.normal(size=60)[firm] + rng.normal(0, 0.4, ROWS)
    x = CUTOFF + 20 * u
    columns = {"x": x, "grade": np.floor(x), "tenth": x.round(1), "firm": firm, "z": z, "kind": kind}
    columns |= {"took": took * 1, "offered": took * (u >= 0) * 1, "dose": dose, "w": rng.uniform(0.3, 3, ROWS)}
    return pd.DataFrame(columns | {"y": np.sin(2 * u) + took + dose + 0.4 * z + 0.3 * (kind == "b") + noise}).round(5)


simulate().to_csv(HERE / "scores.csv", index=False)
table = pd.read_csv(HERE / "scores.csv")
table["coarse"] = 2 * np.floor(table["x"] / 2) + 0.5
covariates = pd.get_dummies(table[["z", "kind"]], drop_first=True, dtype=float)
firm, w, took = table["firm"], table["w"], table["took"]


def case(spec, score="x", then=None, **options):
    fit = rdrobust(table["y"], table[score], c=CUTOFF, **options)
    tables = (fit.tau_T, fit.se_T, fit.pv_T, fit.ci_T) if then else (fit.coef, fit.se, fit.pv, fit.ci)
    coef, se, pvalue, lower = (np.asarray(each, float).reshape(3, -1)[[0, 2], 0].tolist() for each in tables)
    glance = {"rows_below": int(fit.N_h[0]), "rows_above": int(fit.N_h[1])}
    for name, (below, above) in zip(("bandwidth", "bias_bandwidth"), fit.bws.to_numpy(float), strict=True):
        glance |= {name: below} if below == above else {f"{name}_below": below, f"{name}_above": above}
    found = {"coef": coef, "se": se, "pvalue": pvalue, "lower": lower, "glance": glance, "rtol": 1e-6}
    about = {"spec": f"{spec}, cutoff={CUTOFF}", "table": "rd/scores.csv", **({"then": then} if then else {})}
    return about | {"terms": ["conventional", "robust"], "nobs": ROWS, **found}


def density(score, bw=None):
    test = rddensity(table[score].to_numpy(), c=CUTOFF, bino_flag=False, **({"h": bw} if bw else {}))
    found = {"density": test.hat, "se": test.sd_jk, "bandwidth": test.h}
    by_side = {name: list(map(float, values))[:2] for name, values in found.items()}
    return {"score": score, "bw": bw, "sides": by_side, "z": test.test["t_jk"], "pvalue": test.test["p_jk"]}


cases = {
    "sharp": case("rd(y ~ x)"),
    "uniform": case("rd(y ~ x, kernel=uniform)", kernel="uniform"),
    "epanechnikov-cubic": case("rd(y ~ x, kernel=epanechnikov, p=3)", kernel="epanechnikov", p=3),
    "constant": case("rd(y ~ x, p=0), level(0.9)", p=0, level=90),
    "given": case("rd(y ~ x, bw=8)", h=8),
    "given-by-side": case("rd(y ~ x + z + kind, bw=[6, 12], bias_bw=9)", h=[6, 12], b=[9, 9], covs=covariates),
    "each-side": case("rd(y ~ x, bwselect=msetwo)", bwselect="msetwo"),
    "coverage": case("rd(y ~ x, bwselect=cerrd)", bwselect="cerrd"),
    "coverage-clustered": case("rd(y ~ x, bwselect=certwo), cluster(firm)", bwselect="certwo", cluster=firm),
    "covariates": case("rd(y ~ x + z + kind)", covs=covariates),
    "collinear": case("rd(y ~ x + z + I(2 * z) + kind)", covs=covariates),
    "clusters": case("rd(y ~ x), cluster(firm)", cluster=firm),
    "weights": case("rd(y ~ x), weights(w)", weights=w),
    **{kind: case(f"rd(y ~ x), robust({kind})", vce=kind) for kind in ("hc0", "hc1", "hc2", "hc3")},
    "mass-points": case("rd(y ~ grade)", "grade"),
    "mass-points-at-the-edge": case("rd(y ~ grade, kernel=uniform, bw=6)", "grade", kernel="uniform", h=6),
    "mass-points-on-a-short-side": case(
        "rd(y ~ I(2 * floor(x / 2) + 0.5), bwselect=msetwo)", "coarse", bwselect="msetwo"
    ),
    "ties": case("rd(y ~ tenth)", "tenth"),
    "fuzzy": case("rd(y ~ x, fuzzy=took)", fuzzy=took),
    "fuzzy-first-stage": case("rd(y ~ x + z + kind, fuzzy=took)", then="first_stage", fuzzy=took, covs=covariates),
    "fuzzy-one-sided": case("rd(y ~ x, fuzzy=offered)", fuzzy=table["offered"]),
    "fuzzy-sharp-bandwidth": case("rd(y ~ x, fuzzy=took, sharp_bw=true)", fuzzy=took, sharpbw=True),
    "everything": case(
        "rd(y ~ grade + z + kind, fuzzy=took), cluster(firm), weights(w)",
        "grade",
        fuzzy=took,
        covs=covariates,
        cluster=firm,
        weights=w,
    ),
    "kink": case("rk(y ~ x)", deriv=1, p=2),
    "kink-divided": case("rk(y ~ x, p=1, slope_change=0.25)", deriv=1, p=1, scalepar=4),
    "kink-fuzzy": case("rk(y ~ x + z + kind, fuzzy=dose)", deriv=1, p=2, fuzzy=table["dose"], covs=covariates),
}
densities = [density("x"), density("grade"), density("tenth"), density("x", [7, 11])]
made_with = [f"{name} {version(name)}" for name in ("rdrobust", "rddensity")]
text = json.dumps({"made_with": made_with, "cases": cases, "densities": densities}, indent=2)
(HERE / "values.json").write_text(text + "\n", encoding="utf-8")
