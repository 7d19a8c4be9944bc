"""Fitting a spec on partitions where that is covered, and on the collected columns where it is not."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from emfdsl.compiler.compile import Compiler
from emfdsl.compiler.design import Design
from emfdsl.estimators.registry import Estimator
from emfdsl.language.options import Settings
from emfdsl.language.spec import Spec
from emfdsl.partitioned import glm, workspace  # noqa: F401  (each registers itself with the estimators)
from emfdsl.partitioned.compiler import PartitionedCompiler
from emfdsl.partitioned.limits import RowsNeededError, collecting
from emfdsl.partitioned.result import PartitionedResult
from emfdsl.results.result import Result


def fit(fit_models: Callable[..., Any], estimator: Estimator, spec: Spec, compiler: Compiler) -> Any:
    """`fit_models` takes a compiler and, if not the usual one, the way from a design to its result."""
    partitioned = PartitionedCompiler(compiler.table, compiler.functions)
    places = itertools.count()

    def result_of(design: Design) -> Result:
        estimate = estimator.fit(design)
        covariance = estimate.covariance(design.settings.errors)
        assert partitioned.plan
        twin = functools.partial(_refit, estimator, compiler, spec, design.settings, next(places))
        return PartitionedResult(
            design, estimate, covariance, estimator.options, plan=partitioned.plan, twin=twin
        ).settled()

    try:
        return fit_models(partitioned, result_of)
    except RowsNeededError as error:
        obstacle = error.what
    finally:
        partitioned.shared.clear()
    with collecting(obstacle):
        return fit_models(compiler)


def _refit(estimator: Estimator, compiler: Compiler, spec: Spec, settings: Settings, place: int) -> Result:
    """One of the spec's models. The others have a say in its rows, if they are in `common`."""
    designs = Compiler(compiler.table, compiler.functions).designs(spec, settings, estimator.needs)
    design = next(itertools.islice(designs, place, None))
    assert isinstance(design, Design)
    return Result.of(design, estimator.fit(design), estimator.options)
