# Fama-MacBeth regressions on the simulated stock panel: `emfdsl run examples/cross_section_of_returns.yaml`.
title: The cross-section of returns
data: stocks
options: nw(6)

columns:
  percent: 100 * ret
  log_size: lag(log(size))
  value: winsor(lag(bm), 0.01, by=month)

models:
  CAPM: fm(percent ~ beta)
  Characteristics: fm(percent ~ beta + log_size + value)
  Within industry: fm(percent ~ beta + log_size + value | industry)

labels:
  percent: Excess return (%)
  beta: Beta
  log_size: Log size
  value: Book-to-market

output:
  summary:
    - {file: out/returns_summary.md, columns: [percent, beta, log_size, value]}
  table:
    - {file: out/returns.tex, below: t}
  report: out/returns.html
