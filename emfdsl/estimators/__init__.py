"""The estimators. Each module here registers its own, so a new estimator is one new file."""

import importlib
import pkgutil

from emfdsl.estimators.registry import ESTIMATORS, Estimator, estimator_for

__all__ = ["ESTIMATORS", "Estimator", "estimator_for"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
