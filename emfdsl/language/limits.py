"""How large a spec may be. Each limit is far above real use, and refuses a runaway at once."""

from emfdsl.errors import Span, SpecError

CHARACTERS = 200_000
NESTING = 60
NODES = 100_000
TERMS = 10_000
MODELS = 10_000
COLUMNS = 10_000
CROSSED_FACTORS = 10  # in one term; the work of coding it doubles with each
CLUSTER_WAYS = 10  # likewise
FRACTIONAL_LEVELS = 500  # with more, a column of fractions is taken to be continuous


def enforce(count: int, limit: int, what: str, span: Span | None, mend: str) -> None:
    if count > limit:
        raise SpecError(f"This comes to more than {limit:,} {what}.", span, mend)
