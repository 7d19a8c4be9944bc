"""The likelihood-ratio test of nested models, and the check that two models were fitted on the same data."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import INTERCEPT, Column
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample, in_memory
from emfdsl.data.columns import Labels
from emfdsl.errors import EmfError, SpecError, listed
from emfdsl.estimators.linear.fitted import FittedEffects
from emfdsl.estimators.linear.workspace import Effects, Workspace, loadings_of
from emfdsl.inference.counting import count_parameters, rank_of
from emfdsl.inference.tests import Test
from emfdsl.language.nodes import Name, Node, Number, chain
from emfdsl.language.terms import Effect
from emfdsl.numerics.jit import Floats, Matrix
from emfdsl.numerics.least_squares import solve
from emfdsl.numerics.sums import product
from emfdsl.postestimation.index import LinearPredictor
from emfdsl.results.result import Result

_ROUNDING = 1e-7  # of a variable's range, so that a copy in single precision is the same data
_LEAST_SQUARES = (None, "ols", "pooled", "fe", "anova")
_NEGLIGIBLE = 1e-10  # of a probe's mean square
_MOST_RANKED = 4000  # levels and slopes beside the largest effect's, whose matrix is decomposed


def refuse_other_data(inner: Design, outer: Design, samples: tuple[Sample, Sample]) -> None:
    """The inner model's variables must hold the same values in both samples, row for row in any order.

    A column that only the outer model uses may differ, or be absent from the inner one's table.
    """
    hint = "Fit both models on one table, with the same `where`."
    if len(samples[0]) != len(samples[1]):
        rows = " and ".join(f"{len(each):,}" for each in samples)
        raise EmfError(f"The two models were fitted on different rows: {rows} of them.", hint=hint)
    (variables, keys), shared = _variables(inner), set(_variables(outer)[0])
    columns = [Name(name) for node in variables for name in node.names() if all(name in x.scope.table for x in samples)]
    # An expression can differ where its columns do not: a lag or a rank depends on rows outside the sample.
    expressions = [x for x in variables if x in shared and isinstance(samples[0].scope.value(x), np.ndarray)]
    nodes, random = list(dict.fromkeys([*columns, *expressions])), np.random.default_rng(0)
    rows_as_numbers = np.zeros((2, len(samples[0])))
    for node in nodes:
        values = _comparable(node, samples, is_key=node in keys)
        if not _are_alike(values, _ROUNDING):
            cause = f"The two models were fitted on different data: `{node}` holds other values in their rows."
            raise EmfError(cause, hint=hint)
        rows_as_numbers += random.uniform(0.5, 1) * values
    if not _are_alike(rows_as_numbers, len(nodes) * _ROUNDING):
        names = listed(f"`{node}`" for node in nodes)
        cause = f"The two models were fitted on different data: their rows pair the values of {names} differently."
        raise EmfError(cause, hint=hint)


def _variables(design: Design) -> tuple[list[Node], list[Node]]:
    """All that a model's fit depends on, and those of them that name groups."""
    equation, settings = design.equation, design.settings
    keys = [key for effect in equation.effects for key in effect.grouping.keys]
    if design.needs_panel:
        keys += design.scope.panel_keys[:1]
    return [*equation.outcomes, *equation.variables(), *filter(None, [settings.weights, settings.offset]), *keys], keys


def _comparable(node: Node, samples: Sequence[Sample], is_key: bool) -> Matrix:
    """The variable in each sample, on one scale from 0 to 1, and -1 where it is missing."""
    if is_key or not all(_holds_numbers(each, node) for each in samples):
        return np.array([_hashed(each.scope.labels(node), each) for each in samples])
    values = np.array([each.numbers(node) for each in samples])
    is_known = np.isfinite(values)
    if not is_known.any():
        return np.full_like(values, -1.0)
    known = values[is_known]
    return np.where(is_known, (values - known.min()) / max(np.ptp(known), 1e-4 * abs(known[0]), 1e-300), -1.0)


def _holds_numbers(sample: Sample, node: Node) -> bool:
    value = sample.scope.value(node)
    return isinstance(value, np.ndarray) or (isinstance(value, Labels) and value.levels.dtype.kind in "biuf")


def _hashed(labels: Labels, sample: Sample) -> Floats:
    """Levels are matched as they are printed."""
    by_level = np.zeros(len(labels.levels))
    by_level[list(labels.code_of_text.values())] = pd.util.hash_array(np.array(list(labels.code_of_text), object))
    return sample.take(labels.by_row(by_level / 2.0**64, -1.0))


def _are_alike(values: Matrix, tolerance: float) -> bool:
    own, other = np.sort(values, axis=1)
    return bool(np.abs(own - other).max() <= tolerance)


def lrtest(small: Result, big: Result) -> Test:
    """The likelihood-ratio test of a model against a larger one on the same rows, given in either order."""
    for each in (small, big):
        if not isinstance(each, Result):
            raise EmfError("`lrtest` compares two results.", hint="Write lrtest(small, big).")
        if "loglik" not in each.estimation.statistics:
            raise EmfError(f"This model ({each.overview.title}) has no likelihood.", hint="Use its `test` instead.")
    small, big = (each.in_memory("`lrtest`") for each in (small, big))
    _refuse_unlike(small, big)
    rules = {each.design.settings.conventions.likelihood_has_log_weights for each in (small, big)}
    if len(rules) > 1 and small.design.settings.analytic_weights:
        raise EmfError("The two weighted likelihoods follow different conventions.", hint="Give both the same.")
    if (df := _extra_parameters(small, big)) < 0:
        small, big, df = big, small, -df
    refuse_other_data(small.design, big.design, (in_memory(small.estimation.sample), in_memory(big.estimation.sample)))
    statistic = 2 * (big.estimation.statistics["loglik"] - small.estimation.statistics["loglik"])
    if not df or statistic < -1e-6 or not _is_nested(small, big):
        raise EmfError("Neither model is a special case of the other.", hint="Compare their `aic` or `bic` instead.")
    is_iid = all(each.design.settings.errors.kind == "iid" for each in (small, big))
    caveat = "" if is_iid else ", which assumes iid errors"
    return Test(f"The smaller model holds (likelihood ratio{caveat})", max(0.0, statistic), df)


def _extra_parameters(first: Result, second: Result) -> int:
    """How many more the second model has."""
    effects = [{own for index in x.estimation.indices for own in _written_effects(index)} for x in (first, second)]
    extra = _counted(second) - _counted(first)
    return extra if effects[0] == effects[1] else extra - _redundant(second) + _redundant(first)


def _counted(result: Result) -> int:
    """The parameters that the information criteria count."""
    return round(result.estimation.statistics["aic"] / 2 + result.estimation.statistics["loglik"])


def _redundant(result: Result) -> int:
    """Those of them that belong to absorbed effects, and that the rows cannot tell from others."""
    absorbed = filter(None, map(_effects, result.estimation.indices))
    counting = result.design.settings.conventions.counting
    return sum(count_parameters(0, each.as_written, (), counting) - rank_of(each.absorbed) for each in absorbed)


@runtime_checkable
class _Structured(Protocol):
    """The details of a model whose likelihood is set by more than its title and its terms."""

    @property
    def likelihood_kind(self) -> object: ...

    def is_within(self, other: Any) -> bool: ...


def _kind(result: Result) -> object:
    """Likelihoods of one kind can be compared."""
    if isinstance(details := result.estimation.details, _Structured):
        return details.likelihood_kind
    return None if result.spec.estimator in _LEAST_SQUARES else result.overview.title


def _entity(result: Result) -> Node:
    return result.design.scope.panel_keys[0]


def _refuse_unlike(small: Result, big: Result) -> None:
    if _kind(small) != _kind(big):
        raise EmfError(f"The likelihoods of {small.overview.title} and {big.overview.title} cannot be compared.")
    if _kind(small) and small.design.needs_panel and _entity(small) != _entity(big):
        raise EmfError("The two models differ in their entity.", hint="Give both the same `panel(...)`.")
    outcome, weights = small.design.equation.outcome, small.design.settings.weights
    if outcome != big.design.equation.outcome or weights != big.design.settings.weights:
        raise EmfError("The two models differ in their outcome or weights.", hint="Change only the regressors.")
    if small.nobs != big.nobs:
        cause = f"The models were fitted on different samples, of {listed([f'{small.nobs:,}', f'{big.nobs:,}'])} rows."
        raise EmfError(cause, hint="Fit both in one spec with `common`, as in `y ~ a + sw0(b), common`.")


def _is_nested(small: Result, big: Result) -> bool:
    """Whether the larger model spans the smaller one's columns, as `poly(x, 2)` does `x`, its effects and offset."""
    if isinstance(model := small.estimation.details, _Structured) and not model.is_within(big.estimation.details):
        return False
    for inner, outer in zip(small.estimation.indices, big.estimation.indices, strict=False):
        effects = _written_effects(outer)
        spanned = [*outer.written, INTERCEPT] if any(effect.intercept for effect in effects) else outer.written
        extra = [x for x in inner.columns if x not in spanned]
        if inner.offset != outer.offset:
            extra.append(Column.of(chain("-", [inner.offset or Number(0.0), outer.offset or Number(0.0)])))
        unshared = [effect for effect in _written_effects(inner) if effect not in effects]
        if not extra and not unshared:
            continue
        workspace = Workspace(outer.sample, effects, None, INTERCEPT in outer.columns)
        try:
            prepared = workspace.prepare([*outer.columns, *extra])
            probes = [_probe(workspace, effect) for effect in unshared]
        except SpecError:  # the larger model's table lacks one of them
            return False
        values = [x.values for x in prepared] + probes
        negligible = np.array([x.negligible for x in prepared] + [_NEGLIGIBLE * len(outer.sample)] * len(probes))
        if max(solve(values, values[0], workspace.weights, negligible).kept, default=-1) >= len(outer.columns):
            return False
    return True


def _effects(index: LinearPredictor) -> Effects | None:
    effects = index.absorbed.effects if isinstance(index.absorbed, FittedEffects) else None
    assert effects is None or isinstance(effects, Effects)  # `lrtest` has collected the rows
    return effects


def _written_effects(index: LinearPredictor) -> Sequence[Effect]:
    return effects.written if (effects := _effects(index)) else ()


def _probe(workspace: Workspace, effect: Effect) -> Floats:
    """Random values of an effect, less what the workspace absorbs. Whatever spans them spans the effect."""
    sample, random = workspace.sample, np.random.default_rng(0)
    codes = sample.codes(effect.grouping)
    loadings = [product(np.ones(len(sample)), each) for each in loadings_of(effect, sample)]
    probe = np.sum([random.normal(size=codes.count)[codes.values] * x / (np.abs(x).max() or 1) for x in loadings], 0)
    if workspace.absorber:
        workspace.absorber.absorb(probe[None], np.array([_NEGLIGIBLE * len(sample)]))
    return probe
