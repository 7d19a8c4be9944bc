"""Write docs/reference.md from the registries that the shell's `help` reads: `python docs/make_reference.py`."""

import inspect
from collections.abc import Iterable
from pathlib import Path

import emfdsl as emf
from emfdsl.api.verbs import all_verbs
from emfdsl.cli.shell.commands import COMMANDS, first_line
from emfdsl.cli.shell.help import lists, paragraphs, takers, verb_member
from emfdsl.estimators import ESTIMATORS, Estimator
from emfdsl.language.options import STANDARD_OPTIONS, OptionRule, VcovSpec
from emfdsl.results.result import OWN_METHODS

PAGE = """\
# Reference

<!-- Written by `python docs/make_reference.py`. Edit the source's docstrings and registries, not this page. -->

[Estimators](#estimators) · [Standard options](#standard-options) · [Term functions](#term-functions) ·
[Result methods](#result-methods) · [Python functions](#python-functions) · [Shell commands](#shell-commands)

In the [shell](shell.md), `help NAME` shows the same entries. [The language](language.md) says how they fit together.

## Estimators

{index}

Each has the [plots](plots.md) `coefficients`, `residuals` and `fit` where they apply, beside any named below.
The value shown for an option is an example, and not always its default.

{estimators}

## Standard options

{options}

## Term functions

An argument shown with `=` may be left out.

{functions}

## Result methods

These belong to every [result](results.md), or to several results together. Each is also a verb in the shell and in a
config file's `then`.

{common_methods}

These belong to some estimators. On any other model, the error says to which.

{own_methods}

## Python functions

{calls}

## Shell commands

{commands}
"""


def reference() -> str:
    estimators = sorted(ESTIMATORS.values(), key=lambda each: each.name)
    return PAGE.format(
        index=" · ".join(f"[`{each.name}`](#{each.name})" for each in estimators),
        estimators="\n\n".join(map(section, estimators)),
        options=table("Write|Means|Taken by", map(standard_option, STANDARD_OPTIONS.values())),
        functions=table("Write|Gives", usages(lists()["functions"])),
        common_methods=methods(name for name in all_verbs() if name not in OWN_METHODS),
        own_methods=methods(OWN_METHODS),
        calls=table("Call|Does", ((code(f"emf.{call(each.__name__, each)}"), first_line(each)) for each in calls())),
        commands=table(
            "Type|Does|Also typed as",
            ((code(each.usage), each.summary, codes(each.aliases)) for _, each in sorted(COMMANDS.items())),
        ),
    )


def section(estimator: Estimator) -> str:
    own = [(code(rule.usage), rule.summary) for rule in estimator.options if not is_standard(rule)]
    errors = [rule for rule in estimator.options if rule.setting == "errors"]
    facts = {
        "The formula may have": " and ".join(estimator.parts),
        "Standard errors": f"{codes(rule.name for rule in errors)}{default_errors(errors)}",
        "Its own plots": codes(estimator.plots),
    }
    blocks = [
        f"### {estimator.name}",
        f"```\n{estimator.usage}\n```",
        *paragraphs(inspect.getdoc(estimator.fit)),
        "\n".join(f"- {name}: {text}" for name, text in facts.items() if text),
        table("Option|Means", own) if own else "",
    ]
    return "\n\n".join(filter(None, blocks))


def default_errors(rules: list[OptionRule]) -> str:
    if len(rules) < 2:
        return ""
    kind = (rules[0].default or VcovSpec()).kind
    name = "robust" if kind.startswith("hc") else kind
    # An estimator's own classical errors, such as `nn`, come first and stand in the place of `iid`.
    return f"; by default {code(name if name in [rule.name for rule in rules] else rules[0].name)}"


def is_standard(rule: OptionRule) -> bool:
    return bool(rule.setting) and rule.name in STANDARD_OPTIONS


def standard_option(rule: OptionRule) -> tuple[str, str, str]:
    taking = takers(rule)
    others = sorted(set(ESTIMATORS) - set(taking))
    who = codes(taking) if len(taking) <= len(others) else f"all but {codes(others)}" if others else "all"
    return code(rule.usage), rule.summary, who


def methods(names: Iterable[str]) -> str:
    return table(
        "Member|Gives", usages({call(name, verb_member(name), skipped=1): all_verbs()[name] for name in names})
    )


def calls() -> list:
    return [each for name in emf.__all__ if inspect.isfunction(each := getattr(emf, name))]


def call(name: str, member: object, skipped: int = 0) -> str:
    """Its signature without annotations, and less the first `skipped` parameters; a property is its bare name."""
    if not callable(member):
        return name
    given = list(inspect.signature(member).parameters.values())[skipped:]
    return f"{name}{inspect.Signature([each.replace(annotation=each.empty) for each in given])}"


def usages(summaries: dict[str, str]) -> list[tuple[str, str]]:
    return [(code(usage), summaries[usage]) for usage in sorted(summaries, key=str.lower)]


def table(header: str, rows: Iterable[tuple[str, ...]]) -> str:
    names = header.split("|")
    head, *body = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (names, *rows))
    return "\n".join([f"| {head} |", "|---" * len(names) + "|", *(f"| {line} |" for line in body)])


def code(text: str) -> str:
    return f"`{text}`"


def codes(texts: Iterable[str]) -> str:
    return ", ".join(map(code, texts))


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")
