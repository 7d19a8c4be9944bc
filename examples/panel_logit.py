"""Do some stocks crash more often than the market explains? Three logits for one panel."""

import emfdsl as emf

stocks = emf.datasets.load("stocks")
stocks["crash"] = stocks["ret"] < -0.1

terms = "crash ~ lag(log(size)) + I(100*mkt)"
fixed, random, averaged = (emf.fit(f"xtlogit({terms}, model={model})", stocks) for model in ("fe", "re", "pa"))
print(emf.table(fixed, random, averaged))
print(random.tests()["lr_rho"])
print(emf.hausman(fixed, random))

# Beta is constant for each stock, so only the random intercepts can show how much of their spread it explains.
with_beta = emf.fit(f"xtlogit({terms} + beta, model=re)", stocks)
print(with_beta)
print(emf.lrtest(random, with_beta))
print(with_beta.means(at="beta=[0.5, 1, 1.5]"))
