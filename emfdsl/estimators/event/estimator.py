"""`event`: the mean abnormal return around events (MacKinlay, 1997)."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from emfdsl.compiler.compile import Needs
from emfdsl.compiler.design import Design
from emfdsl.compiler.returns import names_a_rate
from emfdsl.compiler.sample import Sample, in_memory
from emfdsl.data.gathered import Gathered, origins_of
from emfdsl.data.resources import shortage
from emfdsl.data.table import Table
from emfdsl.errors import DataError, EmfError, EstimationError, SpecError, counted
from emfdsl.estimators.event.events import Events, Given, events_of, source_of
from emfdsl.estimators.event.returns import Returns, Study, values_at
from emfdsl.estimators.event.significance import tests_of
from emfdsl.estimators.factors import plain_terms
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.expressions.aggregates import read_window
from emfdsl.inference.resampling import Refitting
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.language.arguments import as_name
from emfdsl.language.nodes import Name, Node, Operation, String, is_call
from emfdsl.language.options import RESAMPLED, OptionRule, Settings, VcovSpec, choice, standard, whole_number
from emfdsl.language.spec import Option, Spec
from emfdsl.numerics.jit import Array, Matrix
from emfdsl.numerics.threads import parallel_map
from emfdsl.numerics.timeline import Window
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.estimate import Estimate, Extras
from emfdsl.postestimation.fit import derived
from emfdsl.results.result import Result, own_method

_LONGEST = 100_000  # periods from an event
_EVENT = "`event(ret ~ mkt, events=...)`"


class _Details(NamedTuple):
    study: Study
    by_event: pd.DataFrame  # the values whose means are the coefficients


def fit(design: Design) -> Estimate:
    """The mean abnormal return in windows around events. The formula is the model of normal returns.

    It is fitted for each event over `estimation`. `where`, `by`, `weights` and `cluster` are of the events: they take
    their columns, or else the data's at time 0.
    """
    own = design.settings.own
    sample, study, values = _usable(design)
    if is_compound := own["returns"] == "compound":
        values = np.array([_buy_and_hold(design, study, window) for window in study.windows])
    names = [f"{'BHAR' if is_compound else 'CAR'}[{_text(window)}]" for window in study.windows]
    by_event = pd.DataFrame(values.T, columns=names)
    return replace(
        _means(design, sample, by_event),
        facts=_facts(design.spec, design.settings),
        notes=_notes_on_repeats(study),
        methods={"events": events, "event_tests": event_tests, "aggregate": _aggregate},
        plots={"event": _running_sum},
        extras=_tests_in_summary,
        details=_Details(study, by_event),
    )


def _usable(design: Design) -> tuple[Sample, Study, Matrix]:
    """The events that have all that they need, and their CARs by window."""
    own, scope, sample, terms = design.settings.own, design.scope, design.sample, design.equation.terms
    placed = sample.scope.table.source
    assert isinstance(placed, Events)
    columns = [scope.numbers(node) for node in (design.equation.outcome, *plain_terms(terms, "factor"))]
    returns = Returns(scope.panel("`event`").timeline, columns[0], columns[1:], terms.intercept)
    fewest = _fewest(design.spec, design.settings, returns.parameters)
    _refuse_mixed_units(design)
    if cause := shortage(len(sample) * max(window.length for window in own["window"])):
        raise EstimationError(f"The windows are too long for so many events. {cause}", hint="Shorten `window`.")
    entities, ticks = sample.take(placed.entities), sample.take(placed.ticks)
    study = Study(
        returns, entities, ticks, own["estimation"], own["window"], returns.fit(entities, ticks, own["estimation"])
    )
    cars = np.array(parallel_map(lambda window: study.abnormal(window).sum(axis=1), study.windows, 100 * len(sample)))
    exclusions = [
        (f"fewer than {fewest:,} returns in the estimation window", study.models.sizes < fewest),
        ("the factors are constant or collinear in the estimation window", np.isnan(study.models.intercepts)),
        *(
            (f"a return or factor is missing in {_text(x)}", ~np.isfinite(car))
            for x, car in zip(study.windows, cars, strict=True)
        ),
    ]
    sample, is_kept = sample.without(*exclusions), ~np.any([mask for _, mask in exclusions], axis=0)
    if len(sample) < 2:
        hint = "\n".join(
            [*sample.notes(), "For one event, regress the returns on the factors and a dummy for its days."]
        )
        raise EstimationError("An event study's errors need two events, and it has one.", hint=hint)
    kept = replace(study, entities=entities[is_kept], ticks=ticks[is_kept], models=study.models.take(is_kept))
    return sample, kept, cars[:, is_kept]


def _refuse_mixed_units(design: Design) -> None:
    """A benchmark that is taken from the return moves with it about one for one, and not one for a hundred."""
    if (parts := _as_difference(design.equation.outcome)) is None:
        return
    pair = np.array([design.scope.numbers(node)[:: max(1, len(design.scope.table) // 20_000)] for node in parts])
    (earned, benchmark), count = (pair := pair[:, np.isfinite(pair).all(axis=0)]), pair.shape[1]
    if count > 100 and np.ptp(pair, axis=1).all() and np.corrcoef(pair)[0, 1] > 5 / math.sqrt(count):
        slope = np.cov(pair)[0, 1] / benchmark.var()
        if benchmark.std() > 10 * earned.std() or (slope > 25 and not names_a_rate(str(parts[1]))):
            percent, decimal = parts[::-1] if slope < 1 else parts
            cause = f"`{percent}` seems to be in percent, and `{decimal}` in decimals."
            raise DataError(cause, percent.span, f"Write `{percent}/100`.")


def _as_difference(outcome: Node) -> tuple[Node, Node] | None:
    outcome = outcome.children[0] if is_call(outcome, "I") else outcome
    is_difference = isinstance(outcome, Operation) and outcome.operators[0] == "-"
    return (outcome.children[0], outcome.children[1]) if is_difference else None


def _notes_on_repeats(study: Study) -> list[str]:
    """Two deals of one day may both be meant, so they stay."""
    cells = np.sort(study.entities * (study.ticks.max() + 1) + study.ticks)
    if not (repeats := np.count_nonzero(np.diff(cells) == 0)):
        return []
    return [
        f"Each event counts, though {repeats:,} of them had another's entity and time 0, "
        "and so its returns. Cluster by the entity, or keep one of each with `distinct`."
    ]


def _fewest(spec: Spec, settings: Settings, parameters: int) -> int:
    """A model that is fitted must leave the three degrees of freedom of Patell's variance."""
    wanted, length, least = settings.own["min"], settings.own["estimation"].length, parameters and parameters + 3
    fewest = max(math.ceil(2 * length / 5), least) if wanted is None else wanted
    if not least <= fewest <= length:
        cause = f"`min` must be at least {least} for this model, and at most the {length:,} periods of `estimation`."
        raise SpecError(cause, spec.span, "Change `min`, or lengthen `estimation`.")
    return fewest


def _buy_and_hold(design: Design, study: Study, window: Window) -> Array:
    """What is taken from the return, as in `ret - mkt`, is part of the normal return."""
    outcome = design.equation.outcome
    earned = values_at(design.scope.numbers((_as_difference(outcome) or [outcome])[0]), study.rows(window))
    if earned.min() < -1:
        cause = f"`{outcome}` is as low as {earned.min():.3g}, so it cannot be compounded."
        raise EstimationError(cause, outcome.span, "Returns must be simple and in decimals: divide percent by 100.")
    return (1 + earned).prod(axis=1) - (1 + earned - study.abnormal(window)).prod(axis=1)


def _means(design: Design, sample: Sample, by_event: pd.DataFrame) -> Estimate:
    """Each mean is a regression on a constant, so clusters and weights apply as usual."""
    values, count = by_event.to_numpy().T, len(sample)
    refuse_extreme(values.ravel())
    weights = np.ones(count) if design.settings.weights is None else sample.numbers(design.settings.weights)
    shares = weights / weights.sum()
    deviations: Matrix = values - (means := values @ shares)[:, None]
    classical = (deviations * shares) @ deviations.T / (count - 1)
    scores = np.ascontiguousarray(deviations * shares)
    return Estimate(
        title="Event study",
        names=list(by_event),
        coefficients=means,
        sandwich=Sandwich.of_scores(np.eye(len(means)), scores, classical, RowUnits(sample), count=count, uses_t=True),
        refitting=Refitting(RowUnits(sample), count, partial(_means_at, list(by_event), values, weights)),
        sample=sample,
        error_prefix="cross-sectional",
        tests_slopes=False,
    )


def _means_at(names: list[str], values: Matrix, weights: Array, events: Array, copies: Array) -> dict[str, float]:
    return dict(zip(names, np.average(values[:, events], axis=1, weights=weights[events]), strict=True))


@own_method(_EVENT)
def events(result: Result) -> pd.DataFrame:
    """The events that were used, with a column for each coefficient, so that it can be regressed on."""
    sample, by_event = in_memory(result.estimation.sample), result.estimation.details.by_event
    placed = sample.scope.table.source
    assert isinstance(placed, Events)
    frame = Table(Gathered(origins_of(placed.own, sample.positions))).to_frame()
    return frame.assign(**{name: values.to_numpy() for name, values in by_event.items()})


@own_method(_EVENT)
def event_tests(result: Result) -> pd.DataFrame:
    """For each window's CAR: the tests `t`, `patell`, `bmp`, `kolari_pynnonen` and `sign`, with their p-values."""
    return tests_of(result.estimation.details.study)


def _tests_in_summary(result: Result) -> Extras:
    found = tests_of(result.estimation.details.study)
    names = {"patell": "Patell", "bmp": "BMP", "kolari_pynnonen": "Kolari-Pynnönen", "sign": "Sign"}
    return Extras(tables={"Test statistics, unweighted": found[list(names)].rename(columns=names)})


def _times(study: Study) -> list[int]:
    return sorted({time for window in study.windows for time in range(window.first, window.last + 1)})


def _aggregate(result: Result, kind: str = "event") -> Result:
    if kind != "event":
        raise EmfError(
            f"An event study has no aggregation `{kind}`.", hint="It has `event`; for groups, fit with `by`."
        )
    estimate, study = result.estimation, result.estimation.details.study
    by_time = {
        time: values for window in study.windows for time, values in enumerate(study.abnormal(window).T, window.first)
    }
    by_event = pd.DataFrame({f"e[{time}]": by_time[time] for time in _times(study)})
    means = replace(
        _means(result.design, in_memory(estimate.sample), by_event),
        facts=estimate.facts | {"Effects": "the mean abnormal return in each period from the event"},
        methods=estimate.methods,
        plots=estimate.plots,
        details=estimate.details,
    )
    return Result.of(result.design, means, result.rules, result.name)


def _running_sum(result: Result) -> list[Chart]:
    each, times = _aggregate(result), _times(result.estimation.details.study)
    adding = np.tri(len(times))
    sums = derived(each, "", each.estimation.names, adding @ each.estimation.coefficients, adding).coefficients()
    series = Series("line", np.array(times), sums["estimate"], sums["lower"], sums["upper"])
    return [Chart("Event study", "Periods from the event", "Cumulative abnormal return", [series], [0], [0])]


def _text(window: Window) -> str:
    return f"{window.first}:{window.last}"


def _read_range(node: Node, rule: OptionRule) -> Window:
    if not (isinstance(node, Operation) and node.operators == (":",)):
        raise SpecError(f"`{node}` is not a range of periods from the event.", node.span, f"Write `{rule.usage}`.")
    if max(map(abs, window := read_window(node))) > _LONGEST:
        raise SpecError(f"`{node}` reaches more than {_LONGEST:,} periods from the event.", node.span, "Shorten it.")
    return window


def _read_windows(option: Option, rule: OptionRule) -> tuple[Window, ...]:
    return tuple(dict.fromkeys(_read_range(node, rule) for node in rule.arguments(option)))


def _read_estimation(option: Option, rule: OptionRule) -> Window:
    return _read_range(rule.argument(option), rule)


def _read_events(option: Option, rule: OptionRule) -> Given:
    return Given((rule.argument(option),))


def _read_on(option: Option, rule: OptionRule) -> Given:
    return Given(tuple(map(as_name, rule.arguments(option))))


def _facts(spec: Spec, settings: Settings) -> dict[str, str]:
    """It also refuses options that cannot hold together."""
    own, estimation = settings.own, settings.own["estimation"]
    if own["events"] is None:
        raise SpecError("`event` needs its `events`.", spec.span, f"Write `{_USAGE}`, or `events=CONDITION`.")
    (source,) = own["events"].nodes
    if own["on"] and not isinstance(source, Name | String):
        raise SpecError("`on` is for a table of events, and `events` is a condition.", source.span, "Remove `on`.")
    for window in own["window"]:
        if window.first <= estimation.last and estimation.first <= window.last:
            cause = f"The window {_text(window)} overlaps the estimation window, {_text(estimation)}."
            end = min(each.first for each in own["window"]) - 1
            earlier = Window(end - estimation.length + 1, end)
            raise SpecError(cause, spec.span, f"Write `estimation={_text(earlier)}`.")
    return {
        "Events": source_of(settings)[0].replace("\\", "/").rpartition("/")[2]
        if own["on"]
        else f"the rows where {source}",
        "Estimation window": f"{_text(estimation)}, {counted(estimation.length, 'period')}",
    }


def _equation(written: Written, settings: Settings) -> str:
    measure = "compounded" if settings.own["returns"] == "compound" else "summed"
    windows = ", ".join(map(_text, settings.own["window"]))
    return f"{written.outcome} = {written.index('ε')} for each event; the mean of ε, {measure} over {windows}"


_USAGE = "event(ret ~ mkt, events=deals, on=[permno, announced], window=[-1:1, 0:20])"
register(
    Estimator(
        name="event",
        title="Event study",
        usage=_USAGE,
        fit=fit,
        options=(
            OptionRule("events", "events=deals", "a table, a file in quotes, or a condition on the rows", _read_events),
            OptionRule("on", "on=[permno, announced]", "that table's entity and date", _read_on),
            OptionRule("window", "window=[-1:1, 0:20]", "by default -1:1", _read_windows, (Window(-1, 1),)),
            OptionRule(
                "estimation", "estimation=-250:-31", "where the model is fitted", _read_estimation, Window(-250, -31)
            ),
            whole_number("min", 100, 0, "the returns needed there; by default two fifths of its periods"),
            choice("returns", ("sum", "compound"), "cumulative, or buy-and-hold"),
            *standard("iid", "robust", "cluster", *RESAMPLED, "weights"),
        ),
        needs=Needs(panel=True, other_tables=source_of, observations=events_of, unit="event"),
        plots=("event",),
        equation=_equation,
        describe=_facts,
        weighted_errors=VcovSpec("hc1"),
    )
)
