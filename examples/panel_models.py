"""Pooled, fixed or random effects? Grunfeld's investment equation, and the tests that choose."""

import emfdsl as emf

firms = emf.datasets.load("grunfeld")
equation = "inv ~ value + capital"

models = {name: emf.fit(f"{name}({equation})", firms) for name in ("pooled", "fe", "re", "be", "fd")}
print(emf.table(*models.values()))

# Firms differ, so pooling is out.
print(models["fe"].tests()["effects_f"])
print(models["re"].tests()["breusch_pagan"])

# Random effects pass the textbook test, which assumes iid errors, and fail the clustered one, on only ten clusters.
print(emf.hausman(models["fe"], models["re"]))
print(emf.hausman(models["fe"].with_errors("cluster(firm)"), models["re"].with_errors("cluster(firm)")))

# Let each firm have its own slopes, and use the correlation of the firms' shocks.
system = emf.fit(f"sur({equation}, across=firm)", firms)
print(system.coef().filter(like="::value"))
print(system.tests()["breusch_pagan"])
