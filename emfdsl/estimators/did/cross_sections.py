"""Callaway and Sant'Anna on repeated cross-sections, where each row is an entity that is seen once."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from emfdsl.compiler.columns import fill
from emfdsl.compiler.design import Design
from emfdsl.data.columns import Labels
from emfdsl.errors import SpecError
from emfdsl.estimators.did.aggregation import refuse_no_effects
from emfdsl.estimators.did.callaway_santanna import (
    Block,
    CallawaySantAnna,
    NoOverlap,
    Propensity,
    cohort_grid,
    orthonormal,
    projection,
)
from emfdsl.estimators.did.treatment import Treatment
from emfdsl.language.nodes import Name, is_call
from emfdsl.language.terms import Grouping
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.postestimation.estimate import Estimate

_ROW = Name("(row)")


def are_cross_sections(design: Design) -> bool:
    *entity, _ = design.scope.find_panel_keys("`did`")
    return not entity or design.sample.codes(Grouping(tuple(entity))).count == len(design.sample)


def treatment_of_rows(design: Design) -> Treatment:
    term, scope = Treatment.term_in(design), design.scope
    if design.settings.own["method"] != "cs" or not is_call(term[0], "cohort"):
        hint = "Write `did(y ~ cohort(first_treated))`, with each row's group's first period; or declare `panel(...)`."
        raise SpecError(
            "No entity is seen twice, and on repeated cross-sections `did` needs `method=cs` and cohorts.",
            design.spec.span,
            hint,
        )
    rows = Labels(Codes.of_single_rows(len(scope.table)), pd.RangeIndex(len(scope.table)))
    design = replace(design, any_sample=replace(design.sample, scope=scope.supposing({_ROW: rows})))
    return Treatment(design, term, Grouping((_ROW,)), Grouping(scope.panel_keys[-1:]), scope.panel("`did`")).checked()


class _FourMeans:
    """The effect from the treated and the controls, before and after (Sant'Anna and Zhao, 2020, section 2.2)."""

    def __init__(
        self, y: Floats, is_treated: Array, is_after: Array, weights: Floats, covariates: Matrix, adjust: str
    ) -> None:
        self._y, self._weights = y, weights / weights.sum()
        self._x = orthonormal(covariates, self._weights)
        regresses, reweights = (len(self._x) > 1 and adjust != other for other in ("ipw", "reg"))
        self._propensity = Propensity(self._x, is_treated, self._weights, None) if reweights else None
        self.logit: Array | None = None
        self._total = np.zeros(len(y) + 1)  # the influence, and last the effect
        for sign, period in ((1, is_after), (-1, ~is_after)):
            treated, controls = is_treated & period, ~is_treated & period
            if not regresses:
                self._total += sign * (
                    self._mean(treated, {None: 1}) - self._mean(controls, {None: 1}, are_controls=True)
                )
                continue
            fits = {"controls": self._regression(controls)} | (
                {"treated": self._regression(treated)} if reweights else {}
            )
            self._fits = fits
            if reweights:
                gap = self._mean(treated, {None: 1, "treated": -1}) + self._mean(
                    is_treated, {"treated": 1, "controls": -1}
                )
                gap -= self._mean(controls, {None: 1, "controls": -1}, are_controls=True)
            else:
                gap = self._mean(treated, {None: 1}) - self._mean(is_treated, {"controls": 1})
            self._total += sign * gap
        self.contrast = self._total[-1:]

    def influence(self, multiples: Matrix) -> Matrix:
        return multiples * self._total[:-1]

    def _regression(self, rows: Array) -> tuple[Floats, Matrix]:
        """Its fit on every row, and each row's influence on its coefficients."""
        carry = np.zeros(self._x.shape)
        carry[:, rows] = projection(self._x[:, rows], self._weights[rows])
        fit = carry @ self._y @ self._x
        return fit, carry * (self._y - fit)

    def _mean(self, rows: Array, signs: dict[str | None, int], are_controls: bool = False) -> Array:
        """Of a sum of the outcome (None) and the regressions' fits."""
        propensity = self._propensity if are_controls else None
        shares = self._weights * rows * (propensity.odds if propensity else 1)
        if not shares.any():
            raise NoOverlap("the covariates tell some of the treated from every control")
        shares /= shares.sum()
        values = sum(sign * (self._y if name is None else self._fits[name][0]) for name, sign in signs.items())
        influence = shares * (values - (mean := shares @ values))
        if propensity:
            influence = influence + (self._x @ influence) @ propensity.influence
        for name, sign in signs.items():
            influence += 0 if name is None else sign * (self._x @ shares) @ self._fits[name][1]
        return np.append(influence, mean)


class CrossSections(CallawaySantAnna):
    title = "Callaway-Sant'Anna, on repeated cross-sections"

    def __init__(self, treatment: Treatment) -> None:
        self.options = treatment.design.settings.own
        self.grid = grid = cohort_grid(treatment, is_panel=False)
        self.treated, order = grid.treated, np.argsort(grid.entities.values)
        self._columns, self._notes = treatment.covariates(grid.sample)
        weights = treatment.design.settings.weights
        self._y, self._x = (
            grid.sample.numbers(treatment.design.equation.outcome)[order],
            fill(self._columns, grid.sample)[:, order],
        )
        self._periods = grid.periods.codes.values[order]
        self._by_period = np.split(np.argsort(self._periods, kind="stable"), np.cumsum(grid.periods.codes.sizes)[:-1])
        self.entity_weights = grid.sample.numbers(weights)[order] if weights else np.ones(len(order))
        self.cohort_weights = np.add.reduceat(self.entity_weights, grid.starts[:-1])[:-1]
        self._after = self._cells(placebos=False)
        refuse_no_effects(self._after)

    def estimate(self) -> Estimate:
        found = super().estimate()
        return replace(found, statistics={"cohorts": len(self.grid.onsets)}, shown={"cohorts": "Cohorts"}, effects={})

    def compare(self, block: Block) -> tuple[Array, Matrix, _FourMeans] | None:
        """A block has one cell, whose "changes" are a one."""
        rows, members = (
            np.append(self._by_period[block.periods[0]], self._by_period[block.bases[0]]),
            self.grid.members(block.cohort),
        )
        is_treated = (members.start <= rows) & (rows < members.stop)
        is_kept = is_treated | (rows >= self.grid.starts[block.first_control])
        rows, is_treated = rows[is_kept], is_treated[is_kept]
        is_after = self._periods[rows] == block.periods[0]
        if not np.bincount(2 * is_treated + is_after, minlength=4).all():
            return None
        found = _FourMeans(
            self._y[rows], is_treated, is_after, self.entity_weights[rows], self._x[:, rows], self.options["adjust"]
        )
        return rows, np.ones((1, 1)), found

    def _blocks(self, placebos: bool) -> Iterator[Block]:
        for cohort in range(len(self.grid.onsets)):
            for period, base in self._pairs(cohort, placebos):
                yield Block(cohort, int(self._first_controls[max(period, base)]), np.array([period]), np.array([base]))
