"""How large a spec may be. Each limit is far above real use, and refuses a runaway at once."""

from emfdsl.errors import Span, SpecError

CHARACTERS = 200_000
NESTING = 60
NODES = 100_000
TERMS = 10_000
PRODUCTS = 200_000  # that crossing terms goes through
MODELS = 10_000
WORDS = 1_000_000  # in all of a spec's models, written out
COLUMNS = 10_000
WIDE_DESIGN = 2_000  # columns; with more, and fewer rows, a search for the collinear ones is long and all but vain
CROSSED_FACTORS = 10  # in one term; the work of coding it doubles with each
UNMARGINED_FACTORS = 9  # in a term without its lower-order terms, where that work grows eightfold with each
ANOVA_TERMS = 250  # each takes a factorisation of all the others
CLUSTER_WAYS = 10  # the work doubles with each
FRACTIONAL_LEVELS = 500  # with more, a column of fractions is taken to be continuous


def enforce(count: int, limit: int, what: str, span: Span | None, hint: str) -> None:
    if count > limit:
        raise SpecError(f"This comes to more than {limit:,} {what}.", span, hint)
