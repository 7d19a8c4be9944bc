"""What a table holds, in no particular format."""

import itertools
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+")
_TIMES_EMS = {".": 0.25, ",": 0.25, " ": 0.25, "(": 0.333, ")": 0.333, "-": 0.564, "*": 0.35}


def one_line(text: str) -> str:
    """Line breaks would end a row, and other control characters are illegal in Word and Excel."""
    return _CONTROLS.sub(" ", text)


def ems(text: str) -> float:
    """The width in Times: exact for numbers, and a generous guess for words."""
    return sum(_TIMES_EMS.get(letter, 0.7 if letter.isupper() else 0.5) for letter in text)


@dataclass(frozen=True)
class Cell:
    text: str = ""
    align: Literal["left", "centre", "point"] = "centre"
    is_numeric: bool = False  # the text is ours and not the user's, and its hyphens are minus signs
    value: float | None = None  # unrounded, where the text is one finite number
    stars: str = ""
    span: int = 1
    is_heading: bool = False  # of the columns beneath it or, in the body, of the rows

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", one_line(self.text))

    @property
    def typeset(self) -> str:
        return self.text.replace("-", "−") if self.is_numeric else self.text

    @property
    def halves(self) -> tuple[str, str]:
        """What stands before the decimal point, and the rest with its stars."""
        whole = re.match(r"[-(\d,]*", self.text)
        point = whole.end() if whole else 0
        return self.text[:point], self.text[point:] + self.stars


Row = Sequence[Cell]


def stub(text: str = "") -> Cell:
    return Cell(text, "left")


def placed(row: Row) -> Iterator[tuple[int, Cell]]:
    """Each cell with its first column."""
    column = 0
    for cell in row:
        yield column, cell
        column += cell.span


@dataclass(frozen=True)
class Grid:
    header: Sequence[Row]
    sections: Sequence[Sequence[Row]]  # with a rule between them
    title: str = ""
    legend: str = ""  # how to read the numbers
    notes: Sequence[str] = ()
    is_data: bool = False  # for further use and not for print, so its CSV keeps every digit
    key: str = ""  # by which a document refers to it

    @property
    def rows(self) -> list[Row]:
        return [*self.header, *(row for section in self.sections for row in section)]

    @property
    def section_ends(self) -> list[int]:
        """The rows, counted from 1, that have a rule beneath them."""
        return list(itertools.accumulate(map(len, [self.header, *self.sections])))

    @property
    def width(self) -> int:
        return sum(cell.span for cell in self.header[0])

    @property
    def footnotes(self) -> list[str]:
        return [note for note in (self.legend, *self.notes) if note]

    def numbers_in(self, column: int) -> list[Cell]:
        """The cells that are aligned on their decimal points."""
        return [cell for row in self.rows for j, cell in placed(row) if j == column and cell.align == "point"]


class Ruler:
    """A grid's widths, by one format's measure of text."""

    def __init__(self, grid: Grid, measure: Callable[[str], float]) -> None:
        self._grid, self._measure = grid, measure
        halves = [[cell.halves for cell in grid.numbers_in(column)] for column in range(grid.width)]
        self._before = [max((measure(before) for before, _ in each), default=0) for each in halves]
        self._after = [max((measure(after) for _, after in each), default=0) for each in halves]

    def padding(self, column: int, cell: Cell) -> tuple[float, float]:
        """The space on either side that puts a centred number's point in line with its column's."""
        if cell.align != "point":
            return 0, 0
        before, after = map(self._measure, cell.halves)
        return self._before[column] - before, self._after[column] - after

    def widths(self, gap: float) -> list[float]:
        """Of the columns, without the gaps between them."""
        widths = [before + after for before, after in zip(self._before, self._after, strict=True)]
        cells = [each for row in self._grid.rows for each in placed(row)]
        for first, cell in sorted(cells, key=lambda each: each[1].span):
            covered = range(first, first + cell.span)
            lacking = self._measure(cell.text + cell.stars) - sum(widths[j] for j in covered) - gap * (cell.span - 1)
            for j in covered:
                widths[j] += max(0, lacking) / cell.span
        return widths


_GAP = 3


def printed_width(text: str) -> int:
    """In a terminal's cells."""
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def padded_to(text: str, width: int, is_left: bool) -> str:
    spare = width - printed_width(text)
    before = 0 if is_left else spare // 2
    return " " * before + text + " " * (spare - before)


def as_plain_text(grid: Grid) -> str:
    ruler = Ruler(grid, printed_width)
    widths = [math.ceil(width) for width in ruler.widths(_GAP)]

    def room(first: int, span: int) -> int:
        return sum(widths[first : first + span]) + _GAP * (span - 1)

    def line(row: Row) -> str:
        cells = []
        for column, cell in placed(row):
            before, after = (" " * int(spaces) for spaces in ruler.padding(column, cell))
            padded = before + cell.text + cell.stars + after
            cells.append(padded_to(padded, room(column, cell.span), cell.align == "left"))
        return (" " * _GAP).join(cells).rstrip()

    total = room(0, grid.width)
    lines = [*textwrap.wrap(grid.title, max(total, 72)), "=" * total]
    for row in grid.header:
        rules = [Cell("-" * room(j, cell.span) * cell.is_heading, span=cell.span) for j, cell in placed(row)]
        lines += [line(row), *filter(None, [line(rules)])]
    for section in grid.sections:
        lines += ["-" * total, *map(line, section)]
    notes = [part for note in grid.footnotes for part in textwrap.wrap(note, max(total, 72), break_on_hyphens=False)]
    return "\n".join([*lines, "=" * total, *notes])
