"""A result as it is stored. docs/results.md describes each field of its record, which holds numbers and words only.

A pickle adds a recipe: the fit and the calls made since, with the columns that they used.
"""

import inspect
import json
import math
import os
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from emfdsl.compiler.design import Design
from emfdsl.data.counts import as_records
from emfdsl.data.excerpt import Excerpt, reduced
from emfdsl.data.table import Table
from emfdsl.errors import EmfError
from emfdsl.inference.covariance import Covariance
from emfdsl.inference.factored import Factored
from emfdsl.inference.tests import TabulatedTest, Test
from emfdsl.language.multiples import alternatives
from emfdsl.language.nodes import Call, Name, Node, is_call
from emfdsl.language.options import VcovSpec
from emfdsl.language.terms import read_crossed
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.postestimation.fit import Fit
from emfdsl.postestimation.scenarios import grouping_of
from emfdsl.report.saving import as_path, write_atomically

FORMAT, VERSION = "emfdsl results", 1
MOST_COVARIED = 2000  # coefficients, whose matrix then takes 100 MB as text
Record = dict[str, Any]  # of plain values and NumPy arrays


def record_of(result: Fit) -> Record:
    overview, estimate = result.overview, result.estimation
    return {
        "spec": str(result.spec),
        "name": result.name,
        "estimator": overview.title,
        "outcome": overview.outcome,
        "group": overview.group,
        "panel": overview.panel,
        "weights": overview.weights,
        "effects": overview.effects,
        "facts": overview.facts,
        "nobs": result.nobs,
        "rows": overview.rows,
        **({"steps": as_records(overview.steps)} if overview.steps else {}),
        "dropped": overview.dropped_rows,
        "level": overview.level,
        "coefficients": table_record(result.coefficients()),
        "omitted_levels": result.omitted_levels,
        "errors": _errors_record(result, overview.errors) if estimate.has_errors else None,
        "tidy": table_record(result.tidy()) if estimate.listing else None,
        "statistics": result.glance().to_dict(),
        "labels": {each.name: each.label for each in overview.statistics},
        "tests": {name: test_record(test) for name, test in result.tests().items()},
        "tables": {title: table_record(table) for title, table in result.extras.tables.items()},
        "lines": result.extras.lines,
        "notes": result.notes,
    }


def _errors_record(result: Fit, description: str) -> Record:
    covariance = result.covariance
    record = {
        "description": description,
        "df": covariance.df,
        "clusters": covariance.clusters,
        "draws": covariance.draws,
        "most_restrictions": covariance.max_restrictions,
        "notes": covariance.notes,
    }
    if lacks_matrix(covariance) or len(result.estimation.names) > MOST_COVARIED:
        return record | dict.fromkeys(["covariance", "factors", "iid_factors"])
    factors = covariance.factors
    if covariance.blind_spots:  # a combination may have an error though the matrix has none for its coefficients
        factors = covariance.factored
        record["undefined"] = np.flatnonzero(covariance.is_undefined).tolist()
        record["blind_spots"] = [
            vars(spot) | {"whole": _factors_record(spot.whole), "unseen": _factors_record(spot.unseen)}
            for spot in covariance.blind_spots
        ]
    return record | {
        "covariance": result.vcov().to_numpy(),
        "factors": _factors_record(factors),
        "iid_factors": _factors_record(covariance.classical),
    }


def _factors_record(factors: Factored | None) -> Record | None:
    return None if factors is None else {"outer": factors.outer, "inner": factors.inner}


def table_record(table: pd.DataFrame) -> Record:
    columns = {str(name): values.tolist() for name, values in table.items()}
    return {"index": list(map(str, table.index)), "columns": columns}


def test_record(test: Test) -> Record:
    record = {key: getattr(test, key) for key in ("hypothesis", "statistic", "df", "df_denominator", "pvalue")}
    if isinstance(test, TabulatedTest):
        record |= {"distribution": test.name, "draws": test.draws}
    return record


def write(path: str | os.PathLike[str], content: Record) -> Path:
    if (target := as_path(path)).suffix.lower() != ".json":
        hint = "End the name in `.json`. For a table to publish, use `emf.table(result).save(...)`."
        raise EmfError(f"A result is saved as JSON, so it cannot be called {target.name}.", hint=hint)
    plain = _as_json({"format": FORMAT, "version": VERSION, **content})
    return write_atomically(target, json.dumps(plain, ensure_ascii=False, allow_nan=False) + "\n")


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else _as_json(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


@dataclass(frozen=True, kw_only=True)
class StoredCovariance(Covariance):
    """With the standard errors just as they were. Without its matrix, it serves for one coefficient at a time."""

    standard_errors: Array

    @property
    def se(self) -> Array:
        return self.standard_errors

    def mapped(self, jacobian: Matrix) -> Covariance:
        plain = Covariance(**{each.name: getattr(self, each.name) for each in fields(Covariance)})
        if self.dense is not None:
            return plain.mapped(jacobian)
        if len(used := np.flatnonzero(jacobian.any(axis=0))) > 1:
            raise no_covariances()
        return replace(plain, dense=np.diag(self.se[used] ** 2)).mapped(jacobian[:, used])


def lacks_matrix(covariance: Covariance) -> bool:
    return isinstance(covariance, StoredCovariance) and covariance.dense is None


def no_covariances() -> EmfError:
    cause = "This needs the coefficients' covariances, and only their standard errors were stored."
    hint = f"Fit the model again. `save` keeps the covariances of up to {MOST_COVARIED:,} coefficients."
    return EmfError(cause, hint=hint)


class Step(NamedTuple):
    """A call of one of a result's methods."""

    method: str
    arguments: dict[str, Any]

    def on(self, result: Fit) -> Any:
        method = getattr(result, self.method)
        bound = inspect.BoundArguments(inspect.signature(method), OrderedDict(self.arguments))
        return method(*bound.args, **bound.kwargs)


@dataclass(frozen=True)
class Origin:
    """How a result came about."""

    designs: tuple[Design, ...]  # of the fit, and of the result of each step
    steps: tuple[Step, ...] = ()
    is_narrowed: bool = False  # to the rows of a stored sample

    def then(self, step: Step, design: Design) -> "Origin":
        return replace(self, designs=(*self.designs, design), steps=(*self.steps, step))

    def recipe(self) -> Record:
        """What it takes to make the result again, with no column that was not used."""
        designs, design, scope = self.designs, self.designs[0], self.designs[0].scope
        parts: list[object] = [
            (each.equations, each.settings, each.panel and each.scope.panel_keys) for each in designs
        ]
        if design.spec.estimator:  # which may look at a declared panel without needing one
            parts.append(scope.declared_panel_keys)
        groupings = [grouping_of(step.arguments["by"], scope.table) for step in self.steps if step.arguments.get("by")]
        nodes = list(_nodes_in([parts, groupings]))
        used = {node.name for node in nodes if isinstance(node, Name)}
        if not design.data and any(_clusters_by_period(design, name) for name in used):
            used.update(name for key in scope.panel_keys for name in key.names())
        named = {node.name for node in design.spec.nodes() if isinstance(node, Name)}
        named.update(
            name for node in design.spec.nodes() if is_call(node, "cols") for name in _matched(node, scope.table)
        )
        called = {node.name for node in nodes if isinstance(node, Call)}
        has_own_rows = self.is_narrowed or design.settings.common  # other models' columns had a say in them
        return {
            "spec": str(design.spec),
            "table": Excerpt.of(scope.table, used, named, any(each.panel for each in designs)),
            "other_tables": {name: Excerpt.of(each, used, (), True) for name, each in design.other_tables.items()},
            "functions": {name: function for name, function in scope.plan.functions.items() if name in called},
            "group": design.group,
            "sample": (design.sample.positions, design.sample.dropped_rows) if has_own_rows else None,
            "steps": list(map(tuple, self.steps)),
        }


def _clusters_by_period(design: Design, column: str) -> bool:
    """Whether clusters by this column would hold whole periods, which only the panel's other key can show."""
    errors = VcovSpec("cluster", clusters=(read_crossed(Name(column)),))
    clustered = replace(design, settings=replace(design.settings, errors=errors))
    return not design.scope.declared_panel_keys and clustered.clustered_by_period().errors != errors


def _matched(cols: Node, table: Table) -> list[str]:
    return [node.name for node in alternatives(cols, table.names) if isinstance(node, Name)]


def _nodes_in(value: object) -> Iterator[Node]:
    if isinstance(value, Node):
        yield from value.walk()
    elif isinstance(value, Mapping):
        yield from _nodes_in(list(value.values()))
    elif is_dataclass(value):
        yield from _nodes_in([getattr(value, each.name) for each in fields(value)])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _nodes_in(each)


def pickled(kind: str, content: Record) -> tuple[Any, ...]:
    """For `__reduce__`."""
    return reduced(kind, content | {"checksum": checksum(content)})


def checksum(value: object, running: int = 0) -> int:
    """Of a pickle's content. Of pandas' objects it takes only the shape, as they may come back with another dtype."""
    if isinstance(value, Excerpt):
        return checksum(value.content, running)
    if isinstance(value, pd.Series | pd.DataFrame | pd.Index):
        return checksum(value.shape, running)
    if isinstance(value, Fit):  # which has a checksum of its own
        return checksum(value.name, running)
    if type(value) is dict:
        return checksum(list(value.items()), running)
    if type(value) in (list, tuple):
        for each in cast(Iterable[object], value):
            running = checksum(each, running)
        return running
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
        return zlib.crc32(value.astype("<f8").tobytes(), running)
    if type(value) in (str, int, float, bool):
        return zlib.crc32(ascii(value).encode(), running)
    return running
