"""Does investment follow market value? Grunfeld's ten firms, under more and more effects."""

import emfdsl as emf

firms = emf.datasets.load("grunfeld")

models = emf.fit("inv ~ value + capital | csw0(firm, year), cluster(firm)", firms)
print(models.coef())

# Shocks that hit all firms in one year, and linger, call for other errors than clustering by firm.
two_way = models[-1]
for errors in ("iid", "cluster(firm)", "cluster(firm, year)", "dk(2)"):
    print(f"{errors:20}", two_way.with_errors(errors).se().round(4).to_dict())
