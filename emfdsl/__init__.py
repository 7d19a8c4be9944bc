"""emfdsl: a formula language for empirical finance and econometrics.

>>> import emfdsl as emf
>>> result = emf.fit("inv ~ value + capital | firm + year, cluster(firm)", emf.datasets.load("grunfeld"))
"""

import gc
from typing import Any

# Importing makes a great many objects and little garbage, so searching for it would only add a tenth to the wait.
_was_collecting = gc.isenabled()
gc.disable()
try:
    from emfdsl import datasets
    from emfdsl.api.associations import compare_means, correlate
    from emfdsl.api.charting import histogram, lines
    from emfdsl.api.describing import summarize
    from emfdsl.api.explaining import explain
    from emfdsl.api.fitting import fit
    from emfdsl.api.matrices import design
    from emfdsl.api.preparing import prepare
    from emfdsl.errors import DataError, EmfError, EstimationError, SpecError
    from emfdsl.estimators.comparison import compare
    from emfdsl.estimators.hausman import hausman
    from emfdsl.estimators.likelihood_ratio import lrtest
    from emfdsl.inference.tests import Test
    from emfdsl.language.spec import Spec, parse
    from emfdsl.report.plots import plot
    from emfdsl.report.regression import table
    from emfdsl.report.selection import sample_table
    from emfdsl.results.result import Result
    from emfdsl.results.results import Results
    from emfdsl.storage import load, restored
    from emfdsl.study import StudyError, run
    from emfdsl.version import __version__
finally:
    if not gc.get_freeze_count():  # this counts them as old, or the next search would go through them all
        gc.freeze()
        gc.unfreeze()
    if _was_collecting:
        gc.enable()

__all__ = [
    "DataError",
    "EmfError",
    "EstimationError",
    "Result",
    "Results",
    "Spec",
    "SpecError",
    "StudyError",
    "Test",
    "__version__",
    "compare",
    "compare_means",
    "correlate",
    "datasets",
    "design",
    "explain",
    "fit",
    "hausman",
    "histogram",
    "lines",
    "load",
    "lrtest",
    "parse",
    "plot",
    "prepare",
    "run",
    "sample_table",
    "summarize",
    "table",
]


def _unpickle(kind: str, version: int, release: str, content: dict[str, Any]) -> object:
    """The one name that pickles hold, which must therefore stay as it is."""
    return restored(kind, version, release, content)


def load_ipython_extension(ipython: object) -> None:
    """`%load_ext emfdsl` adds the `%emf` magic."""
    from emfdsl.cli.shell import register_magic

    register_magic(ipython)
