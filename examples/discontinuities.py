"""What does a loan do for a small firm, and what does a grant? A simulated discontinuity and a simulated kink."""

import emfdsl as emf

loans = emf.datasets.load("loans")

# The true effect is 5. Borrowers differ from other firms, so a plain regression overstates it.
print(emf.fit("growth ~ loan + score + age + industry, cluster(branch)", loans).tidy().loc[["loan"]])

result = emf.fit("rd(growth ~ score + age + industry, cutoff=600, fuzzy=loan), cluster(branch)", loans)
print(result)
print(result.density_test())
print(result.sensitivity().round(3).to_string())
print(result.placebo_cutoffs().round(3).to_string())

# The grant stops rising at a payroll of 500. The true effect of each unit is 0.8.
print(emf.fit("rk(investment ~ payroll, cutoff=500, slope_change=-0.2)", loans))
