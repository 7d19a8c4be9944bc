"""A result as it is saved: its numbers and words, and no rows. docs/results.md describes each field."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from emfdsl.errors import EmfError
from emfdsl.inference.covariance import Covariance
from emfdsl.inference.factored import Factored
from emfdsl.inference.tests import TabulatedTest, Test
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.report.saving import as_path, write_atomically

if TYPE_CHECKING:
    from emfdsl.results.result import Result

FORMAT, VERSION = "emfdsl results", 1
_MOST_COVARIED = 2000  # coefficients, whose matrix then takes 100 MB as text
Record = dict[str, Any]  # of plain values and NumPy arrays


def record_of(result: "Result") -> Record:
    about, estimate = result.about, result.estimation
    return {
        "spec": str(result.spec),
        "name": result.name,
        "estimator": about.title,
        "outcome": about.outcome,
        "group": about.group,
        "panel": about.panel,
        "weights": about.weights,
        "effects": about.effects,
        "facts": about.facts,
        "nobs": result.nobs,
        "rows": about.rows,
        "dropped": about.dropped_rows,
        "level": about.level,
        "coefficients": table_record(result.coefficients()),
        "omitted_levels": result.omitted_levels,
        "errors": _errors_record(result, about.errors) if estimate.has_errors else None,
        "tidy": table_record(result.tidy()) if estimate.listing else None,
        "statistics": result.glance().to_dict(),
        "labels": {each.name: each.label for each in about.statistics},
        "tests": {name: test_record(test) for name, test in result.tests().items()},
        "tables": {title: table_record(table) for title, table in result.findings.tables.items()},
        "lines": result.findings.lines,
        "notes": result.notes,
    }


def _errors_record(result: "Result", description: str) -> Record:
    covariance = result.covariance
    record = {
        "description": description,
        "df": covariance.df,
        "clusters": covariance.clusters,
        "draws": covariance.draws,
        "most_restrictions": covariance.capacity,
        "notes": covariance.notes,
    }
    if lacks_matrix(covariance) or len(result.estimation.names) > _MOST_COVARIED:
        return record | dict.fromkeys(["covariance", "factors", "iid_factors"])
    return record | {
        "covariance": result.vcov().to_numpy(),
        "factors": _factors_record(covariance.factors),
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


def read_number(value: float | str | None) -> float:
    if isinstance(value, int):
        return value
    return math.nan if value is None else float(value)


def read_table(record: Record) -> pd.DataFrame:
    columns = {name: np.array(list(map(read_number, values))) for name, values in record["columns"].items()}
    return pd.DataFrame(columns, list(map(str, record["index"])))


def read_test(record: Record) -> Test:
    parts = (record["hypothesis"], read_number(record["statistic"]), record["df"], float(record["df_denominator"]))
    if "distribution" not in record:
        return Test(*parts)
    pvalue = read_number(record["pvalue"])
    return TabulatedTest(*parts, name=record["distribution"], probability=pvalue, draws=record["draws"])


def read_errors(record: Record, errors: Array) -> "StoredCovariance":
    """`errors` are the standard errors."""
    count, matrix = len(errors), record["covariance"]
    return StoredCovariance(
        None if matrix is None else np.array(matrix, float).reshape(count, count),
        read_number(record["df"]),
        record["description"],
        notes=tuple(record["notes"]),
        clusters=dict(record["clusters"]),
        draws=record["draws"],
        capacity=read_number(record["most_restrictions"]),
        classical=_read_factors(record["iid_factors"], count),
        factors=_read_factors(record["factors"], count),
        standard_errors=errors,
    )


def _read_factors(record: Record | None, count: int) -> Factored | None:
    if record is None:
        return None
    size = len(record["inner"])
    outer, inner = np.array(record["outer"], float), np.array(record["inner"], float)
    return Factored(outer.reshape(count, size), inner.reshape(size, size))


@dataclass(frozen=True, kw_only=True)
class StoredCovariance(Covariance):
    """With the standard errors just as they were. Without its matrix, it serves for one coefficient at a time."""

    standard_errors: Array

    @property
    def errors(self) -> Array:
        return self.standard_errors

    def mapped(self, jacobian: Matrix) -> Covariance:
        plain = Covariance(**{each.name: getattr(self, each.name) for each in fields(Covariance)})
        if self.dense is not None:
            return plain.mapped(jacobian)
        if len(used := np.flatnonzero(jacobian.any(axis=0))) > 1:
            raise no_covariances()
        return replace(plain, dense=np.diag(self.errors[used] ** 2)).mapped(jacobian[:, used])


def lacks_matrix(covariance: Covariance) -> bool:
    return isinstance(covariance, StoredCovariance) and covariance.dense is None


def no_covariances() -> EmfError:
    cause = "This needs the coefficients' covariances, and only their standard errors were stored."
    hint = f"Fit the model again. `save` keeps the covariances of up to {_MOST_COVARIED:,} coefficients."
    return EmfError(cause, hint=hint)
