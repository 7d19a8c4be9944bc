"""A model as an equation, for `explain`."""

from dataclasses import dataclass

from emfdsl.language.options import Settings

_MOST_TERMS = 30


@dataclass(frozen=True)
class Written:
    """What a formula holds, by name."""

    outcome: str
    has_intercept: bool
    regressors: list[str]
    others: list[str]  # absorbed effects and the offset

    def index(self, *extra: str, intercept: str = "β0", term: str = "β{j}·{name}") -> str:
        """The sum of its terms. An empty `intercept` leaves that out."""
        terms = [intercept] * (self.has_intercept and bool(intercept))
        terms += [term.format(j=j, name=name) for j, name in enumerate(self.regressors[:_MOST_TERMS], 1)]
        terms += [f"… ({len(self.regressors) - _MOST_TERMS:,} more)"] * (len(self.regressors) > _MOST_TERMS)
        return " + ".join([*terms, *self.others, *extra]) or "0"


def linear(written: Written, settings: Settings) -> str:
    return f"{written.outcome} = {written.index('ε')}"
