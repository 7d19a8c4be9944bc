"""A model's design on rows that were drawn from its sample. Lags, windows and transforms keep the values they had."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design, Shared
from emfdsl.compiler.sample import Sample
from emfdsl.data.columns import Labels
from emfdsl.data.gathered import Gathered, origins_of
from emfdsl.data.table import Table
from emfdsl.expressions.scope import Plan, Scope
from emfdsl.expressions.values import Basis, Factor, Value
from emfdsl.language.nodes import Node
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import Rows


@dataclass(frozen=True, eq=False, kw_only=True)
class _Drawn(Scope):
    source: Scope
    rows: Rows
    copies: Codes  # which copy of its cluster each row is in
    clusters: tuple[Grouping, ...]
    entity: Node | None  # if the clusters hold whole entities, each copy of which is then an entity of its own
    _taken: dict[Node, Labels] = field(default_factory=dict, init=False)

    def value(self, node: Node) -> Value:
        if node not in self._values:
            self._values[node] = _at_rows(self.source.value(node), self.rows)
        return self._values[node]

    def labels(self, node: Node) -> Labels:
        if node not in self._taken:
            labels = self.source.labels(node).take(self.rows)
            if node == self.entity:
                codes = labels.codes.crossed(self.copies)
                labels = Labels(codes, pd.RangeIndex(codes.count))
            self._taken[node] = labels
        return self._taken[node]

    def codes(self, grouping: Grouping) -> Codes:
        codes = super().codes(grouping)
        return codes.crossed(self.copies) if grouping in self.clusters else codes

    @property
    def declared_panel_keys(self) -> tuple[Node, ...]:
        return self.source.declared_panel_keys

    def find_panel_keys(self, needed_by: str) -> tuple[Node, ...]:
        return self.source.find_panel_keys(needed_by)


def _at_rows(value: Value, rows: Rows) -> Value:
    if isinstance(value, np.ndarray):
        return value[rows]
    if isinstance(value, Labels):
        return value.take(rows)
    if isinstance(value, Factor):
        return replace(value, labels=value.labels.take(rows))
    if isinstance(value, Basis):
        return replace(value, columns=[column[rows] for column in value.columns])
    return value


def holds_whole_entities(design: Design, sample: Sample) -> bool:
    """Whether the clusters of its errors do."""
    if not (design.needs_panel and design.errors.clusters and len(keys := design.scope.panel_keys) == 2):
        return False
    return sample.codes(Grouping(keys[:1])).is_nested_in(sample.codes(design.errors.clusters[0]))


def drawn_design(design: Design, sample: Sample, positions: Rows, copies: Rows) -> Design:
    """`positions` are in the sample, and may repeat."""
    source, rows = sample.scope, sample.positions[positions]
    scope = _Drawn(
        Table(Gathered(origins_of(source.table, rows))),
        Plan(functions=source.plan.functions, clock=design.panel.clock if design.panel else None),
        source=source,
        rows=rows,
        copies=compacted(copies, int(copies.max()) + 1)[0],
        clusters=design.errors.clusters,
        entity=source.panel_keys[0] if holds_whole_entities(design, sample) else None,
    )
    settings = replace(design.settings, errors=design.errors.analytic, where=None)
    return replace(design, settings=settings, any_sample=Sample(scope, frequencies=sample.frequencies), shared=Shared())
