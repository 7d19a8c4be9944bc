"""What cannot be done partition by partition."""

from emfdsl.errors import EstimationError


class RowsNeededError(EstimationError):
    """The work needs all the rows in one place. Whoever can collect them catches this."""

    def __init__(self, what: str, *_: object) -> None:
        super().__init__(f"{what} needs the rows in memory.", mend="Fit the model on a table in memory.")
        self.what, self.args = what, (what,)
