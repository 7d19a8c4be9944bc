"""Why a text does not parse, in the user's terms."""

import re

from emfdsl.errors import Span, SpecError
from emfdsl.language.comments import crossings

Token = tuple[str, Span]

_CLOSERS = {"(": ")", "[": "]"}
_BACKTICKS = "A column name with spaces or signs goes in backticks: `book/market`."
_CHARACTER_HINTS = {
    "%": "Write `x in [1, 2]` for membership and `mod(x, 2)` for a remainder. " + _BACKTICKS,
    "$": "Name the column alone; its table is given beside the spec. " + _BACKTICKS,
    "#": "Write `a:b` for Stata's `a#b`, and `a*b` for `a##b`. A comment follows a space.",
    ";": "Options are separated by commas.",
    "{}": "Arithmetic goes in I(...). If this was meant as an f-string, its `f` is missing.",
    "−–—": "Type a plain hyphen, `-`.",
    "“”‘’„": 'Type plain quotes, "like this".',
    "×·": "Write `a*b` or `a:b`.",
    "@": "A fragment's name follows the `@` directly, as in `@controls`.",
}


def explain_character(text: str, position: int) -> SpecError:
    character, span = text[position], Span(text, position, position + 1)
    if character in "\"'`":
        return SpecError("This quote is never closed.", span, f"Add the closing {character}.")
    hint = next((hint for characters, hint in _CHARACTER_HINTS.items() if character in characters), _BACKTICKS)
    return SpecError(f"`{character}` has no meaning in a spec.", span, hint)


def explain_token(before: list[Token], culprit: Token | None) -> SpecError:
    """`culprit` is the first token that cannot follow those `before` it; None is the end of the text."""
    if not before and not culprit:
        return SpecError("The spec is empty.", hint="A model reads like `y ~ x1 + x2 | firm, cluster(firm)`.")
    unclosed: list[Token] = []
    for token in before:
        if token[0] in _CLOSERS:
            unclosed.append(token)
        elif token[0] in _CLOSERS.values():
            unclosed.pop()
    previous, previous_span = before[-1] if before else ("", None)
    follows_value = bool(re.search(r"[\w`\"')\].]$", previous)) and previous not in ("and", "or", "not", "in")
    if culprit is None or (follows_value and culprit[0] in _CLOSERS.values()):
        if unclosed and follows_value:
            opener, span = unclosed[-1]
            for crossing in crossings(span.text):
                if crossing.sign.start > span.start and _CLOSERS[opener] in _rest_of_line(crossing.sign):
                    return crossing.refusal()
            return SpecError(f"This `{opener}` is never closed.", span, f"Add the matching `{_CLOSERS[opener]}`.")
        if culprit is None:
            return SpecError(f"Something is missing after `{previous}`.", previous_span)
        return SpecError(f"This `{culprit[0]}` closes nothing.", culprit[1], "Remove it, or add its opening partner.")
    word, span = culprit
    return SpecError(f"`{word}` cannot stand here.", span, _hint(previous, follows_value, word, bool(unclosed)))


def _rest_of_line(span: Span) -> str:
    return span.text[span.end :].partition("\n")[0]


def _hint(previous: str, follows_value: bool, word: str, in_brackets: bool) -> str:
    if word == "~" and previous in ("(", "=", ""):
        return "A formula starts with its outcome, `y ~ x`, and an option names columns bare: `cluster(firm)`."
    if word == "~":
        return (
            "A formula has one `~`; instruments follow a bar: `y ~ x | endogenous ~ instrument`."
            if follows_value
            else "The outcome comes first: `y ~ x`."
        )
    if word == "=":
        return "Compare with `==`, `<=` or `>=`."
    if word in ("and", "or", "in") and not follows_value:
        return f"A column called {word} goes in backticks: `{word}`."
    if word == previous == "/":
        return "A comment starts with `#`."
    if not follows_value:
        return f"Something is missing between `{previous}` and `{word}`." if previous else ""
    if previous == "cluster":
        return f"Write `cluster({word})`."
    if word == "if":
        return "A subsample is an option: `y ~ x, where(year >= 2000)`."
    if word == ",":
        return "A list goes in square brackets: `[1, 2]`."
    if previous == ")" and not in_brackets and word.isidentifier():
        return f"Put `,` before `{word}` if it is an option, or `+` if it is a term."
    separator = "`,` or an operator" if in_brackets else "`+`, `~` or `,`"
    return f"Put {separator} between `{previous}` and `{word}`. {_BACKTICKS}"
