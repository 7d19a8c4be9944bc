"""Are beta, size and value priced? Fama-MacBeth regressions on the simulated stock panel."""

import emfdsl as emf

stocks = emf.datasets.load("stocks")
characteristics = {"characteristics": "lag(log(size)) + winsor(lag(bm), 0.01, by=month)"}

premia = emf.fit("fm(ret ~ beta + @characteristics), nw(6)", stocks, define=characteristics)
print(premia)
print(premia.periods().describe())

print(emf.fit("fm(ret ~ beta + @characteristics | industry), nw(6), where(nyse)", stocks, define=characteristics))
