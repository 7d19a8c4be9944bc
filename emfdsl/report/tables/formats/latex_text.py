"""Any text as ASCII LaTeX that prints it, with no package and in any font encoding."""

import re
import unicodedata

_COMMANDS = {
    "\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "|": "textbar", "`": "textasciigrave",
    "–": "textendash", "—": "textemdash", "‘": "textquoteleft", "’": "textquoteright", "“": "textquotedblleft",
    "”": "textquotedblright", "…": "dots", "€": "texteuro", "£": "pounds", "¥": "textyen", "¢": "textcent", "§": "S",
    "†": "dag", "‡": "ddag", "°": "textdegree", "‰": "textperthousand", "©": "copyright", "®": "textregistered",
    "ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L", "ı": "i",
}  # fmt: skip
_MATHS = {
    "<": "<", ">": ">", "−": "-", "⁄": "/", "′": "'", "×": r"\times", "÷": r"\div", "±": r"\pm", "·": r"\cdot",
    "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∞": r"\infty", "→": r"\rightarrow", "√": r"\surd",
    "∑": r"\Sigma", "∆": r"\Delta", "∂": r"\partial", "∈": r"\in", "•": r"\bullet", "ς": r"\varsigma", "ο": "o",
}  # fmt: skip
_ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u", "\u0307": ".",
    "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0323": "d", "\u0326": "c", "\u0327": "c",
    "\u0328": "c",  # the ogonek needs T1 fonts, and a cedilla is the nearest
}  # fmt: skip
_SPECIAL = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"\\{command}{{}}" for sign, command in _COMMANDS.items()},
    **{sign: f"${maths}$" for sign, maths in _MATHS.items()},
    '"': r"\texttt{\char34}",
}
_LATIN_LOOKALIKES = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True))  # LaTeX has no \Alpha


def escaped(text: str) -> str:
    pieces: list[str] = []
    for letter in unicodedata.normalize("NFD", text).replace("=\u0338", "≠"):
        if letter in _ACCENTS and pieces:
            pieces[-1] = f"\\{_ACCENTS[letter]}{{{pieces[-1]}}}"
        else:
            pieces.append(_character(letter))
    # `--` is a ligature, and a leading `[` or `*` would be an argument of the `\\` before it.
    return re.sub(r"(?<=-)(?=-)|^(?=\s*[\[*])", "{}", "".join(pieces))


def _character(letter: str) -> str:
    if letter in _SPECIAL or letter.isascii():
        return _SPECIAL.get(letter, letter)
    if letter in _LATIN_LOOKALIKES:
        return _LATIN_LOOKALIKES[letter]
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(letter, "")):
        name = greek[2].lower().replace("lamda", "lambda")
        if "Α" <= letter <= "ω":
            return f"$\\{name if greek[1] == 'SMALL' else name.capitalize()}$"
    if (simpler := unicodedata.normalize("NFKC", letter)) != letter:
        kind = unicodedata.decomposition(letter).partition(" ")[0]
        command = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}.get(kind, "")
        return f"{command}{{{escaped(simpler)}}}"
    # XeLaTeX and LuaLaTeX can print any other script; pdfLaTeX shows its code instead of stopping.
    return rf"\ifdefined\Umathchar\symbol{{{ord(letter)}}}\else(U+{ord(letter):04X})\fi{{}}"
