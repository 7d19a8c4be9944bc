"""Printing where the output is not Unicode, as a file or a pipe on Windows is not: `χ²` becomes `chi2`."""

import codecs
import io
import locale
import sys
import unicodedata

_SPELL_OUT = "emfdsl.spell_out"
_SIGNS = {
    **dict.fromkeys("−–—─━", "-"),
    **dict.fromkeys("·×", "*"),
    **dict.fromkeys("‘’′", "'"),
    **dict.fromkeys("“”„", '"'),
    "═": "=",
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "≈": "~",
    "±": "+/-",
    "→": "->",
    "√": "sqrt",
    "∞": "inf",
    "∪": "U",
    "⁻": "^-",
    "λ": "lambda",  # which Unicode spells "lamda"
    "œ": "oe",
    "ß": "ss",
}


def spell_out_on_standard_streams() -> None:
    """Have them spell out what they would fail on. One that has Unicode, or the user's own remedy, is left alone."""
    for stream, default in ((sys.stdout, ("strict", "surrogateescape")), (sys.stderr, ("backslashreplace",))):
        if isinstance(stream, io.TextIOWrapper) and stream.errors in default and _is_narrow(stream.encoding):
            stream.reconfigure(errors=_SPELL_OUT)


def printable(text: str) -> str:
    """The text as standard output can take it, and a file that is opened with no encoding."""
    for encoding in (getattr(sys.stdout, "encoding", None), locale.getpreferredencoding(False)):
        if isinstance(encoding, str) and _is_narrow(encoding):
            text = text.encode(encoding, _SPELL_OUT).decode(encoding)
    return text


def _is_narrow(encoding: str) -> bool:
    return not encoding.lower().startswith("utf")


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_in_ascii, error.object[error.start : error.end])), error.end


def _in_ascii(character: str) -> str:
    if character in _SIGNS:
        return _SIGNS[character]
    if unicodedata.combining(character):
        return ""
    if (parts := unicodedata.normalize("NFKD", character)) != character:  # é, ², …
        return "".join(map(_in_ascii, parts))
    match unicodedata.name(character, "").split():
        case ["GREEK", "SMALL", "LETTER", *_, name]:
            return name.lower()
        case ["GREEK", "CAPITAL", "LETTER", *_, name]:
            return name.capitalize()
    return character.encode("ascii", "backslashreplace").decode()


codecs.register_error(_SPELL_OUT, _spelt_out)
