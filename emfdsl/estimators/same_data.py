"""Whether two models that a test compares were fitted on the same data, in whatever order its rows stood."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import Labels
from emfdsl.errors import EmfError, listed
from emfdsl.language.nodes import Name, Node
from emfdsl.numerics.jit import Floats, Matrix

_ROUNDING = 1e-7  # of a variable's range, so that a copy in single precision is the same data


def refuse_other_data(inner: Design, outer: Design, samples: tuple[Sample, Sample]) -> None:
    """The inner model's variables must hold the same values in both samples, row for row.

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
    return [*equation.variables(), *filter(None, [settings.weights, settings.offset]), *keys], keys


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
