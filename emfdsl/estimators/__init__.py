"""The estimators. Each module here registers its own, so a new estimator is one new file."""

import functools
import importlib
import pkgutil

from emfdsl.estimators.registry import ESTIMATORS, Estimator, estimator_for
from emfdsl.results.result import OWN_METHODS

__all__ = ["ESTIMATORS", "Estimator", "estimator_for"]


@functools.cache
def _import_all() -> None:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)


# A plain regression does not wait for the other estimators to be imported.
importlib.import_module(f"{__name__}.ols")
ESTIMATORS.complete = OWN_METHODS.complete = _import_all
