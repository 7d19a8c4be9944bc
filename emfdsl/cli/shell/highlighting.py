"""Colouring a line as it is typed, and finding its syntax errors before it is run."""

import re
from collections.abc import Callable

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.validation import ValidationError, Validator

from emfdsl.api.comparisons import comparisons
from emfdsl.cli.shell.help import option_rules
from emfdsl.cli.shell.interpreter import NAMING, command_of, statements
from emfdsl.cli.shell.registry import all_verbs
from emfdsl.cli.shell.session import Session
from emfdsl.errors import SpecError
from emfdsl.estimators import ESTIMATORS
from emfdsl.expressions.records import FUNCTIONS
from emfdsl.language.parser import parse_items
from emfdsl.language.statements import has_formula, uncommented

# The terminal's own palette, which suits a light background as well as a dark one.
STYLES = {
    "prompt": "ansiblue bold",
    "command": "bold",
    "estimator": "ansimagenta bold",
    "function": "ansiblue",
    "option": "ansimagenta",
    "column": "ansicyan",
    "model": "ansigreen bold",
    "fragment": "ansigreen",
    "literal": "ansiyellow",
    "structure": "bold",
    "comment": "ansibrightblack italic",
}
_TOKEN = re.compile(
    r"""(?P<comment>(?<!\S)#.*)|(?P<literal>"[^"]*"?|'[^']*'|\d[\d_.]*)|(?P<fragment>@[\w.]*)"""
    r"|(?P<structure>[~|])|(?P<word>`[^`]*`?|\w[\w.]*)|\s+|."
)


class ShellLexer(Lexer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        is_command = command_of(document.text)[0] and not NAMING.match(document.text)

        def styled(number: int) -> StyleAndTextTuples:
            pieces: StyleAndTextTuples = []
            for token in _TOKEN.finditer(document.lines[number]):
                kind = token.lastgroup or ""
                if kind == "word":
                    is_first = number == 0 and not token.string[: token.start()].strip()
                    kind = "command" if is_first and is_command else self._kind(token[0], token.string[token.end() :])
                pieces.append((f"class:{kind}" if kind else "", token[0]))
            return pieces

        return styled

    def _kind(self, word: str, after: str) -> str:
        is_called = after.startswith("(")
        kinds = {
            "estimator": is_called and word in ESTIMATORS,
            "function": is_called and word in FUNCTIONS,
            "column": not is_called and word.strip("`") in self._session.columns,
            "option": word in option_rules(),
            "model": word.partition(".")[0] in self._session.models,
        }
        return next((kind for kind, holds in kinds.items() if holds), "command" if word in all_verbs() else "")


class SyntaxValidator(Validator):
    """Keeps a malformed spec in the editor, with the cursor on the fault."""

    def validate(self, document: Document) -> None:
        text = document.text
        if len(list(statements(text.splitlines()))) > 1:  # a pasted block reports its errors as it runs
            return
        naming = NAMING.match(text)
        spec = text[naming.end() :] if naming else text
        first_word = re.match(r"\s*(\w*)", spec)
        is_verb = first_word and (first_word[1] in all_verbs() | comparisons() or spec[first_word.end() :][:1] == ".")
        if is_verb or command_of(spec)[0] or not has_formula(uncommented(spec)):
            return
        try:
            parse_items(spec)
        except SpecError as error:
            position = len(text) - len(spec) + error.span.start if error.span else len(text)
            raise ValidationError(position, f"{error.cause} {error.hint}") from None
