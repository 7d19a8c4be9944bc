"""Does the market explain the value premium? Sort on book-to-market, then test the portfolios. Simulated stocks."""

import emfdsl as emf

stocks = emf.datasets.load("stocks")

deciles = emf.fit("sorts(ret ~ lag(bm), n=10, breaks=nyse), weights(lag(size)), nw(6)", stocks)
print(deciles)

# The portfolios' returns, beside the factors, are wide data for the two-pass test.
factors = stocks.groupby("month")[["mkt", "smb", "hml"]].first()
portfolios = deciles.portfolios().drop(columns="P10-P1").join(factors).reset_index()
for model in ("mkt", "mkt + smb + hml"):
    test = emf.fit(f'capm(cols("P*") ~ {model}), time(month)', portfolios)
    print(f"{model:18}", test.tests()["grs"])

# Fama and MacBeth's own test, on single stocks: is the line straight, and is only beta priced?
print(emf.fit("capm(ret ~ mkt, window=60, extra=[beta2, idio])", stocks))
