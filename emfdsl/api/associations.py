"""Tables of how variables go together: correlations, and means compared between two groups."""

import functools
import math
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from emfdsl.api.fitting import PanelKeys, Request
from emfdsl.api.selection import Texts, Variables, read_expressions
from emfdsl.compiler.compile import Compiler
from emfdsl.compiler.timing import overlap_of
from emfdsl.data.columns import Column
from emfdsl.data.gathered import table_of
from emfdsl.errors import DataError, EstimationError, SpecError, counted, listed, suggestion
from emfdsl.expressions.records import Functions
from emfdsl.inference.tests import two_sided_pvalues
from emfdsl.language.nodes import label
from emfdsl.language.spec import Definitions
from emfdsl.language.terms import read_crossed
from emfdsl.numerics.by_group import group_ranks, run_moments
from emfdsl.numerics.codes import Codes, compacted
from emfdsl.numerics.jit import UNWEIGHTED, Matrix
from emfdsl.report.descriptive import correlation_table, two_group_table
from emfdsl.report.names import Labeller
from emfdsl.report.tables import PublicationTable, read_digits, read_flag, read_labels, read_title
from emfdsl.results.result import Result
from emfdsl.steps.script import NamedTables

METHODS = ("pearson", "spearman", "both")
_MOST_CORRELATED = 200


def correlate(
    data: object,
    columns: Texts = None,
    *,
    where: str | None = None,
    by: Texts = None,
    method: Literal["pearson", "spearman", "both"] = "pearson",
    stars: bool = False,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    title: str | None = None,
    notes: Texts = None,
    tables: NamedTables | None = None,
    panel: PanelKeys = None,
    define: Definitions | None = None,
    functions: Functions | None = None,
) -> PublicationTable:
    """Correlations, on the rows that have every value. With `by="month"`, the means of each month's own.

    `method="both"` has Pearson's below the diagonal and Spearman's above. `stars` take the rows, or the groups of
    `by`, as independent.
    """
    if method not in METHODS:
        raise SpecError(f"`method` cannot be {method!r}.", hint=suggestion(str(method), METHODS, "methods"))
    variables = Variables.of(data, columns, where, by, tables, panel, define, functions)
    scope, nodes, rows = variables.scope, variables.numeric(), variables.rows
    if not 2 <= len(nodes) <= _MOST_CORRELATED:
        raise SpecError(f"`correlate` takes two or more numeric columns, up to {_MOST_CORRELATED}.", hint="Name some.")
    groups = scope.codes(variables.by).values if variables.by else np.zeros(len(scope.table), np.int32)
    is_complete = functools.reduce(np.logical_and, (np.isfinite(scope.numbers(node)) for node in nodes), groups >= 0)
    if len(complete := rows[is_complete[rows]]) < 2:
        raise DataError("Fewer than two rows have every value.", hint="Name fewer columns; `describe` counts the gaps.")
    codes = compacted(groups[complete], groups.max() + 1)[0]
    values = np.array([scope.numbers(node)[complete[codes.order()]] for node in nodes])
    found = {each: _by_group(values, codes, each == "spearman") for each in METHODS[:2] if method in (each, "both")}
    is_above = np.triu(np.ones((len(nodes),) * 2, bool), 1)
    each_group = np.where(is_above, found["spearman"], found["pearson"]) if method == "both" else found[method]
    if variables.by and (codes.sizes < 3).all():
        raise DataError(f"No group of `{variables.by}` has three rows with every value.", hint="Group by the period.")
    correlations, pvalues = (
        _averaged(each_group[codes.sizes >= 3]) if variables.by else _pooled(each_group[0], len(complete))
    )
    names, labeller = list(map(label, nodes)), Labeller(read_labels(labels))
    kinds = (
        "Pearson correlations are below the diagonal, and Spearman's above"
        if method == "both"
        else f"{method.title()} correlations"
    )
    over = (
        f", averaged over {counted(int(np.sum(codes.sizes >= 3)), 'value')} of {labeller.grouping(str(variables.by))}"
    )
    note = f"{kinds}{over if variables.by else ''}. On {len(complete):,} of {counted(len(rows), 'row')}."
    return correlation_table(
        pd.DataFrame(correlations, names, names),
        pvalues if read_flag("stars", stars) else None,
        method == "both",
        labeller,
        read_digits(digits),
        read_title(title),
        [note, *variables.notes(nodes, notes)],
    )


def _by_group(values: Matrix, codes: Codes, of_ranks: bool) -> Matrix:
    """Groups by variables by variables, for rows in the groups' order. Missing where a variable is constant."""
    runs = np.repeat(np.arange(codes.count, dtype=np.int32), codes.sizes)
    columns = np.array([group_ranks(each, runs, codes.count) for each in values] if of_ranks else values)
    moments = run_moments(columns, codes.starts(), UNWEIGHTED, centre=True)
    spread = np.sqrt(np.where(moments.extent.spread > moments.extent.negligible(), moments.extent.spread, np.nan))
    return np.clip(moments.grams / spread[:, :, None] / spread[:, None, :], -1, 1)


def _pooled(correlations: Matrix, rows: int) -> tuple[Matrix, Matrix]:
    with np.errstate(all="ignore"):
        statistics = correlations * np.sqrt((rows - 2) / (1 - correlations**2))
    return correlations, two_sided_pvalues(statistics, rows - 2)


def _averaged(by_group: Matrix) -> tuple[Matrix, Matrix]:
    cells = pd.DataFrame(by_group.reshape(len(by_group), -1))
    pvalues = np.vectorize(two_sided_pvalues)(cells.mean() / cells.sem(), np.maximum(cells.count() - 1, 1))
    return cells.mean().to_numpy().reshape(by_group.shape[1:]), pvalues.reshape(by_group.shape[1:])


def compare_means(
    data: object,
    columns: Texts = None,
    *,
    by: Texts,
    where: str | None = None,
    cluster: Texts = None,
    stars: bool = True,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    title: str | None = None,
    notes: Texts = None,
    tables: NamedTables | None = None,
    panel: PanelKeys = None,
    define: Definitions | None = None,
    functions: Functions | None = None,
) -> PublicationTable:
    """Each variable's mean in the two groups of `by`, and the first less the second, with Welch's or a clustered t."""
    variables = Variables.of(data, columns, where, by, tables, panel, define, functions)
    scope, nodes, groups = variables.scope, variables.numeric(), variables.groups()
    if variables.by is None or len(groups) != 2:
        cause = f"`by` must make two groups, and makes {len(groups):,}: {listed((name for name, _ in groups), 4)}."
        raise DataError(cause, hint="Give a condition, such as `size > median(size)`, or choose two with `where`.")
    if not nodes:
        raise DataError("There is no column to compare.", hint="Name some.")
    rows, ways = np.concatenate([own for _, own in groups]), read_expressions("cluster", cluster, scope.table, define)
    is_first = np.arange(len(rows)) < len(groups[0][1])
    shared = {f"way{place}": scope.codes(read_crossed(way)).values[rows] for place, way in enumerate(ways)}
    shared = {name: np.where(codes < 0, np.nan, codes) for name, codes in shared.items()}
    spec = f"y ~ first, cluster({', '.join(shared)})" if ways else "ttest(y ~ I(not first))"
    has_cluster, found = np.isfinite(sum(shared.values(), np.zeros(len(rows)))), {}
    for node in nodes:
        values = np.where(has_cluster, scope.numbers(node)[rows], np.nan)
        parts = [part[np.isfinite(part)] for part in (values[is_first], values[~is_first])]
        means = [part.mean() if len(part) else math.nan for part in parts]
        test = _last_row(spec, {"y": values, "first": is_first.astype(float), **shared})
        found[label(node)] = [len(parts[0]), means[0], len(parts[1]), means[1], means[0] - means[1], *test]
    numbers = pd.DataFrame.from_dict(
        found, "index", columns=["n1", "mean1", "n2", "mean2", "difference", "se", "statistic", "pvalue"]
    )
    labeller = Labeller(read_labels(labels))
    errors = (
        f"clustered by {listed(labeller.grouping(str(way)) for way in ways)}"
        if ways
        else "Welch's, for unequal variances"
    )
    windows = [f"`{labeller(label(node))}`" for node in nodes if overlap_of([node], scope.table.lineage) > 1]
    overlapping = (
        [f"They do not allow for the overlapping windows of {listed(windows)}."] if windows and not ways else []
    )
    return two_group_table(
        numbers,
        [variables.heading(name, labeller) for name, _ in groups],
        read_flag("stars", stars),
        labeller,
        read_digits(digits),
        read_title(title),
        [f"The t-statistics are {errors}.", *overlapping, *variables.notes(nodes, notes)],
    )


def _last_row(spec: str, columns: Mapping[str, Matrix]) -> list[float]:
    """The error, t and p-value; missing for a variable that does not vary, or that a group lacks."""
    table = table_of({name: Column(pd.Series(values, copy=False)) for name, values in columns.items()})
    try:
        result = Request.of(spec).fit(Compiler(table, {}))
    except (DataError, EstimationError):
        return [math.nan] * 3
    assert isinstance(result, Result)
    row = result.coefficients().iloc[-1]
    return [math.nan] * 3 if row.name == "Intercept" else row[["se", "statistic", "pvalue"]].tolist()
