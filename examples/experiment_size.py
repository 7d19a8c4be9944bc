"""How large must an experiment be, and what would make it smaller?"""

import emfdsl as emf

# An offer should lift sign-ups from 10% to 11% or 12%, among the fifth of visitors who see it.
print(emf.fit("power(p1=0.10, p2=[0.11, 0.12], power=0.8, share=0.2)"))

# A policy is assigned to whole firms and should move investment by 10%. Last year's investment absorbs most noise.
pilot = emf.datasets.load("grunfeld")
print(emf.fit("power(log(inv) ~ lag(log(inv)), effect=0.1, power=0.8), cluster(firm)", pilot))
