"""Two files' keys as values of one kind, however each spells its numbers and dates."""

import pandas as pd

from emfdsl.data.labels import Labels, level_text
from emfdsl.errors import DataError, listed
from emfdsl.time.columns import could_be_quarters, times_of_both
from emfdsl.time.matching import Key, match_times

_Matched = tuple[pd.Index, pd.Index, str]


def comparable(left: Labels, right: Labels, columns: tuple[str, str], files: tuple[str, str]) -> _Matched:
    """Both keys' levels as values of one kind, and a note if that took a decision."""
    names = f"`{columns[0]}` in {files[0]}", f"`{columns[1]}` in {files[1]}"
    if not (len(left.levels) and len(right.levels)):
        raise DataError(f"The key {names[bool(len(left.levels))]} has no values.")
    kinds = [_kind(left), _kind(right)]
    try:
        times = times_of_both(left.levels, right.levels, columns)
    except DataError:
        are_unlike = could_be_quarters(left.levels) != could_be_quarters(right.levels)
        if "dates" in kinds or are_unlike or not left.levels.isin(right.levels).any():
            raise
        times = None  # keys that match as they are need not be understood
    if times:
        own, theirs, unit = match_times(*map(Key, times, (left.codes.sizes, right.codes.sizes), names))
        return pd.Index(own), pd.Index(theirs), f"{names[0]} and {names[1]} were matched by {unit}." if unit else ""
    if kinds[0] == kinds[1]:
        return left.levels, right.levels, ""
    return _of_two_kinds((left.levels, right.levels), kinds, names)


def _kind(key: Labels) -> str:
    if key.holds_dates:
        return "dates"
    return "numbers" if key.levels.dtype.kind in "biuf" else "text"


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
    raise DataError(f"The keys cannot be matched: {', but '.join(described)}.", hint="Write them alike in both files.")
