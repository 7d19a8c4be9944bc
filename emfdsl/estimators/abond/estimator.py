"""`abond`: difference GMM (Arellano and Bond, 1991) and system GMM (Blundell and Bond, 1998)."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from emfdsl.compiler.columns import Column, fill
from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.sample import Sample
from emfdsl.data.resources import shortage
from emfdsl.errors import EstimationError, SpecError, counted, listed
from emfdsl.estimators.abond.moments import Equation, Gmm, Instruments
from emfdsl.estimators.entities import entity_and_period
from emfdsl.estimators.iv.stages import Roles, roles_in
from emfdsl.estimators.linear.fitted import UnknownEffects, dropped_columns
from emfdsl.estimators.linear.regression import collinearity_notes, sandwich_of
from emfdsl.estimators.linear.workspace import Workspace
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.estimators.within import Changes, DifferencesFit
from emfdsl.expressions.aggregates import read_window
from emfdsl.expressions.reach import uses_of
from emfdsl.inference.covariance import Covariance, clustered_by, with_blind_spots
from emfdsl.inference.resampling import Refitting
from emfdsl.inference.sandwich import EntityUnits, RowUnits, Sandwich
from emfdsl.inference.tests import TabulatedTest, Test, two_sided_pvalues
from emfdsl.language.nodes import Node, Operation, is_call
from emfdsl.language.options import (
    BY_ENTITY,
    OptionRule,
    Settings,
    VcovSpec,
    flag,
    resampling_entities,
    standard,
    whole_number,
)
from emfdsl.language.spec import Option, Spec
from emfdsl.language.terms import Effect
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Matrix, Rows
from emfdsl.numerics.timeline import ENDLESS
from emfdsl.postestimation.estimate import Estimate
from emfdsl.postestimation.index import LinearPredictor

_MOST_INSTRUMENTS = 5000
_ONE_WAY: dict[str, Any] = {"usage": "cluster(industry)", "summary": "errors clustered by groups of whole entities"}
_USAGE = "abond(y ~ lag(y) + x | year, gmm=lag(y, 2:inf))"
_REMOVED = UnknownEffects("The entities' effects are removed, and not estimated", "Use `fitted()` for the changes.")


@dataclass(frozen=True)
class _Lags:
    """Of a variable, as instruments. It is no Node, since a row need not have its value."""

    variable: Node
    first: int
    last: int

    def __str__(self) -> str:
        return f"lag({self.variable}, {self.first}:{'inf' if self.last == ENDLESS else self.last})"


class _Panel:
    """The sample's entities, as periods by entities. Their other rows lend instruments, as they lend lags."""

    def __init__(self, design: Design, levels: Sample) -> None:
        self.design, self.levels, entity = design, levels, entity_and_period(design)[0]
        self.entities, ticks = levels.codes(entity), design.scope.panel("`abond`").entity_ticks
        owners = levels.codes_of(Sample(design.scope), entity)
        self._rows = np.flatnonzero((owners >= 0) & (ticks >= 0) & (ticks <= levels.take(ticks).max()))
        passed_over = design.scope.panel("`abond`").passed_over
        self._rows = self._rows if passed_over is None else self._rows[~passed_over[self._rows]]
        first = ticks[self._rows].min()
        self.shape = int(ticks[self._rows].max() - first + 1), self.entities.count
        if cause := shortage(8 * math.prod(self.shape)):
            raise EstimationError(f"`abond` is for short panels, and this spans {self.shape[0]:,} periods. {cause}")
        self._places = ticks[self._rows] - first, owners[self._rows]
        self.own = levels.take(ticks) - first, self.entities.values

    def of_sample(self, columns: list[Column]) -> Array:
        found = np.full((len(columns), *self.shape), np.nan)
        found[:, self.own[0], self.own[1]] = fill(columns, self.levels)
        return found

    def of_table(self, node: Node) -> Matrix:
        found = np.full(self.shape, np.nan)
        found[self._places] = self.design.scope.numbers(node)[self._rows]
        return found


def fit(design: Design) -> Estimate:
    """A dynamic panel, by GMM on changes; with `system=true` on levels too. `gmm` lists the lags that are instruments.

    Regressors that are not made from one of those variables instrument themselves.
    """
    own, outcome, has_periods = design.settings.own, design.equation.outcome, _has_period_effects(design)
    changes = Changes.of(design)
    roles = roles_in(design.equation, changes.levels, constant_absorbed=True)
    written = [*roles.controls, *roles.endogenous]
    columns, notes, by_least_squares = _independent(design, changes, written, has_periods)
    panel = _Panel(design, changes.levels)
    instruments = Instruments()
    others = _own_instruments(design, columns, roles)
    equations = list(_equations(panel, columns, others, has_periods, instruments))
    units = EntityUnits(RowUnits(changes.levels), panel.entities)
    errors = design.errors.analytic
    clusters = units.clusters(errors.clusters[0]) if _is_coarser(errors, design) else None
    gmm = Gmm(equations, len(instruments.places), clusters, own["steps"])
    count, under = len(columns), cache(partial(_under, gmm, design, units))
    coefficients, groups = gmm.last.coefficients[:count], gmm.first.moments.shape[1]
    residuals = np.zeros(panel.shape)
    for each in (each for each in equations if each.is_change):
        residuals[each.period] = gmm.residuals(each)
    names = [column.name for column in columns]
    index = LinearPredictor(
        changes.levels, outcome, columns, dropped=dropped_columns(written, columns), absorbed=_REMOVED
    )
    used = np.any([each.is_seen for each in equations], axis=0)
    return Estimate(
        title=f"{'System' if own['system'] else 'Difference'} GMM, {'two steps' if own['steps'] == 2 else 'one step'}",
        names=names,
        coefficients=coefficients,
        sandwich=replace(Sandwich.without_scores(changes.sample), uses_t=False),
        sample=changes.sample,
        statistics={"entities": int(used.sum()), "instruments": gmm.instruments},
        shown={"entities": "Entities", "instruments": "Instruments"}
        | {"ar1_pvalue": "AR(1) p-value", "ar2_pvalue": "AR(2) p-value", "hansen_pvalue": "Hansen p-value"},
        notes=[
            *roles.notes,
            *notes,
            *_cautions(gmm, int(used.sum()) if clusters is None else groups, own["system"], has_periods),
        ],
        facts=_describe(design.spec, design.settings) | {"Other instruments": listed((x.name for x in others), 20)},
        effects={str(each): changes.sample.codes(each.grouping).count for each in design.equation.effects},
        own_covariance=partial(_covariance, under, names, by_least_squares, design),
        refitting=Refitting(units, panel.entities.count, partial(_refitted, gmm, names)),
        rows=DifferencesFit(changes.sample, changes.of_column(outcome), residuals[panel.own][changes.is_kept]),
        indices=(index,),
        tests=lambda result: _tests(under(result.design.errors.analytic)),
    )


def _has_period_effects(design: Design) -> bool:
    entity, period = entity_and_period(design)
    times = {Effect(period), Effect(replace(period, keys=design.scope.panel_keys[-1:]))}
    for effect in set(design.equation.effects) - times - {Effect(entity)}:
        hint = f"Write it as a term, `C({effect.grouping})`. One that is constant within entities is removed already."
        raise SpecError(f"`abond` absorbs only the panel's own time, and not `{effect}`.", effect.grouping.span, hint)
    return bool(times & set(design.equation.effects))


def _independent(
    design: Design, changes: Changes, written: list[Column], has_periods: bool
) -> tuple[list[Column], list[str], Sandwich]:
    """In a system, a regressor that never changes still has a coefficient.

    Their sandwich under least squares shows which of them rest on one cluster.
    """
    effects = (Effect(entity_and_period(design)[1]),) if has_periods else ()
    if design.settings.own["system"]:
        workspace = Workspace(changes.levels, effects, None, has_periods)
    else:
        workspace = changes.workspace(design, effects)
    y, *_ = workspace.prepare([Column.of(design.equation.outcome), *written])
    kept = (found := workspace.solve(written, y)).kept
    notes = collinearity_notes(written, kept, workspace)
    if not kept:
        raise EstimationError("No regressor is left to estimate.", hint="\n".join(notes))
    return (
        [written[j] for j in kept],
        notes,
        sandwich_of(workspace, found, found.root, y.values, y.variation / len(y.values)),
    )


def _own_instruments(design: Design, columns: list[Column], roles: Roles) -> list[Column]:
    def sources(nodes: list[Node]) -> set[str]:
        return {use.column for node in nodes for use in uses_of(node, design.lineage) if use.is_value}

    instrumented = sources([each.variable for each in design.settings.own["gmm"]])
    controls = (each for each in columns if each in roles.controls)
    own = [each for each in controls if not sources([part.node for part in each.parts]) & instrumented]
    outcome = sources([design.equation.outcome])
    for each in own:
        if sources([part.node for part in each.parts]) >= outcome:
            cause = f"`{each.name}` is made from the outcome, and so cannot be its own instrument."
            raise SpecError(cause, hint=f"Add `lag({design.equation.outcome}, 2:inf)` to `gmm`.")
    for lags in design.settings.own["gmm"]:
        last = max((use.last for use in uses_of(lags.variable, design.lineage)), default=0)
        if sources([lags.variable]) == outcome and lags.first - last < 2:
            cause = f"`{lags}` holds the error of the outcome's change, and so is no instrument."
            raise SpecError(cause, hint=f"Write `{replace(lags, first=2 + last, last=max(2 + last, lags.last))}`.")
    return own + roles.instruments


def _refuse_lagged_outcome(panel: _Panel, own: list[Column], values: Array) -> None:
    """A column that was lagged elsewhere does not say so, and would instrument itself."""
    outcome = panel.design.equation.outcome
    earlier = panel.of_table(outcome)[:-1]
    for column, grid in zip(own, values, strict=True):
        gaps = np.abs(grid[1:] - earlier)
        if np.mean(gaps[np.isfinite(gaps)] <= 1e-6 * np.nanstd(earlier)) > 0.9:
            cause = f"`{column.name}` is the outcome's lag, and so cannot be its own instrument."
            raise SpecError(cause, hint=f"Write `lag({outcome})` in its place.")


def _equations(
    panel: _Panel, columns: list[Column], own: list[Column], has_periods: bool, instruments: Instruments
) -> Iterator[Equation]:
    options, values = (
        panel.design.settings.own,
        panel.of_sample([Column.of(panel.design.equation.outcome), *columns, *own]),
    )
    _refuse_lagged_outcome(panel, own, values[1 + len(columns) :])
    lagged = [(lags, panel.of_table(lags.variable)) for lags in options["gmm"]]
    is_level, is_change = np.isfinite(values[0]), np.isfinite(np.diff(values[0], axis=0, prepend=np.nan))
    changes, levels = (np.flatnonzero(each.any(axis=1)) for each in (is_change, is_level))
    if has_periods:  # which would only take the periods' means away, and with them the digits that they cost
        values -= np.nanmean(values, axis=(1, 2), keepdims=True)
    dummies = (levels if options["system"] else changes) if has_periods else changes[:0]
    wanted = sum(
        len(range(x.first, min(x.last, t) + 1)) for x, _ in lagged for t in changes[-1 if options["collapse"] else 0 :]
    )
    if wanted > _MOST_INSTRUMENTS or shortage(
        2 * wanted * panel.shape[1] * (len(changes) if options["collapse"] else 1)
    ):
        cause = f"That makes {wanted:,} instruments, which is too many to work with."
        raise EstimationError(cause, hint="End the lags sooner, as in `lag(y, 2:4)`, or add `collapse=true`.")
    for period, in_changes in [*((t, True) for t in changes), *((t, False) for t in levels if options["system"])]:
        is_seen, block = (is_change if in_changes else is_level)[period], None if options["collapse"] else period
        now = np.where(is_seen, values[:, period] - (values[:, period - 1] if in_changes else 0), 0)
        on = 1.0 * (dummies == period) - (in_changes and options["system"]) * (dummies == period - 1)
        z: dict[Hashable, Array] = {(in_changes, j): each for j, each in enumerate(now[1 + len(columns) :])}
        if has_periods and in_changes != options["system"]:
            z["period", period] = np.ones(len(is_seen))
        for lags, variable in lagged:
            if in_changes:
                z |= {(lags, block, j): variable[period - j] for j in range(lags.first, min(lags.last, period) + 1)}
            elif (lag := max(lags.first - 1, 1)) < period:
                z[lags, block] = variable[period - lag] - variable[period - lag - 1]
        x = np.vstack([now[1 : 1 + len(columns)], np.outer(on[on != 0], is_seen)])
        regressors = np.append(np.arange(len(columns)), len(columns) + np.flatnonzero(on))
        yield Equation(int(period), in_changes, is_seen, now[0].copy(), x, regressors, *instruments.among(z, is_seen))


def _is_coarser(errors: VcovSpec, design: Design) -> bool:
    if len(errors.clusters) > 1:
        raise SpecError("`abond` clusters in one way.", errors.span, "Name a group that holds whole entities.")
    return bool(errors.clusters) and errors.clusters[0].keys != design.scope.panel_keys[:1]


def _under(gmm: Gmm, design: Design, units: EntityUnits, errors: VcovSpec) -> Gmm:
    """With these errors' clusters."""
    clusters = units.clusters(errors.clusters[0]) if _is_coarser(errors, design) else None
    if (clusters and errors.clusters) == (gmm.clusters and design.errors.clusters):
        return gmm
    if gmm.steps == 2:
        raise SpecError("The second step weights by the clusters.", errors.span, "Put them in the spec, and fit again.")
    return replace(gmm, clusters=clusters)


def _covariance(
    under: Callable[[VcovSpec], Gmm], names: list[str], by_least_squares: Sandwich, design: Design, errors: VcovSpec
) -> Covariance:
    gmm, way = under(errors), errors.clusters[0] if errors.clusters else entity_and_period(design)[0]
    counts, own = {str(way): (groups := gmm.first.moments.shape[1])}, slice(len(names))
    description = ("Windmeijer's, " if gmm.steps == 2 else "") + clustered_by(counts)
    found = Covariance(gmm.covariance[own, own], math.inf, description, clusters=counts, max_restrictions=groups - 1)
    return with_blind_spots(found, by_least_squares, VcovSpec("cluster", (way,))).noting_missing_errors(names)


def _refitted(gmm: Gmm, names: list[str], entities: Rows, copies: Rows) -> dict[str, float]:
    clusters = gmm.clusters and gmm.clusters.take(entities).crossed(Codes(copies.astype(np.int32), np.bincount(copies)))
    drawn = replace(gmm, equations=[each.of(entities) for each in gmm.equations], clusters=clusters)
    return dict(zip(names, drawn.last.coefficients, strict=False))


def _cautions(gmm: Gmm, groups: int, is_system: bool, has_periods: bool) -> list[str]:
    notes = []
    if gmm.instruments > groups:
        notes.append(
            f"The {gmm.instruments:,} instruments outnumber the {counted(groups, 'cluster')}, so the second step's "
            "weights are singular and Hansen's test has no power. Add `collapse=true`, or end the lags sooner."
        )
    if idle := gmm.instruments - gmm.first.rank:
        notes.append(f"{idle:,} of the instruments are collinear with others, and do not count in Hansen's test.")
    if is_system and not has_periods:
        notes.append("With no effects of periods, the equations in levels have no constant, as in plm. Add `| year`.")
    return notes


def _tests(gmm: Gmm) -> dict[str, Test]:
    tests: dict[str, Test] = {}
    for order in (1, 2):
        statistic = gmm.autocorrelation(order)
        pvalue = float(two_sided_pvalues(np.array(statistic), math.inf))
        hypothesis = f"The errors' changes have no autocorrelation of order {order}"
        tests[f"ar{order}"] = TabulatedTest(hypothesis, statistic, 1, name="z", probability=pvalue)
    surplus, statistic = gmm.first.rank - len(gmm.first.coefficients), math.nan
    if surplus and gmm.first.moments.shape[1] > len(gmm.first.coefficients):
        statistic = gmm.hansen()
    return tests | {"hansen": Test("The instruments are valid (Hansen)", statistic, surplus)}


def _read_lags(option: Option, rule: OptionRule) -> tuple[_Lags, ...]:
    found = []
    for node in rule.arguments(option):
        if not is_call(node, "lag") or len(node.children) != 2:
            raise SpecError(f"`{node}` is not a variable's lags.", node.span, f"Write `{rule.usage}`.")
        variable, lags = node.children
        ends = lags if isinstance(lags, Operation) else Operation((lags, lags), (":",), span=lags.span)
        try:
            window = read_window(ends)
        except SpecError:
            raise SpecError(f"`{lags}` is no range of lags.", lags.span, f"Write `{rule.usage}`.") from None
        if window.first < 0:
            raise SpecError(f"`{node}` has a lag below zero.", node.span, f"Write `{rule.usage}`.")
        found.append(_Lags(variable, *window))
    return tuple(dict.fromkeys(found))


def _describe(spec: Spec, settings: Settings) -> dict[str, str]:
    if not (lagged := settings.own["gmm"]):
        raise SpecError("`abond` needs the lags that are its instruments.", spec.span, f"Write `{_USAGE}`.")
    return {"GMM instruments": listed(map(str, lagged), 20) + (", collapsed" if settings.own["collapse"] else "")}


def _equation(written: Written, settings: Settings) -> str:
    return f"{written.outcome} = {written.index('α[entity]', 'ε', intercept='')}, in changes"


register(
    Estimator(
        name="abond",
        title="Dynamic panel GMM",
        usage=_USAGE,
        fit=fit,
        options=(
            OptionRule("gmm", "gmm=[lag(y, 2:inf), lag(x, 1:3)]", "the lags that are instruments", _read_lags, ()),
            flag("system", False, "add the equations in levels, with lagged changes as instruments"),
            whole_number("steps", 1, 1, "one step, or by default two", 2, most=2),
            flag("collapse", False, "one instrument for each lag, and not for each lag in each period"),
            *(
                replace(x, **_ONE_WAY) if x.name == "cluster" else x
                for x in standard("robust", "cluster", errors=BY_ENTITY)
            ),
            *resampling_entities(),
        ),
        parts=("effects", "instruments"),
        needs=Needs(panel=True),
        equation=_equation,
        describe=_describe,
    )
)
