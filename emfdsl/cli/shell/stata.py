"""Stata's commands: those that the shell reads as meant, and what to type in place of the others."""

import re
from collections.abc import Iterable

from emfdsl.errors import SpecError
from emfdsl.language.statements import cut, has_formula, words

_MODELS = {
    "reg regress": "{}",
    "reghdfe areg": "{} | EFFECTS",
    "xtreg": "fe({})",
    "xtfmb": "fm({})",
    "newey": "{}, nw(LAGS)",
    "logit logistic": "logit({})",
    "probit": "probit({})",
    "poisson": "poisson({})",
    "ppmlhdfe": "poisson({} | EFFECTS)",
}
_OTHERS = {
    "drop keep": "Rows and columns are never removed. Give each model its sample: `y ~ x, where(year >= 1990)`.",
    "egen bysort bys": "Write `generate z = mean(x, by=g)`; `center`, `scale`, `rank` and `winsor` take `by` too.",
    "xtile": "Write `generate q = ceiling(5 * rank(x, by=month, pct=true))`.",
    "rename": 'Write `generate new = old`, or `label old "Text"` for tables.',
    "count": "Write `summarize x if CONDITION`, or `tabulate g`.",
    "pwcorr": "Write `correlate x y`, which uses the rows that have every value.",
    "winsor2": "Write `generate z = winsor(x, 0.01, by=month)`.",
    "sort gsort": "The order of the rows never matters: lags follow `panel firm, year`.",
    "merge": "Files are joined in a config file, by listing them in its `data`.",
    "import insheet": "Write `use FILE`, whatever the file's format.",
    "eststo estimates est": "Name a model as you fit it: `m1 = y ~ x`.",
    "outreg2 estout": "Write `table m1 m2 > table.tex`.",
    "lincom nlcom": "Write `estimate a + b`.",
    "testparm testnl": "Write `test a = 0, b = 0`.",
    "boottest": "Write `with_errors wild(firm)`.",
    "estat": "Write `diagnostics`, or see `help verbs`.",
    "ivregress ivreg2 ivreghdfe": "Instruments follow a bar: `y ~ x | endogenous ~ instrument`.",
}


def refuse_stata(command: str, rest: str) -> None:
    """Raise, with the way to say it here, if the line is one of Stata's."""
    variables, qualifiers = cut(rest, r",|\sif\s")
    if (template := _found(command, _MODELS)) and not has_formula(rest) and len(words(variables)) > 1:
        outcome, *terms = words(variables)
        spec = template.format(f"{outcome} ~ {' + '.join(terms)}")
        if absorbed := re.search(r"\ba(?:bsorb)?\((.+?)\)", qualifiers or ""):
            spec = spec.replace("EFFECTS", " + ".join(words(absorbed[1])).replace("#", "^"))
        if clusters := re.search(r"\b(?:vce\(cl\w* |cl\w*\()(.+?)\)", qualifiers or ""):
            spec += f", cluster({', '.join(words(clusters[1]))})"
        options = " Options follow commas: `, cluster(firm), where(year >= 1990)`." if qualifiers else ""
        raise SpecError("A model is typed as a spec.", hint=f"Write `{spec}`.{options}")
    if hint := _found(command, _OTHERS):
        raise SpecError(f"`{command}` is no command here.", hint=hint)


def with_commas(verb_line: str, coefficients: Iterable[str]) -> str:
    """Stata's `test a b` and `test (a = b) (c = 0)` as `test a, b` and `test a = b, c = 0`."""
    verb, text = cut(verb_line, r"\s")
    names = (name.replace("`", "") for name in coefficients)
    if verb != "test" or not text or any(name in text and len(words(name)) > 1 for name in names):
        return verb_line
    if len(items := words(text)) > 1 and all(re.fullmatch(r"\(.*=.*\)", item) for item in items):
        return f"test {', '.join(item[1:-1] for item in items)}"
    is_list = all(re.fullmatch(r"[\w`](.*[\w`)\]])?", item) for item in items)
    return f"test {', '.join(items)}" if is_list else verb_line


def _found(command: str, advice: dict[str, str]) -> str | None:
    return next((text for commands, text in advice.items() if command in commands.split()), None)
