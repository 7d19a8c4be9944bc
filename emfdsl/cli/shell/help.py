"""Help, drawn from the registries, so that it lists whatever exists. The docs' reference is made from the same."""

import inspect
import textwrap
from collections.abc import Iterable, Iterator

from emfdsl import datasets
from emfdsl.api.verbs import all_verbs, comparisons, required
from emfdsl.cli.shell.commands import COMMANDS, command, command_named, first_line, verbs_of
from emfdsl.cli.shell.session import Session
from emfdsl.errors import EmfError, nearest
from emfdsl.estimators import ESTIMATORS
from emfdsl.expressions.records import FUNCTIONS
from emfdsl.language.options import STANDARD_OPTIONS, OptionRule
from emfdsl.results.result import OWN_METHODS, members
from emfdsl.results.results import Results

_WIDTH = 79
_SPECS = {
    "y ~ x | firm, cluster(firm)": "Fit a spec: outcome ~ terms | effects, options.",
    "m1 = y ~ x": "Fit it, and name the model.",
    "confint 0.9": "Apply a verb to the last model,",
    "m2 = m1.with_errors robust": "or to a named one.",
}


@command("help [TOPIC]", "topics", "h ?")
def show_help(session: Session, text: str) -> str:
    """Explain a command, estimator, function, option or verb."""
    if not text:
        commands = {name: each.summary for name, each in sorted(COMMANDS.items())}
        commands |= {name: first_line(function) for name, function in comparisons().items()}
        return "\n\n".join([_columns(_SPECS), _columns(commands), _wrapped("More: help", lists(), " | ")])
    topic = text.removesuffix("()")
    if topic == "verbs" and session.models:
        own = verbs_of(session.fitted(session.last_name))
        return f"{_columns(own)}\n\n{_wrapped('Of other models:', sorted(all_verbs().keys() - own.keys()))}"
    if pages := list(_pages(topic)):
        return "\n\n".join(pages)
    meant = nearest(topic, topics())
    raise EmfError(f"There is no help on `{topic}`.", hint=f"Did you mean `{meant}`?" if meant else "Type `help`.")


@command("exit", "text", "quit q")
def leave(session: Session, text: str) -> None:
    """Leave the shell; so does Ctrl-D."""
    session.has_ended = True


def option_rules() -> dict[str, OptionRule]:
    return {rule.name: rule for estimator in ESTIMATORS.values() for rule in estimator.options}


def takers(option: OptionRule) -> list[str]:
    """The estimators that have this option in this sense: the `n` of `sorts` is not that of `power`."""
    return sorted(
        name
        for name, each in ESTIMATORS.items()
        if any((rule.name, rule.summary) == (option.name, option.summary) for rule in each.options)
    )


def verb_member(name: str) -> object:
    return (members(Results) | members())[name]


def paragraphs(*texts: str | None) -> list[str]:
    """Each on one line."""
    return [" ".join(paragraph.split()) for text in texts if text for paragraph in text.split("\n\n")]


def topics() -> list[str]:
    groups = (lists(), COMMANDS, ESTIMATORS, FUNCTIONS, option_rules(), all_verbs(), comparisons(), datasets.NAMES)
    return list(dict.fromkeys(name for group in groups for name in group))


def lists() -> dict[str, dict[str, str]]:
    return {
        "estimators": {name: each.title for name, each in sorted(ESTIMATORS.items())},
        "functions": {each.usage: each.summary for each in FUNCTIONS.values()},
        "options": {rule.usage: rule.summary for rule in STANDARD_OPTIONS.values()},
        "verbs": all_verbs(),
        "examples": {name: " ".join(datasets.describe(name).partition("\n\n")[0].split()) for name in datasets.NAMES},
    }


def _pages(topic: str) -> Iterator[str]:
    """One for each thing of that name: `panel` is both a command and an option."""
    if topic in (listed := lists()):
        yield _columns(listed[topic])
    if found := command_named(topic):
        extras = {"Options:": found.options, "Also typed as:": found.aliases}
        yield _page(found.usage, inspect.getdoc(found.action), *(_wrapped(*each) for each in extras.items() if each[1]))
    if estimator := ESTIMATORS.get(topic):
        options = _columns({rule.usage: rule.summary for rule in estimator.options})
        yield f"{_page(estimator.usage, inspect.getdoc(estimator.fit))}\n\n{options}"
    if function := FUNCTIONS.get(topic):
        yield _page(function.usage, function.summary)
    meanings = {rule.summary: rule for each in ESTIMATORS.values() for rule in each.options if rule.name == topic}
    for rule in meanings.values():
        yield _page(rule.usage, rule.summary, _wrapped("An option of:", takers(rule)))
    if topic in all_verbs() and not found:
        member = verb_member(topic)
        parameters = list(inspect.signature(member).parameters.values())[1:] if callable(member) else []
        usage = ", ".join(
            each.name.upper() if each.default is each.empty else f"[{each.name}=…]" for each in parameters
        )
        owner = f"It belongs to {OWN_METHODS[topic].belongs_to}." if topic in OWN_METHODS else None
        yield _page(f"[MODEL.]{topic} {usage}".rstrip(), inspect.getdoc(member), owner)
    if comparison := comparisons().get(topic):
        yield _page(
            " ".join([topic, *(each.name.upper() for each in required(comparison))]), inspect.getdoc(comparison)
        )
    if topic in datasets.NAMES:
        yield datasets.describe(topic)


def _page(usage: str, *texts: str | None) -> str:
    filled = (textwrap.fill(each, _WIDTH, initial_indent="  ", subsequent_indent="  ") for each in paragraphs(*texts))
    return "\n\n".join([usage, *filled])


def _wrapped(heading: str, names: Iterable[str], separator: str = ", ") -> str:
    return textwrap.fill(f"{heading} {separator.join(names)}", _WIDTH)


def _columns(entries: dict[str, str]) -> str:
    width = min(30, max(map(len, entries)))
    return "\n".join(
        textwrap.fill(text or "-", _WIDTH, initial_indent=f"  {name:{width}}  ", subsequent_indent=" " * (width + 4))
        for name, text in entries.items()
    )
