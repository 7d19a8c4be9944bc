site_name: emfdsl
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
hooks: [docs/hooks.py]
markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
validation:
  nav:
    omitted_files: warn
  links:
    anchors: warn
nav:
  - Start:
      - emfdsl: index.md
      - tutorial.md
      - paper.md
      - translating.md
      - datasets.md
  - Bring data: [files.md, preparing.md, time.md, large-data.md]
  - Write a model: [language.md, standard-errors.md, stata.md, reference.md]
  - Regress: [estimators.md, panels.md, dynamic-panels.md, instruments.md, quantiles.md, classical-tests.md]
  - Price assets: [asset-pricing.md, events.md, prediction.md]
  - Find causal effects: [difference-in-differences.md, matching.md, discontinuities.md, power.md]
  - Model choices and counts: [binary-and-counts.md, limited-outcomes.md, panel-logit.md]
  - Model time series: [arima.md, garch.md, var.md, unit-roots.md]
  - Use a result: [results.md, post-estimation.md, diagnostics.md, tables.md, plots.md]
  - Run a study: [shell.md, config.md]
  - Judge it: [accuracy.md, performance.md]
  - Change it: [extending.md]
