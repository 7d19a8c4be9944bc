"""What papers say of sorted portfolios beside their returns: who is in them, and how they perform by the year."""

import math
import numbers
from collections.abc import Sequence

import numpy as np
import pandas as pd

from emfdsl.compiler.returns import Frequency
from emfdsl.errors import EmfError, SpecError
from emfdsl.estimators.sorts.portfolios import Sorting, portfolio_names
from emfdsl.language.multiples import alternatives
from emfdsl.language.nodes import Name, label, unchained
from emfdsl.language.parser import parse_items
from emfdsl.report.tables import read_texts
from emfdsl.results.result import Result, own_method

_SORTS = "`sorts(ret ~ signal)`"


@own_method(_SORTS)
def characteristics(result: Result, variables: str | Sequence[str] | None = None) -> pd.DataFrame:
    """Each portfolio's number of assets and their mean signals or `variables` when it is formed, averaged over time."""
    sorting: Sorting = result.estimation.details
    sample, nodes = result.design.sample, sorting.signals
    if variables is not None:
        table, texts = sample.scope.table, read_texts("variables", variables)
        items = [item for text in texts for item in ([Name(text)] if text in table else parse_items(text))]
        nodes = [each for item in items for term in unchained(item, "+") for each in alternatives(term, table.names)]
    cohorts = sorting.form(sample)
    means = {label(node): pd.DataFrame(cohorts.means(sample.scope.numbers(node))[1]).mean() for node in nodes}
    counts = cohorts.means(np.ones(len(cohorts.cells)))[0]
    frame = pd.DataFrame(means | {"assets": counts[counts.any(axis=1)].mean(axis=0)})
    return frame.set_axis(pd.Index(portfolio_names(sorting.shape), name="portfolio"))


@own_method(_SORTS)
def performance(result: Result, per_year: float | None = None) -> pd.DataFrame:
    """Each portfolio's annualised mean, volatility and Sharpe ratio. The outcome should be an excess return."""
    design = result.design
    if per_year is None:
        if not (frequency := Frequency.of(design.scope.panel("`performance`"))).is_known:
            raise EmfError(
                "The periods have no calendar.", hint="Say how many make a year: `performance(per_year=12)`."
            )
        per_year = frequency.per_year / design.overlap
    if isinstance(per_year, bool) or not isinstance(per_year, numbers.Real) or not 0 < per_year < math.inf:
        raise SpecError(f"`per_year` is a positive number, not {per_year!r}.", hint="Write per_year=252 for days.")
    series = result.estimation.tables["portfolios"]
    mean, volatility = series.mean() * per_year, series.std() * math.sqrt(per_year)
    columns = {"mean": mean, "volatility": volatility, "sharpe": mean / volatility, "periods": series.count()}
    return pd.DataFrame(columns).rename_axis("portfolio")
