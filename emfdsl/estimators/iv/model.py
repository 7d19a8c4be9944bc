"""A fitted equation with instruments, and the errors that its checks are made under."""

from dataclasses import dataclass, replace

from emfdsl.errors import EmfError, listed, suggestion
from emfdsl.estimators.iv.solvers import Structural
from emfdsl.estimators.iv.stages import Stages
from emfdsl.language.options import VcovSpec
from emfdsl.results.result import Result


@dataclass(frozen=True)
class Instrumented:
    stages: Stages
    tested: Structural  # the fit whose residuals the instruments are tested on
    weighting: VcovSpec | None = None  # GMM's, as the spec asked for it

    def place_of(self, endogenous: str | None) -> int:
        """Which instrumented regressor is meant. A lone one needs no name."""
        names = [column.name for column in self.stages.roles.endogenous]
        if endogenous is None and len(names) > 1:
            cause = f"This model instruments {listed(f'`{name}`' for name in names)}."
            raise EmfError(cause, hint=f'Name one, such as "{names[0]}".')
        if endogenous is not None and endogenous not in names:
            hint = suggestion(str(endogenous), names, "instrumented regressors")
            raise EmfError(f"`{endogenous}` is not instrumented.", hint=hint)
        return names.index(endogenous) if endogenous else 0


def unpacked(result: Result) -> tuple[Instrumented, VcovSpec]:
    model, errors = result.estimation.details, result.design.settings.errors
    assert isinstance(model, Instrumented)
    return model, replace(errors, lags=result.covariance.lags)  # a lag chosen from the data holds for all the tests
