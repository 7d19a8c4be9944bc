"""Whose small-sample rules a model follows: the defaults, which are fixest's, or those of its twin in Stata."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from emfdsl.errors import Span, SpecError
from emfdsl.language.spec import Formula

Correction = Literal["full", "groups", "none"]
Counting = Literal["one constant", "connected sets", "entity"]


class UnknownRuleError(SpecError):
    """Stata's number for this is not known, and ours must not be given under its name."""


@dataclass(frozen=True)
class Conventions:
    """n counts the observations, K the parameters and G the clusters, which under `robust` are the observations."""

    command: str = ""  # Stata's; none for the defaults
    errors: tuple[str, ...] = ("iid", "hc1", "cluster")  # the covariances whose rule the command has
    has_multiway_clusters: bool = False
    # "full" is G/(G − 1)·(n − 1)/(n − K), and "groups" G/(G − 1). Under "none", σ² is RSS/n and tests are z tests.
    correction: Correction = "full"
    # Which levels of the absorbed effects are redundant; `count_parameters` has the rules.
    counting: Counting = "one constant"
    newey_west_counts_periods: bool = False  # or else the observations
    likelihood_has_log_weights: bool = False
    has_observed_information: bool = True  # or else the expected
    keeps_singletons: bool = False
    takes_weights: bool = True
    robust_clusters_by_entity: bool = False
    between_counts_rows: bool = True  # as `nobs`, or else its entities
    has_harmonic_components: bool = True  # in `re`; or else Baltagi and Chang's

    @property
    def name(self) -> str:
        return self.command and f"Stata's {self.command}"

    @property
    def of_first_stages(self) -> "Conventions":
        """Those are ordinary regressions, whatever the second stage is."""
        return replace(self, correction="full")

    def refuse_unknown(self, kind: str, ways: int, span: Span | None) -> None:
        if self.command and (kind not in self.errors or (ways > 1 and not self.has_multiway_clusters)):
            what = "clusters in several ways" if kind in self.errors else f"`{kind.replace('hc1', 'robust')}` errors"
            cause = f"Stata's `{self.command}` has no known rule for {what}."
            raise UnknownRuleError(cause, span, "Choose other errors, or remove `conventions(stata)`.")


DEFAULTS = Conventions(
    newey_west_counts_periods=True,
    likelihood_has_log_weights=True,
    has_observed_information=False,
    between_counts_rows=False,
    has_harmonic_components=False,
)
REGRESS = Conventions("regress", ("iid", "hc0", "hc1", "hc2", "hc3", "cluster", "nw"), has_multiway_clusters=True)
REGHDFE = Conventions("reghdfe", has_multiway_clusters=True, counting="connected sets")
IVREGRESS = Conventions("ivregress", ("iid", "hc1", "cluster", "nw"), correction="none")
IVREGHDFE = replace(REGHDFE, command="ivreghdfe")
XTREG = Conventions("xtreg, fe", counting="entity", keeps_singletons=True, robust_clusters_by_entity=True)
XTREG_RANDOM = replace(XTREG, command="xtreg, re", takes_weights=False)
XTREG_BETWEEN = Conventions("xtreg, be", ("iid",), takes_weights=False)
PPMLHDFE = Conventions("ppmlhdfe", ("hc1", "cluster"), has_multiway_clusters=True, correction="groups")


def of_likelihood(command: str) -> Conventions:
    return Conventions(command, correction="groups")


class Twins(NamedTuple):
    """The Stata command for each shape of an estimator's formula, where there is one."""

    plain: Conventions | None = None
    effects: Conventions | None = None
    instruments: Conventions | None = None
    both: Conventions | None = None

    def of(self, formula: Formula, is_small: bool, span: Span | None) -> Conventions:
        twin = self[bool(formula.effects) + 2 * bool(formula.instruments)]
        if twin is None:
            parts = " and ".join(name for name in ("effects", "instruments") if getattr(formula, name))
            cause = (
                f"Stata's rules for this estimator are not known {f'with {parts}' if parts else 'as it is written'}."
            )
            raise UnknownRuleError(cause, span, "Remove `conventions(stata)`.")
        if is_small and twin.correction == "none":
            return replace(twin, command=f"{twin.command}, small", correction="full")
        return twin
