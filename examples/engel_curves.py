"""Engel's law: how the share of food falls with income, under several functional forms."""

import emfdsl as emf

households = emf.datasets.load("engel")
forms = {
    "linear": "food ~ income",
    "log-log": "log(food) ~ log(income)",
    "lin-log": "food ~ log(income)",
    "quadratic": "food ~ income + I(income^2)",
}
fits = {name: emf.fit(f"{formula}, robust", households) for name, formula in forms.items()}
print(emf.table(*(fit.elasticities(at="means").named(name) for name, fit in fits.items())))

print(fits["log-log"].test("log(income) = 1"))
print(fits["quadratic"].margins("income", at="income=[500, 1000, 2000]"))
print(fits["log-log"].predict({"income": [500, 1000, 2000]}, interval="prediction", scale="levels"))
fits["log-log"].plot().savefig("engel.png")
