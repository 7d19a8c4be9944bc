"""What running a study gives back."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from emfdsl.errors import EmfError
from emfdsl.results.result import Result
from emfdsl.results.results import Results


class StudyResults(Results):
    """A study's models. `written` lists the files that it wrote."""

    def __init__(self, results: Iterable[Result], notes: Iterable[str], shown: Sequence[object], written: list[Path]):
        super().__init__(results, notes)
        self._shown, self.written = shown, written

    def printed(self) -> str:
        """What the command line shows: the tables, or else each model, and the outputs of `then`."""
        return "\n\n\n".join(map(as_text, self._shown))


class StudyError(EmfError):
    """Part of a study failed. `results` holds the rest, whose outputs were written."""

    results: StudyResults


def as_text(output: object) -> str:
    """A pair is a heading and its output; a dict holds outputs by model."""
    if isinstance(output, tuple) and len(output) == 2:
        return f"{output[0]}\n{as_text(output[1])}"
    if isinstance(output, dict) and all(isinstance(each, Result) for each in output.values()):
        return "\n\n".join(map(as_text, output.values()))
    return output.summary() if isinstance(output, Results) else str(output)
