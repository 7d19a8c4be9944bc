"""Deciding what a line is (a command, a verb, a spec, or a name for a model) and running it.

Stata's commands: those that the shell reads as meant, and what to type in place of the others.

Running the shell on piped input, and showing figures and errors."""

import os
import re
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from emfdsl.api.verbs import Comparison, comparisons, verb_of
from emfdsl.cli.shell import commands
from emfdsl.cli.shell.commands import COMMANDS, Command, all_verbs, command_named, text_and_file
from emfdsl.cli.shell.session import Session, unwritable
from emfdsl.errors import EmfError, SpecError, nearest
from emfdsl.estimators import ESTIMATORS
from emfdsl.language.statements import (
    cut,
    has_formula,
    is_unfinished,
    model_and_verb,
    split_statements,
    uncommented,
    words,
)
from emfdsl.report.tables import as_text, is_figure
from emfdsl.study.steps import Predict, names_a_column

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


NAMING = re.compile(r"\s*([^\W\d]\w*)\s*=(?!=)\s*")
_FIRST_WORD = re.compile(r"\s*(\?|\w+(?![\w.]))\s*(.*)", re.DOTALL)


def execute(session: Session, line: str) -> object:
    """Run one statement, and return what there is to show, if anything."""
    if not (line := uncommented(line, session.columns)):
        return None
    if naming := NAMING.match(line):
        if not (text := line[naming.end() :]):
            raise SpecError(f"Nothing follows `{naming[1]} =`.", hint=f"Write `{naming[1]} = y ~ x`.")
        return _evaluate(session, *text_and_file(text), name=naming[1])
    command, rest = command_of(line)
    return command.action(session, rest) if command else _evaluate(session, *text_and_file(line), name="")


def command_of(line: str) -> tuple[Command | None, str]:
    """The command that starts the line, and the rest. In `sum ~ x` the first word is a column."""
    first = _FIRST_WORD.match(line)
    if not first or _starts_formula(first[2]) or (first[1] in ESTIMATORS and first[2].startswith("(")):
        return None, line
    return command_named(first[1]), first[2]


def needs_more(text: str) -> bool:
    """Whether the statement goes on in the next line."""
    command, _ = command_of(uncommented(text))
    return is_unfinished(text) and not (command and command.takes in ("data", "file", "text", "topics"))


def statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each statement, with the number of its first line."""
    return split_statements(lines, needs_more)


def _starts_formula(after_first_word: str) -> bool:
    return has_formula(after_first_word) and bool(re.match(r"[-+*:^(]|~(?![/\\])|/\s", after_first_word))


def _evaluate(session: Session, text: str, file: str | None, name: str) -> object:
    """A model, a verb or a test between models, which is given the `name` if there is one."""
    if text in session.models:
        if name:
            session.rename(text, name)
        return _show(session, name or text, file)
    if found := model_and_verb(text):
        return _apply(session, *found, file, name)
    word, dot, rest = re.split(r"(?!\w)(\.?)", text, maxsplit=1)
    is_spec = _starts_formula(rest.lstrip()) or (word in ESTIMATORS and rest.startswith("("))
    if not (dot or is_spec):
        if word in all_verbs():
            return _apply(session, session.last_name, text, file, name)
        if word in comparisons():
            if file:
                raise unwritable()
            return session.test(Comparison.of(text), name)
        refuse_stata(word, rest)
    if is_spec or has_formula(text) or text.startswith("@"):
        return _show(session, session.fit(text, name), file)
    if name:
        hint = f"For a column write `generate {name} = {text}`; for a model, `{name} = y ~ x`."
        raise SpecError(f"`{text}` is no model.", hint=hint)
    meant = nearest(word, [*COMMANDS, *all_verbs(), *comparisons(), *session.models])
    hint = f"Did you mean `{meant}`?" if meant else "A model reads like `y ~ x`, and `help` lists the commands."
    raise SpecError(f"`{word or text}` is no command.", hint=hint)


def _apply(session: Session, model: str, line: str, file: str | None, name: str) -> object:
    """What a verb derives, such as margins, does not displace its model unless it is named."""
    if names_a_column(line):
        if name or file:
            raise SpecError(f"`{line}` makes a column, and no model or file.", hint=f"Write `{model}.{line}` alone.")
        text = line.removeprefix("predict")
        step = Predict.of(session.entry(line), session.model(model).name, text, session.study.define)
        return f"{step.name}: {commands.add_column(session, step)}."
    line = with_commas(line, (term for result in session.results(model) for term in result.estimation.names))
    if name or verb_of(line)[0] == "with_errors":
        return _show(session, session.derive(model, line, name), file)
    return session.follow(model, line, file)


def _show(session: Session, model: str, file: str | None) -> object:
    return commands.publish_models(session, "table", [model], {}, file) if file else session.fitted(model)


_A_LINE_FAILED = 2


def run_lines(session: Session, lines: Iterable[str]) -> int:
    status = 0
    for number, statement in statements(lines):
        try:
            value = execute(session, statement)
            value = show_figure(value, may_open_window=False) if is_figure(value) else value
            text = None if value is None else as_text(value)
        except Exception as error:
            print(f"emfdsl: line {number}: {error_text(error)}", file=sys.stderr)
            status = _A_LINE_FAILED
            continue
        if text is not None:
            print(text, end="\n\n", flush=True)
        if session.has_ended:
            break
    return status


def show_figure(figure: Any, may_open_window: bool) -> str | None:
    """Open a window, or else save the figure and say where."""
    if may_open_window and _has_windows():
        figure.show()
        return None
    descriptor, path = tempfile.mkstemp(".png", "emfdsl-")
    os.close(descriptor)
    return f"Wrote {figure.save(path)}."


def _has_windows() -> bool:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False
    from matplotlib import pyplot

    return pyplot.get_backend().lower() not in ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")


def error_text(error: Exception) -> str:
    if isinstance(error, EmfError):
        return str(error)
    trace = "".join(traceback.format_exception(error, limit=-3))
    return f"That failed in a way that emfdsl did not foresee. Your data and models are kept.\n{trace}".rstrip()
