"""Evaluating expressions. Importing this package registers every function and operator."""

from emfdsl.expressions import (  # noqa: F401
    aggregates,
    bases,
    categorical,
    cohorts,
    elementwise,
    groups,
    ntile,
    operators,
    regressions,
    windows,
)
