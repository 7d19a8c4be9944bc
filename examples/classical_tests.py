"""Did unemployment rise in the 2008 recession, and did it rise alike in all industries?"""

import emfdsl as emf

jobs = emf.datasets.load("unemployment")

# Each industry is its own control: June 2007 against June 2009.
print(emf.fit("ttest(rate ~ year(month), paired=true), where(month(month) == 6 and year(month) in [2007, 2009])", jobs))

chosen = 'industry in ["Construction", "Finance", "Manufacturing"] and year(month) in [2007, 2009]'
result = emf.fit("anova(rate ~ industry * C(year(month))), where(@chosen)", jobs, define={"chosen": chosen})
print(result)
print(result.pairwise("industry"))
