"""What release 0.1.0 stored, in today's format: the JSON of its `to_dict()`, and its pickles, read as inert records."""

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emfdsl.data.columns import Column
from emfdsl.data.excerpt import Excerpt
from emfdsl.data.table import Table, as_table
from emfdsl.errors import DataError, EmfError, counted, listed
from emfdsl.expressions.records import Functions
from emfdsl.inference.tests import critical_value, two_sided_pvalues
from emfdsl.language import nodes
from emfdsl.language.spec import Formula, Spec, parse
from emfdsl.results.record import Record, table_record
from emfdsl.results.result import Result
from emfdsl.storage.stored import StoredResult, read_errors, refit, refitted
from emfdsl.storage.unpickling import Inert, Rebuilder

_RELEASE = "0.1.0"
_NODES = {
    kind.__name__: kind
    for kind in (
        *(nodes.Name, nodes.Number, nodes.String, nodes.Boolean, nodes.Dot, nodes.List, nodes.Subscript),
        *(nodes.Call, nodes.Keyword, nodes.Prefixed, nodes.Operation, Formula, Spec),
    )
}
_LABELS = {"r2": "R²", "adj_r2": "Adjusted R²", "within_r2": "Within R²", "pseudo_r2": "Pseudo R² (McFadden)"}
_METHODS = {
    "Functions of the coefficients": "estimate",
    "Average marginal effects": "margins",
    "Marginal effects": "margins",
    "Elasticities": "elasticities",
    "Adjusted means": "means",
    "Contrasts": "contrasts",
    "Pairwise comparisons": "pairwise",
    "Standardized coefficients": "standardized",
    "Odds ratios": "odds_ratios",
    "Rate ratios": "rate_ratios",
}


def _record(spec: Spec, title: str, nobs: int, dropped: Any, **known: Any) -> Record:
    """With nothing for what was not stored."""
    outcomes = [formula.outcome for formula in spec.formulas]
    weights = [option.children[0] for option in spec.options if option.name == "weights"]
    return {
        "spec": str(spec),
        "estimator": title,
        "outcome": listed(map(nodes.label, outcomes), most=3),
        "weights": listed(map(nodes.label, weights)),
        "nobs": nobs,
        "rows": nobs,
        "dropped": dropped,
        "group": "",
        "panel": "",
        "tidy": None,
        "lines": [],
        **{key: {} for key in ("facts", "omitted_levels", "tests", "tables")},
        **known,
    }


def from_dict(document: Record) -> Record:
    """`to_dict()` of a result, of several, or of a study."""
    if "models" not in document:
        return {"model": _from_dict(document)}
    migrated = {"models": list(map(_from_dict, document["models"])), "notes": document["notes"]}
    if "tests" in document:
        migrated["tests"] = {
            name: test | {"df_denominator": test["df_denominator"] or math.inf}
            for name, test in document["tests"].items()
        }
    return migrated


def _from_dict(model: Record) -> Record:
    glance, notes = dict(model["glance"]), model["notes"]
    columns = {"estimate": model["coef"]}
    errors = None
    if "errors" in model:
        columns |= {key: model[key] for key in ("se", "statistic", "pvalue", "lower", "upper")}
        glance["df"] = glance["df"] or math.inf
        clusters = re.findall(r"(?:by|,|and) (.+?) \(([\d,]+)\)", model["errors"].partition("clustered")[2])
        draws = re.search(r"([\d,]+) draws of", " ".join(notes))
        errors = {
            "description": model["errors"],
            "df": glance["df"],
            "clusters": {name: _count(count) for name, count in clusters},
            "draws": draws and _count(draws[1]),
            "most_restrictions": math.inf,
            "notes": [],
            **dict.fromkeys(["covariance", "factors", "iid_factors"]),
        }
    dropped = [found for note in notes if (found := re.fullmatch(r"([\d,]+) rows? dropped: (.*)\.", note))]
    tested = [name for name in glance if f"{name}_pvalue" in glance]
    return _record(
        parse(model["spec"]),
        model["estimator"],
        model["nobs"],
        [(found[2], _count(found[1])) for found in dropped],
        name=model.get("name", ""),
        level=model.get("level", 0.95),
        coefficients=_table(columns),
        errors=errors,
        tidy=_table(model["tidy"]) if "tidy" in model else None,
        effects=model["effects"],
        statistics=glance,
        labels={name: label for name, label in _LABELS.items() if name in glance},
        lines=[
            f"{name} = {glance[name]:,.3f}, p = {glance[f'{name}_pvalue']:.4f}"
            for name in tested
            if glance[f"{name}_pvalue"] is not None and glance[name] is not None
        ],
        notes=notes,
    )


def _count(text: str) -> int:
    return int(text.replace(",", ""))


def _table(columns: Record) -> Record:
    index = list(next(iter(columns.values())))
    return {"index": index, "columns": {key: [values[name] for name in index] for key, values in columns.items()}}


class OldPickles(Rebuilder):
    """Their results are fitted again, from the spec and the table that they hold."""

    def __init__(self, functions: Functions) -> None:
        super().__init__()
        self._functions = functions
        self._table = functools.cache(self._read_table)

    def results(self, old: Inert) -> Record:
        content = {"models": self.rebuilt(old["_results"]), "notes": old["_notes"]}
        if "tests" in old.state:
            content["tests"] = {name: self.test(test) for name, test in old["tests"].items()}
        return content

    def test(self, old: Inert) -> Record:
        test = self.rebuilt(old.state)
        return test | {"distribution": test["name"], "pvalue": test["probability"]} if "name" in test else test

    def result(self, old: Inert) -> Result:
        return refitted(StoredResult.read(self._numbers(old)), _RELEASE, functools.partial(self._fit, old))

    def _fit(self, old: Inert) -> Result:
        design = old["design"]
        sample, spec = design["sample"], str(_spec(design["spec"]))
        if old.name == "PartitionedResult":
            raise DataError("The pickle of a fit on partitions holds no rows.")
        # The rows may owe something to columns that the spec lacks: an earlier cluster's, or another model's.
        missing = [re.fullmatch(r"`(.*)` is missing.*", cause) for cause, _ in sample["ledger"]]
        is_narrowed = design["settings"]["common"] or any(found and not _names(spec, found[1]) for found in missing)
        rows = self.rebuilt(sample["rows"])
        recipe = {
            "spec": spec,
            "table": self._table(sample["scope"]["table"]),
            "functions": {
                name: self._functions.get(name) for name in sample["scope"]["functions"] if f"{name}(" in spec
            },
            "group": design["group"],
            "sample": (rows, self.rebuilt(sample["ledger"])) if is_narrowed and rows is not None else None,
            "steps": [],
        }
        return self._derived(old["estimation"], refit(recipe))

    def _derived(self, estimate: Inert, fit: Result) -> Result:
        """The call that made a result was not stored. It is found among those that would give its names."""
        details, title = estimate["details"], estimate["title"]
        if isinstance(details, Inert) and details.name == "_Details" and "study" in details.state:
            return fit.aggregate(details["kind"]) if details["kind"] else fit
        if title not in _METHODS:
            return fit
        source = self._derived(estimate["derivation"].arguments[0], fit) if estimate["derivation"] else fit
        names, values = estimate["names"], self.rebuilt(estimate["coefficients"])
        likely = _likely_arguments(_METHODS[title], estimate)
        if _METHODS[title] == "estimate":
            likely = iter([{"expressions": names}, {"expressions": self._tangents(estimate)}])
        for arguments in likely:
            with contextlib.suppress(EmfError):
                found: Result = getattr(source, _METHODS[title])(**arguments)
                if found.estimation.names == names and np.allclose(found.coef(), values, rtol=1e-6, atol=1e-12):
                    return found
        raise DataError(f"The pickle does not say how its {title.lower()} were asked for.")

    def _tangents(self, estimate: Inert) -> list[str]:
        """An expression that was given a name was not stored. Its tangent has the same value and errors."""
        source, jacobian = estimate["derivation"].arguments
        fitted = zip(source["names"], self.rebuilt(source["coefficients"]).tolist(), strict=True)
        gaps = [f"(`{name.replace('`', '')}` - ({value!r}))" for name, value in fitted]
        values, slopes = self.rebuilt(estimate["coefficients"]).tolist(), self.rebuilt(jacobian).tolist()
        return [
            f"{nodes.Name(name)} = {value!r}"
            + "".join(f" + ({slope!r}) * {gap}" for slope, gap in zip(row, gaps, strict=True) if slope)
            for name, value, row in zip(estimate["names"], values, slopes, strict=True)
        ]

    def _read_table(self, old: Inert) -> Table:
        """A table in memory is there whole. Of any other source, only the columns that were read."""
        source, index = old["source"], None
        columns: dict[Any, Any] = {}
        if source.name == "PandasSource":
            columns, index = self.columns(source["_frame"])
        elif source.name == "ArrowSource":
            arrays, schema = source["_table"].arguments[:2]
            for values, field in zip(arrays, schema.arguments[0], strict=True):
                with contextlib.suppress(ValueError):
                    columns[field.arguments[0]] = pd.arrays.ArrowExtensionArray(self.rebuilt(values))
        elif (indexed := old["_indexed"]) is not None:
            index = self.rebuilt(indexed["index" if indexed.name == "PandasSource" else "_index"])
        read = {name: self.rebuilt(column.state) for name, column in old["_columns"].items()}
        columns = {str(name): values for name, values in columns.items()}
        columns |= {name: column["values"].array for name, column in read.items()}
        table = as_table(pd.DataFrame({name: columns[name] for name in old["names"] if name in columns}, index))
        kept: dict[str, Column] = {}
        for name in table.names:
            with contextlib.suppress(DataError):  # a column that no model could use
                kept[name] = table.column(name)
        for name in read.keys() & kept.keys():
            notes = (*read[name]["notes"], *kept[name].notes)
            kept[name] = replace(
                kept[name], notes=notes, value_labels=read[name]["value_labels"], fault=read[name]["fault"]
            )
        has_unread = source.name not in ("PandasSource", "ArrowSource") and len(read) < len(old["names"])
        return Excerpt(
            {
                "columns": {name: vars(column) for name, column in kept.items()},
                "blank": (),
                "lacks_time": has_unread,
                "rows": len(table),
                "index": table.index,
                "index_names": old["index_names"],
                "panel": old["declared_panel"],
            }
        )

    def _numbers(self, old: Inert) -> Record:
        design, estimate = old["design"], old["estimation"]
        sample, settings, spec = estimate["sample"], design["settings"], _spec(design["spec"])
        rows = self._rows(sample)
        nobs = rows if estimate["observations"] is None else self.rebuilt(estimate["observations"])
        table = pd.DataFrame({"estimate": self.rebuilt(estimate["coefficients"])}, estimate["names"])
        dropped, errors = self.rebuilt(sample["ledger"]), None
        extras = self.rebuilt(old["findings"].state) if "findings" in old.state else {}
        notes = [f"{counted(count, 'row')} dropped: {cause}." for cause, count in dropped] + estimate["notes"]
        if not estimate["sandwich"]["is_calculated"]:
            errors = self._errors(old["covariance"], estimate["error_prefix"])
            is_plain = estimate["reference"].name == "Reference" and not errors["draws"]
            table = _with_errors(table, errors, settings["level"], is_plain)
            notes += errors["notes"]
            if not is_plain:
                notes.append("The p-values and intervals were not stored.")
        statistics = self.rebuilt(estimate["statistics"]) | extras.get("statistics", {})
        by = [option.children for option in spec.options if option.name == "by"]
        return _record(
            spec,
            estimate["title"],
            nobs,
            dropped,
            name=old["name"],
            rows=rows,
            group=f"{'^'.join(map(nodes.label, by[0]))} = {design['group']}" if design["group"] else "",
            level=settings["level"],
            coefficients=table_record(table),
            errors=errors,
            effects=self.rebuilt(estimate["effects"]),
            facts=estimate["facts"],
            statistics=statistics,
            labels={name: label for name, label in estimate["shown"].items() if name in statistics},
            tests={name: self.test(test) for name, test in old.state.get("_tests", {}).items()},
            tables={title: table_record(each) for title, each in extras.get("tables", {}).items()},
            lines=extras.get("lines", []),
            notes=notes + extras.get("notes", []),
        )

    def _rows(self, sample: Inert) -> int:
        if sample.name == "PartitionedSample":
            return int(self.rebuilt(sample["census"]["rows"]))
        if sample["rows"] is not None:
            return len(self.rebuilt(sample["rows"]))
        return next(
            (len(self.rebuilt(column["values"])) for column in sample["scope"]["table"]["_columns"].values()), 0
        )

    def _errors(self, old: Inert, prefix: str) -> Record:
        plain = self.rebuilt({key: old[key] for key in ("description", "df", "clusters", "draws", "notes")})
        return plain | {
            "description": ", ".join(filter(None, [prefix, old["description"]])),
            "most_restrictions": self.rebuilt(old["capacity"]),
            "covariance": self.rebuilt(old["matrix"]),
            "factors": old["factors"] and self.rebuilt(old["factors"].state),
            "iid_factors": old["classical"] and self.rebuilt(old["classical"].state),
        }


def _spec(old: Any) -> Any:
    if isinstance(old, tuple):
        return tuple(map(_spec, old))
    if not isinstance(old, Inert):
        return old
    return _NODES[old.name](**{key: _spec(value) for key, value in old.state.items() if key != "span"})


def _names(spec: str, term: str) -> bool:
    return any(nodes.label(node) == term for node in parse(spec).nodes())


def _with_errors(table: pd.DataFrame, errors: Record, level: float, is_plain: bool) -> pd.DataFrame:
    stored = read_errors(errors, np.sqrt(np.maximum(np.diag(errors["covariance"]), 0)))
    table = table.assign(se=np.where(stored.cancels, np.nan, stored.se))
    statistics = table["estimate"] / table["se"] if is_plain else table["se"] * math.nan
    reach = table["se"] * (critical_value(level, errors["df"]) if is_plain else math.nan)
    return table.assign(
        statistic=statistics,
        pvalue=two_sided_pvalues(statistics.to_numpy(), errors["df"]),
        lower=table["estimate"] - reach,
        upper=table["estimate"] + reach,
    )


def _likely_arguments(method: str, estimate: Inert) -> Iterator[dict[str, Any]]:
    """From names such as `x`, `g[b] - g[a]` and `x (z=1, g=a)`."""
    if method in ("standardized", "odds_ratios", "rate_ratios"):
        yield {}
        return
    terms: dict[str, None] = {}
    conditions: dict[str, dict[str, None]] = {}
    for name in estimate["names"]:
        found = re.fullmatch(r"(?:(.*?) \()?([^ ]+=.*?)(?(1)\))", name)
        term, where = (found[1] or "", found[2]) if found else (name, "")
        terms[term.rpartition("::")[2].partition("[")[0]] = None
        for key, value in re.findall(r"([^ =]+)=(.*?)(?:, |$)", where):
            conditions.setdefault(key, {})[value] = None
    variables = [term for term in terms if term not in ("", "mean")]
    kinds: list[dict[str, Any]] = [{}, {"variables": variables}]
    if method in ("contrasts", "pairwise"):
        factor = {"factor": ", ".join(variables), "adjust": estimate["reference"]["method"]}
        kinds = [factor]
        if method == "contrasts":
            kinds = [factor | {"against": each} for each in ("reference", "previous", "mean")]
    scale = re.search(r"\((link|levels|zero_effect)\)$", estimate["facts"].get("Quantity", ""))
    settings = [f"{key}=[{', '.join(values)}]" for key, values in conditions.items()]
    for count in range(len(settings) + 1):  # a name gives the values of `at` first, and then the groups of `by`
        at = estimate["facts"].get("At") or ", ".join(settings[:count])
        for kind in kinds:
            yield kind | {"at": at or None, "by": list(conditions)[count:]} | ({"scale": scale[1]} if scale else {})
