"""Two files' keys as values of one kind, however each spells its numbers and dates."""

import pandas as pd

from emfdsl.data.clock import as_dates
from emfdsl.data.labels import Labels, in_one_zone, level_text
from emfdsl.data.moments import as_periods, in_longer_periods
from emfdsl.errors import DataError, listed

_LONGER = {"Y": "year", "Q": "quarter"}  # than a month, by pandas' letters
_DAYS_THAT_END_A_MONTH = 5  # a weekend and a holiday can come after the last trading day
_Matched = tuple[pd.Index, pd.Index, str]


def comparable(left: Labels, right: Labels, names: tuple[str, str]) -> _Matched:
    """Both keys' levels as values of one kind, and a note if that took a decision."""
    levels = in_one_zone(left.levels, right.levels)
    if not (len(left.levels) and len(right.levels)):
        raise DataError(f"The key {names[bool(len(left.levels))]} has no values.")
    kinds = [
        "dates" if each.holds_dates else "numbers" if each.levels.dtype.kind in "biuf" else "text"
        for each in (left, right)
    ]
    if all(getattr(each, "tz", None) and not each.is_normalized for each in levels):  # a clock may show two alike
        return *_in_one_unit(*levels), ""
    columns = names[0].split("`")[1], names[1].split("`")[1]
    if (spans := in_longer_periods(*levels, columns)) and (period := _LONGER.get(spans[0].freqstr[0])):
        is_decided = levels[0].dtype != levels[1].dtype or any(as_periods(each, "") is None for each in levels)
        return *spans, f"{names[0]} and {names[1]} were matched by {period}." * is_decided
    # Keys that match as they are may be identifiers that only look like dates, unless all of them end a month.
    if "dates" in kinds or not left.levels.isin(right.levels).any() or all(map(_spell_month_ends, levels)):
        first, second = map(as_dates, levels, columns)
        if first is not None and second is not None:
            return _comparable_dates(first, second, names)
    if kinds[0] == kinds[1]:
        return *levels, ""
    return _of_two_kinds(levels, kinds, names)


def _of_two_kinds(levels: tuple[pd.Index, pd.Index], kinds: list[str], names: tuple[str, str]) -> _Matched:
    if "dates" not in kinds:
        text = kinds.index("text")
        numbers = pd.Index(pd.to_numeric(levels[text].astype(object), errors="coerce"))
        if numbers.is_unique and not numbers.hasnans:
            note = f"The text of {names[text]} was matched as numbers."
            return (levels[0], numbers, note) if text else (numbers, levels[1], note)
    described = (
        f"{name} holds {kind} ({listed(map(level_text, each), most=3)})"
        for name, kind, each in zip(names, kinds, levels, strict=True)
    )
    raise DataError(f"The keys cannot be matched: {', but '.join(described)}.", mend="Write them alike in both files.")


def _comparable_dates(left: pd.DatetimeIndex, right: pd.DatetimeIndex, names: tuple[str, str]) -> _Matched:
    starts = [bool((dates.day == 1).all()) for dates in (left, right)]
    monthly = [start or _are_month_ends(dates) for start, dates in zip(starts, (left, right), strict=True)]
    if all(monthly) and {frozenset(dates.month % 3) for dates in (left, right)} == {frozenset({0}), frozenset({1})}:
        quarters = [dates.to_period("Q") for dates in (left, right)]
        if starts[int(right.month[0] % 3)]:  # one names each quarter by its first day, and the other by its end
            return quarters[0], quarters[1], f"{names[0]} and {names[1]} were matched by calendar quarter."
    if all(monthly):
        months = [dates.to_period("M") for dates in (left, right)]
        differ = left.isin(right).sum() != months[0].isin(months[1]).sum()
        return months[0], months[1], f"{names[0]} and {names[1]} were matched by calendar month." * bool(differ)
    if any(start and len(dates) > 1 for start, dates in zip(starts, (left, right), strict=True)):
        months_key, days_key = names if starts[0] else reversed(names)
        raise DataError(
            f"The keys cannot be matched: {months_key} holds months, but {days_key} holds days.",
            mend="Join files of one frequency, or give the file of days a column of months, such as 200101.",
        )
    return *_in_one_unit(left, right), ""


def _in_one_unit(left: pd.Index, right: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Nanoseconds reach only three centuries, so they are kept only if both have them."""
    unit = "ns" if left.unit == right.unit == "ns" else "us"
    return left.as_unit(unit), right.as_unit(unit)


def _spell_month_ends(levels: pd.Index) -> bool:
    try:
        dates = as_dates(levels, "")
    except DataError:
        return False
    return dates is not None and _are_month_ends(dates)


def _are_month_ends(dates: pd.DatetimeIndex) -> bool:
    return bool((dates.days_in_month - dates.day < _DAYS_THAT_END_A_MONTH).all() and dates.to_period("M").is_unique)
