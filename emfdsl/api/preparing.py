"""From data steps and tables to a DataFrame."""

import pandas as pd

from emfdsl.api.fitting import PanelKeys
from emfdsl.api.verbs import table_of_model
from emfdsl.data.panel import panel_of_index
from emfdsl.errors import SpecError
from emfdsl.expressions.records import Functions
from emfdsl.language.spec import Definitions
from emfdsl.language.steps import Panel
from emfdsl.steps.script import Catalogue, NamedTables


def prepare(
    steps: str,
    data: object = None,
    *,
    tables: NamedTables | None = None,
    panel: PanelKeys = None,
    define: Definitions | None = None,
    functions: Functions | None = None,
) -> pd.DataFrame:
    """Put a table through data steps, one to a line, starting from `data` or from a first line `use SOURCE`.

    `tables` names the others that the steps use: each a frame, a file, steps of its own, or a result (for
    `use ff.portfolios`). The DataFrame carries its panel and each step's count of rows, which a model fitted on it
    reports. It is Dask's if the data is partitioned. No source is changed.
    """
    if not isinstance(steps, str):
        raise SpecError(
            f"The steps are text, not {type(steps).__name__}.", hint='Write prepare("keep if x > 0", data).'
        )
    catalogue = Catalogue({} if tables is None else tables, define or {}, functions or {}, table_of_model)
    table = catalogue.run(steps, data, Panel.given(panel) if panel else None)
    table = table.with_panel(table.declared_panel or panel_of_index(table), table.declared_step)
    if table.came_in_partitions:
        from emfdsl.partitioned.prepared import as_dask_frame

        return as_dask_frame(table)
    return table.to_frame()
