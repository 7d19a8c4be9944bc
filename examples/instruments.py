"""Does consumption follow predictable income? Campbell and Mankiw's (1989) test of the permanent-income model."""

import emfdsl as emf

economy = emf.datasets.load("macro")
define = {
    "consumption": "diff(log(consumption))",
    "income": "diff(log(income))",
    # Quarterly averages overlap, so the first lag is no valid instrument.
    "past": "lag(diff(log(consumption)), 2:4)",
}

result = emf.fit("@consumption ~ 1 | @income ~ @past, nw(4)", economy, define=define)
print(result)

# Income growth is hard to predict, so see how far the answer depends on the estimator.
print(result.iv_checks().round(3).to_string())
print(result.anderson_rubin())
