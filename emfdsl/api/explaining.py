"""What a spec means, without fitting it."""

from typing import NamedTuple

from emfdsl.api.fitting import PanelKeys, Request, compiler_for
from emfdsl.compiler.compile import Model
from emfdsl.compiler.design import Design, Equation
from emfdsl.compiler.sample import Sample
from emfdsl.compiler.timing import errors_under_overlap, overlap_of
from emfdsl.data.table import Lineage
from emfdsl.encoding import printable
from emfdsl.errors import listed
from emfdsl.estimators.iv.stages import instrumented_terms, roles_in
from emfdsl.estimators.registry import Written
from emfdsl.expressions.reach import extent, in_words, uses_of
from emfdsl.expressions.records import Functions, check_call
from emfdsl.inference.covariance import describe
from emfdsl.language.nodes import Call, Dot, joined
from emfdsl.language.options import Settings
from emfdsl.language.spec import Definitions, Spec
from emfdsl.language.terms import Term
from emfdsl.results.summary import fact_lines
from emfdsl.steps.script import NamedTables

_MOST_MODELS, _MOST_TERMS = 12, 30


class Explanation(str):
    """Text that shows itself without quotes."""

    def __repr__(self) -> str:
        return str(self)


class _Names(NamedTuple):
    controls: list[str]
    endogenous: list[str]
    instruments: list[str]


def explain(
    spec: str | Spec,
    data: object = None,
    *,
    tables: NamedTables | None = None,
    panel: PanelKeys = None,
    define: Definitions | None = None,
    functions: Functions | None = None,
) -> Explanation:
    """Each model's equation, estimator, sample and standard errors. With `data`, its columns and rows are counted."""
    request = Request.of(spec, panel, define)
    needs = request.estimator.needs
    models: list[tuple[tuple[Equation, ...], Design | None]]
    if data is None or not needs.data:
        for node in request.spec.nodes():
            if isinstance(node, Call):
                check_call(node, list(functions or ()))
        models = [(model.equations, None) for model in Model.all_in(request.spec, needs, None)]
    else:
        designs = compiler_for(data, functions, tables, define).designs(request.spec, request.settings, needs)
        models = [(design.equations, design) for design in designs if isinstance(design, Design)]
    blocks = ["\n".join(fact_lines(_facts(request, *model))) for model in models[:_MOST_MODELS]]
    if len(models) > _MOST_MODELS:
        blocks.append(f"… and {len(models) - _MOST_MODELS:,} more models.")
    return Explanation(printable("\n\n".join([str(request.spec), *blocks])))


def _facts(request: Request, equations: tuple[Equation, ...], design: Design | None) -> dict[str, str]:
    settings = request.settings
    rows = "the rows with a value in every column used"
    if settings.where:
        rows += f", where {settings.where}"
    if design:
        rows = "\n".join([f"{len(design.sample):,} of {len(design.scope.table):,} rows", *design.sample.notes()])
    named = [_names(each, design.sample if design else None) for each in equations]
    facts = {
        "Model": "\n".join(_equation(each, request, named[place], place) for place, each in enumerate(equations)),
        "Instrumented": listed((name for names in named for name in names.endogenous), _MOST_TERMS),
        "Instruments": listed((name for names in named for name in names.instruments), _MOST_TERMS),
        "Estimator": (request.estimator.fit.__doc__ or "").partition("\n")[0],
        "Weights": str(settings.analytic_weights or ""),
        "Frequencies": str(settings.frequencies or ""),
        "Conventions": settings.conventions.name,
        "Group": (f"{settings.by} = {design.group}" if design else f"one model for each {settings.by}")
        if settings.by
        else "",
        "Panel": (design and str(design.panel or "")) or joined(settings.panel),
        "Sample": rows if request.estimator.needs.data else "",
        "Periods read": _periods_read(equations, settings, design.lineage if design else {}),
        "Standard errors": _errors(equations, settings, design),
        **request.facts,
    }
    return {name: value for name, value in facts.items() if value}


def _periods_read(equations: tuple[Equation, ...], settings: Settings, lineage: Lineage) -> str:
    """How far back and ahead each variable looks, if any leaves its own period."""
    nodes = [node for each in equations for node in (*each.outcomes, *each.variables())]
    nodes += filter(None, [settings.weights, settings.offset, settings.where])
    reaches = {node: extent(uses_of(node, lineage)) for node in nodes}
    if not any(map(any, reaches.values())):
        return ""
    return "\n".join(f"{node}: {in_words(reach)}" for node, reach in list(reaches.items())[:_MOST_TERMS])


def _errors(equations: tuple[Equation, ...], settings: Settings, design: Design | None) -> str:
    if design:
        return describe(design.settings.errors)
    if (overlap := overlap_of((node for each in equations for node in each.outcomes), {})) == 1:
        return describe(settings.errors)
    in_panel = [len(settings.panel) == 2] if settings.panel else [False, True]
    texts = dict.fromkeys(describe(errors_under_overlap(settings, overlap, each)) for each in in_panel)
    return "; or in a panel, ".join(texts)


def _names(equation: Equation, sample: Sample | None) -> _Names:
    """Those of the columns, the intercept aside; without data, those of the terms."""
    if sample is None:
        endogenous, instruments = instrumented_terms(equation) if equation.instruments else ((), ())
        return _Names(*(list(map(_term_name, terms)) for terms in (equation.terms.terms, endogenous, instruments)))
    by_role = roles_in(equation, sample, any(effect.intercept for effect in equation.effects))[:3]
    return _Names(*([column.name for column in columns if column.parts] for columns in by_role))


def _term_name(term: Term) -> str:
    return ":".join("(each other column)" if node == Dot() else str(node) for node in term)


def _equation(equation: Equation, request: Request, named: _Names, place: int) -> str:
    constant_absorbed = any(effect.intercept for effect in equation.effects)
    others: list[str] = []
    for effect in equation.effects:
        if effect.intercept:
            others.append(f"α[{effect.grouping}]")
        others += [f"γ[{effect.grouping}]·{x}" for x in effect.slopes]
    if request.settings.offset:
        others.append(str(request.settings.offset))
    has_intercept = equation.terms.intercept and not constant_absorbed
    regressors, outcomes = [*named.endogenous, *named.controls], equation.outcomes
    written = Written(listed(outcomes), has_intercept, regressors, others, place, len(outcomes) > 1)
    return request.estimator.equation(written, request.settings)
