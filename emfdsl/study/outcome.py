"""What running a study gives back."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from emfdsl.errors import EmfError
from emfdsl.report.printing import as_text, is_figure
from emfdsl.results.result import Result
from emfdsl.results.results import Results

_WIDTH = 120


class StudyResults(Results):
    """A study's models. `tests` holds its tests by name, and `written` lists the files that it wrote."""

    def __init__(
        self,
        results: Iterable[Result],
        notes: Iterable[str],
        tests: Mapping[str, object],
        shown: Sequence[object],
        written: list[Path],
    ):
        super().__init__(results, notes)
        self.tests, self._shown, self.written = dict(tests), shown, written

    def printed(self) -> str:
        """What the command line shows: the tables, or else each model, the outputs of `then`, and the tests."""
        return "\n\n\n".join(map(_text, self._shown))


class StudyError(EmfError):
    """Part of a study failed. `results` holds the rest, whose outputs were written."""

    results: StudyResults


def _text(output: object) -> str:
    """A pair is a heading and its output."""
    if isinstance(output, tuple) and len(output) == 2:
        return f"{output[0]}\n{_text(output[1])}"
    if is_figure(output):
        return "A figure, which the `report` shows. For a file of its own, add a `figure` to `[output]`."
    if isinstance(output, Results):
        return output.summary()
    return as_text(output, _WIDTH, "For all, name it in `then` and write it as a table.")
