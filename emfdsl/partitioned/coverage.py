"""What cannot be fitted partition by partition. Each refusal makes the fit collect its columns."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from emfdsl.compiler.compile import Needs
from emfdsl.data.columns import Labels
from emfdsl.data.resources import TooLargeError
from emfdsl.errors import DataError, RowsNeededError
from emfdsl.expressions.records import Functions, check_call, needs_whole_column, record_of, subject_of
from emfdsl.expressions.scope import Scope
from emfdsl.language.multiples import is_formula
from emfdsl.language.nodes import Call, Node, Operation, is_call
from emfdsl.language.options import RESAMPLED, Settings, VcovSpec
from emfdsl.language.spec import Spec
from emfdsl.time.clock import Clock
from emfdsl.time.spellings import DATE_PATTERN


@contextlib.contextmanager
def collecting(what: str) -> Iterator[None]:
    """If the columns are too large to collect, the error says what needed them."""
    try:
        yield
    except TooLargeError as error:
        raise TooLargeError(f"{what} needs the rows in memory. {error.cause}", hint=error.hint) from None


def refuse_model(spec: Spec, settings: Settings, needs: Needs) -> None:
    if not needs.partitions:
        raise RowsNeededError(f"`{spec.estimator}`")
    if settings.by:
        raise RowsNeededError("`by`")
    for option in spec.options:
        if option.name in ("conventions", "frequencies", "collinearity", *RESAMPLED):
            raise RowsNeededError(f"`{option.name}`")
    if needs.partitions != "period":  # whose errors come from the periods' estimates
        refuse_errors(settings.errors, knows_times=True)


def refuse_errors(errors: VcovSpec, knows_times: bool) -> None:
    is_covered = errors.kind in ("iid", "hc0", "hc1", "cluster") or (errors.kind == "dk" and knows_times)
    if errors != errors.analytic or not is_covered:
        raise RowsNeededError(f"`{errors.name}`")


def refuse_functions(nodes: Sequence[Node], functions: Functions) -> None:
    """A transform of a whole column that a few numbers do not carry, or a function of the user's, which may be one."""
    for part in (part for node in nodes for part in node.walk() if isinstance(part, Call)):
        if part.name in functions:
            raise RowsNeededError(f"Your function `{part.name}`")
        check_call(part, list(functions))
        record = record_of(part)
        if needs_whole_column(part) and (record.sees != "group" or record.needs_order or not record.learn):
            raise RowsNeededError(f"`{part}`, which learns from a whole column,")


def refuse_cohorts(nodes: Sequence[Node], clock: Clock | None) -> None:
    """Where 0 is a period, what a cohort of 0 means is told from all the rows."""
    if clock and clock.levels.dtype.kind in "iuf" and clock.levels.min() <= 0 <= clock.levels.max():
        for part in (part for node in nodes for part in node.walk() if is_call(part, "cohort")):
            raise RowsNeededError(f"`{part}`, where 0 is a period,")


def refuse_orders(nodes: Sequence[Node], sketch: Scope) -> None:
    """A block knows the order of only the categories that it has."""
    for user, node in _using_order(nodes):
        with contextlib.suppress(DataError):
            if isinstance(value := sketch.value(node), Labels) and value.ordered:
                raise RowsNeededError(f"`{user}`, which needs the order of all the categories,")
            if isinstance(value, Labels) and needs_whole_column(user):
                raise RowsNeededError(f"`{user}`, which chooses among a whole column's dates or words,")
            only_moves = record_of(user).returns == "same" and not record_of(user).reads_dates
            if isinstance(value, Labels) and _could_be_misread(value) and not only_moves:
                raise RowsNeededError(f"`{user}`, whose dates are text that does not start with the year,")


def _could_be_misread(labels: Labels) -> bool:
    """Whether the day or the month comes first, and the century, are told from all the dates together."""
    return any(
        isinstance(text, str) and not text[:4].isdigit() and re.match(DATE_PATTERN, text) for text in labels.levels[:1]
    )


def _using_order(nodes: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    formulas = {each.children[1] for node in nodes for each in node.walk() if is_formula(each)}  # whose `+` lists terms
    for part in (part for node in nodes for part in node.walk() if part not in formulas):
        if isinstance(part, Operation) and {"<", "<=", ">", ">=", "+", "-"} & set(part.operators):
            yield from ((part, operand) for operand in part.operands)
        elif (record := record_of(part)).reads_dates or (record.sees == "window" and record.keeps_units):
            yield part, subject_of(part)
