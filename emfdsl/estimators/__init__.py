"""The estimators. Each module here registers its own, so a new estimator is one new file."""

import importlib
import pkgutil

from emfdsl.estimators.registry import ESTIMATORS, Estimator, estimator_for

__all__ = ["ESTIMATORS", "Estimator", "estimator_for"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
