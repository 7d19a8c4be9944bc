"""Fitted values, residuals and predictions on partitions, as lazy Dask collections."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.compiler.derived import definitions_of, is_partitioned
from emfdsl.compiler.design import Shared
from emfdsl.compiler.sample import Sample
from emfdsl.data.table import Table, as_table
from emfdsl.errors import DataError, EmfError, RowsNeededError, listed
from emfdsl.estimators.fama_macbeth import CrossSections
from emfdsl.estimators.glm.estimator import GlmFit
from emfdsl.estimators.linear.fitted import FittedEffects, net_outcome
from emfdsl.inference.sandwich import Sandwich
from emfdsl.language.nodes import Node
from emfdsl.partitioned.blocks import Block, Blocks
from emfdsl.partitioned.effects import EffectValues
from emfdsl.partitioned.planning import Query
from emfdsl.partitioned.reading import index_of, read_like
from emfdsl.partitioned.sample import PartitionedSample, Selection
from emfdsl.partitioned.staging import across_rows, staged
from emfdsl.partitioned.workspace import PartitionedWorkspace, Vector
from emfdsl.postestimation import prediction
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.fit import Fit, indices_of
from emfdsl.postestimation.index import link_for

_Effects = Callable[[], EffectValues]  # which takes passes over the rows, and so is called only if needed


def effect_values(result: Fit) -> EffectValues:
    (index,), fit = result.estimation.indices, result.estimation.rows
    if not isinstance(index.absorbed, FittedEffects):
        raise RowsNeededError("This")
    sample, effects, target = _sample(result), index.absorbed.effects, index.outcome
    if isinstance(fit, GlmFit):
        sample, target = Vector.attached(sample, [fit.maximum.point.index]), fit.maximum.point.index.node
    columns, weights = [net_outcome(target, index.offset), *index.columns], result.design.settings.weights
    origins = {columns[0]: 0.0} if isinstance(fit, GlmFit) else {}
    workspace = PartitionedWorkspace(sample, effects.written, weights, effects.span_constant, origins=origins)
    return EffectValues.of(workspace, columns, np.append(1.0, -result.estimation.coefficients))


def fitted(result: Fit, query: Query, effects: _Effects, name: str) -> Any:
    """`name` is "fitted" or "resid"."""
    fit, sample = result.estimation.rows, _sample(result)
    if fit is None:
        raise EmfError(
            f"This model ({result.estimation.title}) has no {'residuals' if name == 'resid' else 'fitted values'}."
        )
    if isinstance(fit, CrossSections):
        outcome, means = fit.outcome, replace(fit, sample=sample.example).fitted_on
    else:
        outcome = fit.outcome if isinstance(fit, GlmFit) else result.estimation.indices[0].outcome
        means = functools.partial(_means, _light(result, effects))
    values = functools.partial(_fitted_or_left, name, means, outcome)
    return _lazy(query, sample.blocks, sample.selection, values, pd.Series(dtype=float, name=name))


def predict(
    result: Fit,
    query: Query,
    effects: _Effects,
    new: object,
    interval: str | None,
    level: float | None,
    scale: str | None,
) -> Any:
    """Lazy for the fitted data and for partitioned new data."""
    (index,) = indices_of(result, "predict")
    absorbed = index.absorbed.effects.written if isinstance(index.absorbed, FittedEffects) else ()
    if index.dropped or scale == "levels" or any(each.slopes for each in absorbed) or (interval and absorbed):
        raise RowsNeededError("This prediction")
    light, table = _light(result, effects), query.table if new is None else as_table(prediction.as_columns(new))
    if new is not None and any(across_rows(index.inputs)):
        raise RowsNeededError("A prediction on new data with lags or by-period transforms")
    if not is_partitioned(table):
        return prediction.predict(light, table, interval, level, scale)
    function = functools.partial(_predicted, light, interval, level, scale)
    meta = function(_sample(result).example).iloc[:0]
    query = query if new is None else _on_new_data(query, table, index.inputs)
    stage = staged(query.start(filters=False)[0], query.definitions, None, [])
    stage = stage.testing(query.where).storing(index.inputs)
    return _lazy(query, stage.blocks, Selection(stage.plan, ()), function, meta)


def _on_new_data(query: Query, table: Table, inputs: Sequence[Node]) -> Query:
    needed = [name for name in query.table.names if any(name in node.names() for node in inputs)]
    if absent := [f"`{name}`" for name in needed if name not in table]:
        raise DataError(f"The new data has no {listed(absent)}.", hint=f"It needs {listed(needed, most=30)}.")
    names = [name for name in dict.fromkeys([*query.names, *needed]) if name in table]
    table = Table(read_like(definitions_of(table)[0], query.source, names), table.declared_panel)
    return replace(query, table=table, names=names, where=None, definitions=[])


def _sample(result: Fit) -> PartitionedSample:
    sample = result.estimation.sample
    assert isinstance(sample, PartitionedSample)
    return sample


def _light(result: Fit, effects: _Effects) -> Fit:
    """A fit that can be sent to a block: its coefficients, the skeleton, and the effects by level."""
    (index,), estimate, example = result.estimation.indices, result.estimation, _sample(result).example
    absorbed = effects() if isinstance(index.absorbed, FittedEffects) else index.absorbed
    index = replace(index, any_sample=example, absorbed=absorbed, dropped=())
    light = Estimate(
        title=estimate.title,
        names=estimate.names,
        coefficients=estimate.coefficients,
        sandwich=Sandwich.of_calculation(example),
        sample=example,
        indices=(index,),
    )
    return Fit(replace(result.design, any_sample=example, shared=Shared()), light, result.covariance)


def _means(light: Fit, sample: Sample) -> np.ndarray:
    (index,) = light.estimation.indices
    return link_for(index, None).mean(prediction.linear_values(light, index, sample))


def _fitted_or_left(name: str, means: Callable[[Sample], np.ndarray], outcome: Node, sample: Sample) -> pd.Series:
    return pd.Series(sample.numbers(outcome) - means(sample) if name == "resid" else means(sample), name=name)


def _predicted(light: Fit, interval: str | None, level: float | None, scale: str | None, sample: Sample) -> Any:
    prediction.check_interval(interval)
    frame = prediction.predicted(light, light.estimation.indices[0], sample, interval, level, scale)
    return frame if interval else frame["fit"]


def _lazy(query: Query, blocks: Blocks, selection: Selection, values: Callable[[Sample], Any], meta: Any) -> Any:
    empty = query.source.empty_index
    return blocks.frame(functools.partial(_on_block, selection, values, list(empty.names)), meta.set_axis(empty))


def _on_block(selection: Selection, values: Callable[[Sample], Any], index_names: list[Any], block: Block) -> Any:
    return selection.apply(
        lambda sample: values(sample).set_axis(index_of(block, index_names)[sample.positions]), block
    )
