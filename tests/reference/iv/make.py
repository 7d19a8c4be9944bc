"""Reference values for LIML, GMM and the Anderson-Rubin set, from linearmodels and ivmodels.

Run make.R first. Then, from the repository's root, with the Python that benchmarks/install-peers.sh installs:

    python tests/reference/iv/make.py
"""

import json
from importlib.metadata import version
from pathlib import Path

import pandas as pd
from ivmodels.tests import anderson_rubin_test, inverse_anderson_rubin_test, rank_test
from linearmodels.iv import IVGMM, IVLIML

HERE = Path(__file__).parent
markets = pd.read_csv(HERE / "markets.csv").sort_values(["market", "year"]).assign(Intercept=1.0)
ONE = "sales ~ income | price ~ cost + tax + rain", ["price"], ["cost", "tax", "rain"]
TWO = "sales ~ income | price + ads ~ cost + tax + wage + rain", ["price", "ads"], ["cost", "tax", "wage", "rain"]


def columns(model):
    _, endogenous, instruments = model
    return markets["sales"], markets[["Intercept", "income"]], markets[endogenous], markets[instruments]


def recorded(fit, **glance):
    return {"coef": fit.params.to_dict(), "se": fit.std_errors.to_dict(), "glance": glance}


def liml(model, cov_type="unadjusted", clusters=None, **options):
    clustering = {"clusters": markets[clusters]} if clusters else {}
    fit = IVLIML(*columns(model), **options).fit(cov_type=cov_type, debiased=True, **clustering)
    return recorded(fit, kappa=fit.kappa)


def gmm(model, kind="robust", weights=None, **options):
    """Its J, like emfdsl's, has no small-sample correction."""
    fit = IVGMM(*columns(model), weights=weights, weight_type=kind, **options).fit(
        cov_type=kind, debiased=True, **options
    )
    return recorded(fit, hansen_j=float(fit.j_stat.stat))


def anderson_rubin(instruments, level):
    data = {
        name: markets[names].to_numpy() for name, names in {"Z": instruments, "X": ["price"], "C": ["income"]}.items()
    }
    data |= {"y": markets["sales"].to_numpy(), "critical_values": "f"}
    found = inverse_anderson_rubin_test(**data, alpha=1 - level)
    statistic, _ = anderson_rubin_test(**data, beta=pd.Series([0.0]).to_numpy())
    return {"level": level, "set": format(found, ".12g"), "statistic": float(statistic)}


def cragg_donald(model):
    """The rank test, as an F."""
    _, endogenous, instruments = model
    statistic, _ = rank_test(*(markets[names].to_numpy() for names in (instruments, endogenous, ["income"])))
    return float(statistic) / len(instruments)


fits = {
    f"liml({ONE[0]})": liml(ONE),
    f"liml({TWO[0]})": liml(TWO),
    f"liml({TWO[0]}), robust": liml(TWO, "robust"),
    f"liml({ONE[0]}), cluster(market), weights(w)": liml(ONE, "clustered", "market", weights=markets["w"]),
    f"liml({ONE[0]}, fuller=1)": liml(ONE, fuller=1),
    f"liml({TWO[0]}, fuller=4), robust": liml(TWO, "robust", fuller=4),
    f"gmm({ONE[0]})": gmm(ONE),
    f"gmm({TWO[0]}), weights(w)": gmm(TWO, weights=markets["w"]),
    f"gmm({TWO[0]}), cluster(market)": gmm(TWO, "clustered", clusters=markets["market"]),
    f"gmm({ONE[0]}), nw(3), time(row)": gmm(ONE, "kernel", kernel="bartlett", bandwidth=3),
}
sets = {
    f"sales ~ income | price ~ {' + '.join(instruments)}": anderson_rubin(instruments, level)
    for instruments, level in [
        (["cost"], 0.95),
        (["cost", "tax"], 0.99),
        (["rain", "wage"], 0.999),
        (["rain"], 0.95),
        (["wage"], 0.95),
        (["cost", "ads"], 0.95),
    ]
}
fits[f"liml({TWO[0]})"]["glance"]["kleibergen_paap"] = cragg_donald(TWO)
made_with = [f"{name} {version(name)}" for name in ("linearmodels", "ivmodels")]
text = json.dumps({"made_with": made_with, "fits": fits, "sets": sets}, indent=2)
(HERE / "peers.json").write_text(text + "\n", encoding="utf-8")
