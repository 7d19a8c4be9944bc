"""The columns of an equation with instruments, by their role."""

from collections.abc import Iterator
from typing import NamedTuple

from emfdsl.compiler.columns import Column, lay_out
from emfdsl.compiler.design import Equation
from emfdsl.compiler.sample import Sample
from emfdsl.errors import SpecError
from emfdsl.language.nodes import Call, Node, is_call, label
from emfdsl.language.terms import Term, Terms


class Roles(NamedTuple):
    controls: list[Column]  # the exogenous regressors, which are their own instruments
    endogenous: list[Column]
    instruments: list[Column]  # the excluded ones
    notes: list[str]


def assign_roles(equation: Equation, sample: Sample) -> Roles:
    """Factors are coded as they would be in a regression on the controls and them."""
    endogenous, instruments = instrumented_terms(equation)
    constant_absorbed = any(effect.intercept for effect in equation.effects)
    controls, notes = lay_out(equation.terms, sample, constant_absorbed)
    added = []
    for terms in (endogenous, instruments):
        together = Terms(equation.terms.terms + terms, equation.terms.intercept)
        columns, more = lay_out(together, sample, constant_absorbed)
        added.append([column for column in columns if column not in controls])
        notes += more
    return Roles(controls, added[0], added[1], [*dict.fromkeys(notes), *_cautions(equation, endogenous)])


def instrumented_terms(equation: Equation) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    """The endogenous terms and the excluded instruments, once no term is found in two roles that conflict."""
    endogenous, instruments, controls = equation.endogenous, equation.instruments, equation.terms
    assert endogenous and instruments
    if not (endogenous.intercept and instruments.intercept):
        hint = "For no intercept write `y ~ 0 + x | d ~ z`."
        raise SpecError("The intercept belongs to the regressors, before the first bar.", hint=hint)
    if not endogenous.terms:
        raise SpecError("No regressor is instrumented.", hint="Write `y ~ x | endogenous ~ instrument`.")
    for role, terms in (("instrumented", endogenous), ("an instrument", instruments)):
        for term in terms.terms:
            if equation.outcome in term:
                raise SpecError(f"The outcome `{equation.outcome}` is also {role}.", term[0].span, "Remove it.")
    for term in endogenous.terms:
        if _is_among(term, controls):
            hint = "Remove it from the terms before the first bar; it gets its coefficient all the same."
            raise SpecError(f"`{_text(term)}` is both exogenous and instrumented.", term[0].span, hint)
        if _is_among(term, instruments):
            hint = "If it is exogenous, put it before the first bar."
            raise SpecError(f"`{_text(term)}` is its own instrument.", term[0].span, hint)
    return endogenous.terms, tuple(term for term in instruments.terms if not _is_among(term, controls))


def _cautions(equation: Equation, endogenous: tuple[Term, ...]) -> list[str]:
    assert equation.instruments
    notes = [
        f"`{_text(term)}` is a regressor, so it does not count among the excluded instruments."
        for term in equation.instruments.terms
        if _is_among(term, equation.terms)
    ]
    for term in (*equation.terms.terms, *equation.instruments.terms):
        used = {*term, *(part for node in term if is_call(node, "I") for part in _arithmetic_parts(node))}
        notes += [
            f"`{_text(term)}` is taken as exogenous, though it is made from the instrumented `{_text(each)}`."
            for each in endogenous
            if used.issuperset(each)
        ]
    return notes


def _arithmetic_parts(node: Node) -> Iterator[Node]:
    """Without looking inside functions: a lag of an endogenous variable may well be exogenous."""
    for child in node.children:
        yield child
        if not isinstance(child, Call):
            yield from _arithmetic_parts(child)


def _is_among(term: Term, terms: Terms) -> bool:
    return set(term) in map(set, terms.terms)


def _text(term: Term) -> str:
    return ":".join(map(label, term))
