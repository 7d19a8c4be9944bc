"""How large a spec may be. Each limit is far above real use, and refuses a runaway at once."""

from emfdsl.errors import Span, SpecError

CHARACTERS = 200_000
NESTING = 60
NODES = 100_000
TERMS = 10_000
MODELS = 10_000


def enforce(count: int, limit: int, what: str, span: Span | None, mend: str) -> None:
    if count > limit:
        raise SpecError(f"This comes to more than {limit:,} {what}.", span, mend)
