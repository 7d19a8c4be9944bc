#!/usr/bin/env bash
# Install the R and Python peers, apart from the project, into $EMFDSL_PEERS. Needs micromamba and uv.
# The same R remakes the values under tests/reference.
set -euo pipefail
peers=${EMFDSL_PEERS:-$HOME/.cache/emfdsl-peers}
[ -x "$peers/r/bin/Rscript" ] || micromamba create -y -q -p "$peers/r" -c conda-forge \
    r-fixest r-plm r-did r-sandwich r-lmtest r-car r-ivreg r-systemfit r-marginaleffects r-survival r-lme4 r-geepack \
    r-forecast r-tseries r-proc r-pwr r-data.table r-nanoparquet r-jsonlite r-quantreg r-rms r-aer r-ordinal r-nnet
[ -x "$peers/py/bin/python" ] || uv venv -q --no-project "$peers/py"
uv pip install -q -p "$peers/py/bin/python" pyfixest linearmodels statsmodels statsforecast ivmodels wildboottest \
    within-py polars-ds glum diff-diff rdrobust rddensity tidyfinance duckreg "duckdb<1.5" pyarrow  # duckreg fails on later DuckDBs
[ -x "$peers/dcdh/bin/python" ] || uv venv -q --no-project "$peers/dcdh"  # apart, as it fails on Polars 2
uv pip install -q -p "$peers/dcdh/bin/python" py-did-multiplegt-dyn "polars<2" pyarrow
echo "R: $peers/r/bin/Rscript   Python: $peers/py/bin/python"
