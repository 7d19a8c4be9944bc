"""Matching each entity's row in one group with its row in the other."""

import numpy as np

from emfdsl.compiler.sample import Sample
from emfdsl.errors import DataError
from emfdsl.language.nodes import Node, label
from emfdsl.language.terms import Grouping


def pairing_key(sample: Sample, group: Node) -> Node:
    """The panel's entity."""
    *entity, time = sample.scope.find_panel_keys("A paired test")
    if not entity or entity[0] == group:
        fault = f"which is `{group}` itself" if entity else "and there is none"
        cause = f"Rows are paired by the panel's entity, {fault}."
        raise DataError(cause, time.span, f"Name the subjects first: `panel(id, {label(group)})`.")
    return entity[0]


def in_pairs(sample: Sample, entity: Node, group: Node) -> Sample:
    """The entities seen in both groups: each one's row of the first group, and then its row of the second."""
    by_entity, by_group = Grouping((entity,)), Grouping((group,))
    sample = sample.without((f"missing `{label(entity)}`", sample.codes(by_entity).values < 0))
    both = Grouping((entity, group))
    if (sizes := sample.codes(both).sizes).max() > 1:
        who, _, which = sample.level_names(both)[int(sizes.argmax())].rpartition(", ")
        raise DataError(
            f"Rows cannot be paired: {label(entity)} {who} has {sizes.max():,} rows where `{label(group)}` is {which}.",
            hint=f"Keep one row of each `{label(entity)}` in each group: choose it with `where`, or average them.",
        )
    entities = sample.codes(by_entity)
    alone = entities.sizes[entities.values] < 2
    sample = sample.without((f"their `{label(entity)}` has no row in the other group", alone))
    return sample.selected(np.lexsort((sample.codes(by_group).values, sample.codes(by_entity).values)))
