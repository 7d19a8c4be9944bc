"""Which stocks lose a tenth of their value in a month, and how often?"""

import emfdsl as emf

stocks = emf.datasets.load("stocks")
stocks["crash"] = stocks["ret"] < -0.1

terms = "crash ~ beta + lag(log(size)) + I(100*mkt)"
logit, probit, linear = (emf.fit(f"{name}({terms}), cluster(month)", stocks) for name in ("logit", "probit", "ols"))
print(logit.odds_ratios())

# The coefficients are on three scales, but the effects on the probability can be compared.
print(emf.table(logit.margins().named("Logit"), probit.margins().named("Probit"), linear.margins().named("Linear")))
print(logit.classification(0.2))

# A stock's crashes are a count, whose exposure is the months for which it was listed.
lives = stocks.groupby("permno").agg(crashes=("crash", "sum"), months=("crash", "size"), beta=("beta", "first"))
print(emf.fit("poisson(crashes ~ beta), offset(log(months)), robust", lives).rate_ratios())
