"""Evaluating expressions. Importing this package registers every function and operator."""

from emfdsl.expressions import bases, categorical, cohorts, elementwise, groups, operators, windows  # noqa: F401
