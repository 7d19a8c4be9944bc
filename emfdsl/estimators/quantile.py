"""`qreg`: quantile regression (Koenker and Bassett, 1978)."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy  # loads each submodule when it is first used

from emfdsl.compiler.design import Design
from emfdsl.errors import EstimationError, SpecError, counted, listed
from emfdsl.estimators.likelihood.core import Basis, Lazy
from emfdsl.estimators.likelihood.rows import MeanFit
from emfdsl.estimators.linear.workspace import refuse_extreme
from emfdsl.estimators.registry import Estimator, Written, register
from emfdsl.inference.covariance import Covariance, covariance, without
from emfdsl.inference.identification import Regressors
from emfdsl.inference.sandwich import RowUnits, Sandwich
from emfdsl.language.arguments import as_number
from emfdsl.language.options import OptionRule, Settings, VcovSpec, standard
from emfdsl.language.spec import Option
from emfdsl.numerics.interior_point import QuantileProblem
from emfdsl.numerics.jit import Array, Floats, Matrix
from emfdsl.numerics.sums import cross_products, product
from emfdsl.numerics.threads import parallel_map
from emfdsl.postestimation.charts import Chart, Series
from emfdsl.postestimation.estimate import Estimate
from emfdsl.results.result import Result

_MOST_QUANTILES, _MOST_CHARTS = 99, 12
_ROUNDING = 1e-9  # of the outcome's spread


@dataclass(frozen=True)
class _Fits:
    """Each row is times its weight, and the outcome is in units of its spread."""

    x: Matrix
    y: Floats
    problem: QuantileProblem
    quantiles: tuple[float, ...]
    parameters: Matrix  # a row for each quantile
    to_written: Matrix

    @functools.cached_property
    def residuals(self) -> Matrix:
        return self.y - self.parameters @ self.x

    def bandwidth(self, quantile: float) -> float:
        """Hall and Sheather's (1988), halved until it fits."""
        centre = scipy.special.ndtri(quantile)
        shape = 1.5 * np.exp(-(centre**2)) / (2 * np.pi) / (2 * centre**2 + 1)
        width = (scipy.special.ndtri(0.975) ** 2 * shape / len(self.y)) ** (1 / 3)
        while width >= min(quantile, 1 - quantile):
            width /= 2
        return float(width)

    @functools.cached_property
    def sparsities(self) -> Matrix:
        """How fast each row's fitted quantile rises with q: the inverse of its density there."""
        jobs = [(j, sign * self.bandwidth(q)) for j, q in enumerate(self.quantiles) for sign in (-1, 1)]
        solved = parallel_map(
            lambda job: self.problem.solve(self.quantiles[job[0]] + job[1], self.parameters[job[0]]) / (2 * job[1]),
            jobs,
            20 * len(self.y),
        )
        return np.reshape(solved, (len(self.quantiles), 2, -1)).sum(axis=1) @ self.x

    def bread(self, densities: Matrix) -> tuple[Matrix, Array]:
        """And the coefficients that have no errors: many rows tie at their fit, or too few have a density."""
        blocks, is_missing = [], []
        for quantile, residuals, density in zip(self.quantiles, self.residuals, densities, strict=True):
            gram, ties = cross_products(self.x, np.sqrt(density)), np.count_nonzero(np.abs(residuals) <= _ROUNDING)
            is_smooth = ties - len(self.x) <= self.bandwidth(quantile) * len(self.y)
            is_sound = is_smooth and np.linalg.eigvalsh(gram)[0] > 1e-10 * np.trace(gram)
            blocks.append(self.to_written @ np.linalg.inv(gram) if is_sound else self.to_written)
            is_missing += [not is_sound] * len(gram)
        return scipy.linalg.block_diag(*blocks), np.array(is_missing)

    def kernel_densities(self) -> Matrix:
        """Powell's, with the bandwidth of Parente and Santos Silva's `qreg2`."""
        found = []
        for quantile, residuals in zip(self.quantiles, self.residuals, strict=True):
            width, spread = self.bandwidth(quantile), np.median(np.abs(residuals - np.median(residuals)))
            reach = spread * (scipy.special.ndtri(quantile + width) - scipy.special.ndtri(quantile - width))
            found.append((np.abs(residuals) <= reach) / (2 * reach) if reach > _ROUNDING else 0 * residuals)
        return np.array(found)

    def scores(self) -> Matrix:
        signs = np.array(self.quantiles)[:, None] - (self.residuals <= _ROUNDING)
        return (signs[:, None] * self.x).reshape(-1, len(self.y))


def fit(design: Design) -> Estimate:
    """Quantile regression: the outcome's median, or its quantiles `q`, as a linear function of the terms."""
    sample, outcome, quantiles = design.sample, design.equation.outcome, design.settings.own["q"]
    basis = Basis.of(design, design.equation.terms, sample).orthonormal()
    if not 0 < len(basis) < len(sample):
        raise EstimationError(
            f"{counted(len(sample), 'row')} cannot identify {counted(len(basis), 'coefficient')} and their errors."
        )
    refuse_extreme(y := sample.numbers(outcome))
    some = y[:: max(1, len(y) // 5000)]
    origin = np.median(some) if design.equation.terms.intercept else 0.0
    if not (unit := np.median(np.abs(some - origin)) or np.abs(y - origin).mean()):
        raise EstimationError(f"The outcome `{outcome}` does not vary, in {counted(len(y), 'row')}.", outcome.span)
    x, y = product(np.asarray(basis.values), basis.weights), product((y - origin) / unit, basis.weights)
    problem = QuantileProblem(x, y)
    parameters = np.array(parallel_map(problem.solve, quantiles, 20 * len(y)))
    fits = _Fits(x, y, problem, quantiles, parameters, unit * basis.to_written)
    values = parameters @ fits.to_written.T
    values[:, 0] += origin
    equations = [f"q{100 * quantile:.12g}" for quantile in quantiles] if len(quantiles) > 1 else [""]
    names = ["::".join(filter(None, [each, column.name])) for each in equations for column in basis.columns]
    indices = tuple(
        basis.predictor(outcome, first=j * len(basis), equation=name, quantity=f"Quantile {quantiles[j]:g}")
        for j, name in enumerate(equations)
    )
    r2 = {
        "::".join(filter(None, ["pseudo_r2", name])): _pseudo_r2(fits, j, basis.weights)
        for j, name in enumerate(equations)
    }
    root = np.tile(fits.to_written, (len(quantiles), 1)) * (scale := len(y) ** -0.5)
    sandwich = replace(
        Sandwich.of_scores(
            np.kron(np.eye(len(quantiles)), fits.to_written) / len(y),
            [],
            1e-6 * root @ root.T,
            RowUnits(sample),
            count=len(y),
            uses_t=True,
        ),
        columns=Lazy(fits.scores, len(names)),
        regressors=(Regressors(basis.values, basis.whitener * scale, root, basis.weights),),
    )
    return Estimate(
        title="Median regression" if quantiles == (0.5,) else "Quantile regression",
        names=names,
        coefficients=values.ravel(),
        sandwich=sandwich,
        sample=sample,
        statistics=r2,
        shown={name: f"Pseudo R² {equation}".strip() for name, equation in zip(r2, equations, strict=True)},
        notes=basis.notes,
        facts={"Quantile": ", ".join(f"{quantile:g}" for quantile in quantiles)},
        own_covariance=functools.partial(_covariance, fits, sandwich, names, bool(len(basis.weights))),
        resamples_from_sandwich=True,
        rows=_QuantilesFit([MeanFit(index, values.ravel()) for index in indices]),
        indices=indices,
        plots={"quantiles": _across_quantiles} if len(quantiles) > 1 else {},
    )


def _pseudo_r2(fits: _Fits, place: int, weights: Floats) -> float:
    """Koenker and Machado's (1999): the share of the loss about the outcome's own quantile that the terms remove."""
    quantile, y = fits.quantiles[place], fits.y / weights if len(weights) else fits.y
    centre = np.quantile(y, quantile, method="inverted_cdf", weights=weights if len(weights) else None)
    own, null = (each @ (quantile - (each < 0)) for each in (fits.residuals[place], product(y - centre, weights)))
    return float(1 - own / null) if null else np.nan


def _covariance(fits: _Fits, sandwich: Sandwich, names: list[str], is_weighted: bool, errors: VcovSpec) -> Covariance:
    if errors.kind == "cluster":
        bread, is_missing = fits.bread(fits.kernel_densities())
        found = covariance(replace(sandwich, bread=bread), errors, names)
        found = found.times(found.df / (found.df + 1))
    else:
        sparsities, quantiles = fits.sparsities, np.array(fits.quantiles)
        if errors.kind == "iid":
            if is_weighted:
                raise SpecError("Weighted rows have no one density, as `iid` assumes.", errors.span, "Use `robust`.")
            sparsities = np.broadcast_to(sparsities.mean(axis=1, keepdims=True), sparsities.shape)
        bread, is_missing = fits.bread(1 / np.where(sparsities > 1e3 * _ROUNDING, sparsities, np.inf))
        meat = np.kron(np.minimum.outer(quantiles, quantiles) - np.outer(quantiles, quantiles), cross_products(fits.x))
        description = "iid" if errors.kind == "iid" else "Hendricks-Koenker"
        found = Covariance(bread @ meat @ bread.T, len(fits.y) - len(fits.x), description)
    if not is_missing.any():
        return found
    which = listed(f"{quantile:g}" for quantile in np.compress(is_missing[:: len(fits.x)], fits.quantiles))
    note = f"The quantile {which} has no standard errors: too many outcomes tie at the fit, or too few lie near it."
    return replace(found, dense=without(found.matrix, is_missing), factors=None, notes=(f"{note} Use `bootstrap`.",))


@dataclass(frozen=True)
class _QuantilesFit:
    fits: list[MeanFit]

    def fitted(self) -> pd.Series | pd.DataFrame:
        return self._together([each.fitted() for each in self.fits])

    def residuals(self) -> pd.Series | pd.DataFrame:
        return self._together([each.residuals() for each in self.fits])

    def effects(self) -> dict[str, pd.Series]:
        return self.fits[0].effects()

    def _together(self, columns: list[pd.Series]) -> pd.Series | pd.DataFrame:
        return (
            columns[0] if len(columns) == 1 else pd.concat(columns, axis=1, keys=[x.index.equation for x in self.fits])
        )


def _across_quantiles(result: Result) -> list[Chart]:
    quantiles, tidy, (index, *_) = result.design.settings.own["q"], result.tidy(), result.estimation.indices
    places = [j for j, column in enumerate(index.columns) if column.parts] or [0]
    charts = []
    for place in places[:_MOST_CHARTS]:
        own: Array = tidy[["estimate", "lower", "upper"]].to_numpy()[place :: len(index.columns)]
        series = Series("line" if len(quantiles) > 4 else "dots", np.array(quantiles), *own.T)
        charts.append(Chart(index.columns[place].name, "Quantile", "Coefficient", [series], y_rules=[0]))
    return charts


def _read_quantiles(option: Option, rule: OptionRule) -> tuple[float, ...]:
    found = sorted({as_number(node, "A quantile, such as 0.25,", 0, 1) for node in rule.arguments(option)})
    if len(found) > _MOST_QUANTILES:
        raise SpecError(f"`q` takes up to {_MOST_QUANTILES} quantiles.", option.span)
    return tuple(found)


def _equation(written: Written, settings: Settings) -> str:
    return (
        f"the quantile {', '.join(f'{each:g}' for each in settings.own['q'])} of {written.outcome} = {written.index()}"
    )


register(
    Estimator(
        name="qreg",
        title="Quantile regression",
        usage="qreg(y ~ x, q=[0.25, 0.5, 0.75]), cluster(firm)",
        fit=fit,
        options=(
            OptionRule("q", "q=[0.25, 0.75]", "the quantiles; by default the median", _read_quantiles, (0.5,)),
            *standard("robust", "iid", "cluster", "bootstrap", "weights", "collinearity", errors=VcovSpec("hc1")),
        ),
        plots=("quantiles",),
        equation=_equation,
    )
)
