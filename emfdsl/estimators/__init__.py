"""The estimators. Each module here registers its own, so a new estimator is one new file."""

from emfdsl.estimators import ols  # noqa: F401  (the others are imported when they are first asked for)
from emfdsl.estimators.registry import ESTIMATORS, Estimator, estimator_for

__all__ = ["ESTIMATORS", "Estimator", "estimator_for"]
