"""The `join` step."""

from emfdsl.data.table import Table
from emfdsl.errors import SpecError
from emfdsl.expressions.records import Functions
from emfdsl.language.steps import Join


def join(step: Join, left: Table, right: Table, right_name: str, functions: Functions) -> Table:
    """`Table(Gathered(origins)).following(left, RowCount(str(step), before, after, remarks))`."""
    raise SpecError("Tables are joined in a config file's `data`.")
