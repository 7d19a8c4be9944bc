"""Finding a panel that nobody declared, where the data proves it."""

import re

from emfdsl.data.panel import identify_rows
from emfdsl.data.table import Table
from emfdsl.errors import DataError, listed
from emfdsl.numerics.codes import Codes

_TIME_NAME = re.compile(
    r"t|time|period|wave|f?year|yr|f?quarter|qtr|month|week|day|date|datetime|timestamp"
    r"|yyyymm(dd)?|ym|yq|year_?(mon|month|qtr|quarter)|datadate|caldt|mthcaldt|dlycaldt",
    re.IGNORECASE,
)


class NoClockError(DataError):
    """The table has no column that could be its time."""


def names_a_time(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(name))


def looks_like_time(table: Table, name: str) -> bool:
    dtype = table.column(name).values.dtype
    return names_a_time(name) or dtype.kind == "M" or str(dtype).startswith("period")


def panel_of_index(table: Table) -> tuple[str, ...]:
    """A two-level index is (entity, time), unless only its first level looks like a time."""
    if len(table.index_names) != 2:
        return ()
    first, second = table.index_names
    return (second, first) if looks_like_time(table, first) and not looks_like_time(table, second) else (first, second)


def infer_panel(table: Table, needed_by: str) -> tuple[str, ...]:
    """The one time column that, alone or with one identifier, identifies every row."""
    if table.inferred_panel is None:
        table.inferred_panel = _proven_panel(table, needed_by)
    return table.inferred_panel


def _proven_panel(table: Table, needed_by: str) -> tuple[str, ...]:
    table.load(table.names)
    times = [name for name in table.names if looks_like_time(table, name)]
    cause = f"{needed_by} needs to know each row's entity and time"
    if not times:
        hint = "Add `panel(entity, time)` with your own column names, or `time(date)` for a lone series."
        raise NoClockError(f"{cause}, and no column looks like a time.", hint=hint)
    identifiers = [name for name in table.names if name not in times and _could_be_identifier(table, name)]
    candidates = [keys for time in times for keys in _identifying_keys(table, time, identifiers)]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        hint = "Add one of " + ", ".join(f"`{_option(keys)}`" for keys in candidates[:8]) + "."
        raise DataError(f"{cause}, and several columns would serve.", hint=hint)
    guess = _option((identifiers[0] if identifiers else "entity", times[0]))
    raise DataError(
        f"{cause}, and no pair of columns identifies every row.",
        hint=f"Times: {listed(times)}. Identifiers: {listed(identifiers) or 'none'}. Add, for example, `{guess}`.",
    )


def _option(keys: tuple[str, ...]) -> str:
    return f"{'panel' if len(keys) == 2 else 'time'}({', '.join(keys)})"


def _could_be_identifier(table: Table, name: str) -> bool:
    """Entities recur and are never fractions, which tells them from most measurements."""
    if table.is_numeric(name) and any(0 < value % 1 < 1 for value in table.numbers(name)[:1000].tolist()):
        return False
    try:
        labels = table.labels(name)
    except DataError:
        return False
    is_whole = labels.levels.dtype.kind != "f" or not (labels.levels % 1).to_numpy(float).any()
    return is_whole and 1 < labels.codes.count <= 0.6 * (len(table) - labels.codes.missing)


def _identifying_keys(table: Table, time: str, identifiers: list[str]) -> list[tuple[str, ...]]:
    times = table.labels(time).codes
    if times.missing > len(table) / 2:
        return []
    if identify_rows(None, times):
        return [(time,)]
    found: dict[str, Codes] = {}
    for name in identifiers:
        codes = table.labels(name).codes
        # A ticker and a number for the same firms are one answer, not two.
        repeats = (
            any(codes.count == known.count and codes.is_nested_in(known) for known in found.values())
            if not codes.missing
            else False
        )
        if not repeats and codes.missing <= len(table) / 10 and identify_rows(codes, times):
            found[name] = codes
    return [(name, time) for name in found]
