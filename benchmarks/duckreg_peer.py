"""The peer's side of partitioned.py. Prints the seconds, the peak memory, and the last standard error."""

import resource
import sys
import tempfile
import time

import duckdb
from duckreg.estimators import DuckRegression

with tempfile.TemporaryDirectory() as scratch:
    start = time.perf_counter()
    with duckdb.connect(database := f"{scratch}/data.db") as connection:
        connection.read_parquet(f"{sys.argv[1]}/*.parquet").create_view("data")
    model = DuckRegression(database, "data", "y ~ grade + treated", cluster_col="", n_bootstraps=0, seed=0)
    model.fit()
    model.fit_vcov()
    error = model.summary()["standard_error"][-1]
    print(time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, error)
