"""What cannot be done partition by partition."""

import contextlib
from collections.abc import Iterator

from emfdsl.data.memory import TooLargeError
from emfdsl.errors import EstimationError


class RowsNeededError(EstimationError):
    """The work needs all the rows in one place. Whoever can collect them catches this."""

    def __init__(self, what: str, *_: object) -> None:
        super().__init__(f"{what} needs the rows in memory.", hint="Fit the model on a table in memory.")
        self.what, self.args = what, (what,)


@contextlib.contextmanager
def collecting(what: str) -> Iterator[None]:
    """If the columns are too large to collect, the error says what needed them."""
    try:
        yield
    except TooLargeError as error:
        raise TooLargeError(f"{what} needs the rows in memory. {error.cause}", hint=error.hint) from None
