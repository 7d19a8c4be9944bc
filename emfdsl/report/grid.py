"""The Grid: what a table holds, whatever its format. Text is laid out here, and the other formats by its Ruler."""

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
    align: Literal["left", "centre", "right", "point"] = "centre"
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
        return sum(cell.span for cell in self.rows[0])

    @property
    def footnotes(self) -> list[str]:
        return [note for note in (self.legend, *self.notes) if note]

    @property
    def numbers(self) -> list[list[Cell]]:
        """For each column, the cells that are aligned on their decimal points."""
        columns: list[list[Cell]] = [[] for _ in range(self.width)]
        for row in self.rows:
            for column, cell in placed(row):
                if cell.align == "point":
                    columns[column].append(cell)
        return columns


class Ruler:
    """A grid's widths, by one format's measure of text."""

    def __init__(self, grid: Grid, measure: Callable[[str], float]) -> None:
        self._grid, self._measure = grid, measure
        halves = [[cell.halves for cell in column] for column in grid.numbers]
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


def printed_width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    letters = (each for each in text if not unicodedata.combining(each))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in letters)


def padded_to(text: str, width: int, align: str) -> str:
    spare = width - printed_width(text)
    before = {"left": 0, "right": spare}.get(align, spare // 2)
    return " " * before + text + " " * (spare - before)


class TextLayout:
    """A grid's rows as lines of text, with `gap` spaces between columns."""

    def __init__(self, grid: Grid, gap: int) -> None:
        self._ruler, self._gap = Ruler(grid, printed_width), gap
        self._widths = [math.ceil(width) for width in self._ruler.widths(gap)]

    def room(self, first: int, span: int) -> int:
        return sum(self._widths[first : first + span]) + self._gap * (span - 1)

    def line(self, row: Row) -> str:
        cells = []
        for column, cell in placed(row):
            before, after = self._ruler.padding(column, cell)
            padded = " " * int(before) + cell.text + cell.stars + " " * int(after)
            cells.append(padded_to(padded, self.room(column, cell.span), cell.align))
        return (" " * self._gap).join(cells).rstrip()


def as_plain_text(grid: Grid) -> str:
    layout = TextLayout(grid, gap=3)
    total = layout.room(0, grid.width)
    lines = [*textwrap.wrap(grid.title, max(total, 72)), "=" * total]
    for row in grid.header:
        lines.append(layout.line(row))
        if any(cell.is_heading for cell in row):
            rules = [
                Cell("-" * layout.room(j, cell.span) if cell.is_heading else "", span=cell.span)
                for j, cell in placed(row)
            ]
            lines.append(layout.line(rules))
    for section in grid.sections:
        lines += ["-" * total, *map(layout.line, section)]
    notes = [part for note in grid.footnotes for part in _wrapped(note, max(total, 72))]
    return "\n".join([*lines, "=" * total, *notes])


def _wrapped(note: str, width: int) -> list[str]:
    """A line does not end within `** p < 0.05`."""
    tied = re.sub(r"\*+ p < ", lambda stars: stars[0].replace(" ", "\0"), note)
    return [line.replace("\0", " ") for line in textwrap.wrap(tied, width, break_on_hyphens=False)]
