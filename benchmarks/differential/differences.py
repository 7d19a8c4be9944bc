"""The known differences from R, as docs/accuracy.md lists them.

None excuses a case. Where one applies, R is asked again with that one convention changed, and must then agree in full.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from answers import Answer, agree
from cases import Case


class Dispute(NamedTuple):
    case: Case
    ours: Answer
    theirs: Answer

    def differs_in(self, name: str) -> bool:
        return name in self.theirs.numbers and not agree(self.case, name, self.ours, self.theirs)

    def is_of(self, *estimators: str) -> bool:
        return self.case.estimator in estimators

    def has(self, *options: str) -> bool:
        return any(option in self.case.options for option in options)

    @property
    def spans_gap(self) -> bool:
        used = self.case.table.loc[self.ours.rows].sort_values("year")
        steps = used["year"].diff() if self.case.errors.startswith("dk") else used.groupby("firm")["year"].diff()
        return self.case.errors.startswith(("nw", "dk")) and bool((steps > 1).any())


class Known(NamedTuple):
    amendment: str  # as the R scripts know it
    name: str
    applies: Callable[[Dispute], object]


def _no_estimate(d: Dispute) -> bool:
    return any(cause in d.ours.refusal for cause in ("cannot identify", "no estimate exists", "reached no maximum"))


def _separated(d: Dispute) -> bool:
    return "perfectly predicted" in d.ours.notes and bool(d.theirs.refusal or d.differs_in("nobs"))


def _lost_level(d: Dispute) -> bool:
    used = d.case.table.loc[d.ours.rows]
    return bool({"g", "x1:g"} & {*d.case.terms}) and len(used) > 0 and not used["g"].eq("a").any()


def _leverage(d: Dispute) -> bool:
    is_off = d.differs_in("se x1") and (d.has("weights") or d.case.is_glm or "^" in d.case.effects)
    return d.case.errors in ("robust(hc2)", "robust(hc3)") and bool(d.theirs.refusal or is_off)


def _collinear(d: Dispute) -> bool:
    return "collinear" in d.ours.notes and ("singular" in d.theirs.refusal or d.differs_in("wu_hausman"))


def _longest_lag(d: Dispute) -> bool:
    lags = re.fullmatch(r"(?:nw|dk)\((\d)\)", d.case.errors)
    return bool(lags) and int(lags[1]) >= d.case.table.loc[d.ours.rows, "year"].nunique() - 1


def _nested_beside_cluster(d: Dispute) -> bool:
    return d.case.errors == "cluster(industry)" and d.case.effects == "firm + industry"


def _null_model(d: Dispute) -> bool:
    return d.differs_in("pseudo_r2") and d.has("weights", "offset")


_UNIDENTIFIED = Known(
    "unidentified", "an error rests on one cluster", lambda d: "no standard error for" in d.ours.notes
)
FIXEST = [
    Known("degenerate", "numbers where no estimate exists", _no_estimate),
    Known("rows", "separated rows stay", _separated),
    Known("leverage", "HC2 and HC3 fail, or have another leverage", _leverage),
    Known("rows", "a level with no row left is the reference", _lost_level),
    Known("net_outcome", "the offset enters the first stage", lambda d: d.case.instruments and d.has("offset")),
    Known("columns", "no Wu-Hausman test beside a collinear column", _collinear),
    Known("sargan", "the weighted Sargan test", lambda d: d.differs_in("sargan") and d.has("weights")),
    Known("likelihood", "the weighted likelihood", lambda d: d.differs_in("loglik") and d.has("weights")),
    Known("null_model", "the null model of the pseudo-R²", _null_model),
    Known("calendar", "lags count across gaps", lambda d: d.spans_gap),
    Known("calendar", "a lag as long as the sample is cut short", _longest_lag),
    Known("renamed_cluster", "a nested effect is counted beside the cluster's own", _nested_beside_cluster),
    Known("floor", "a variance of zero is 1e-16", lambda d: "no variance" in d.ours.notes),
    _UNIDENTIFIED,
]
PLM = [
    Known("columns", "a collinear column is an error", _collinear),
    Known("rows", "singletons stay", lambda d: d.is_of("fe") and "singleton" in d.ours.notes),
    Known("runs", "differences span gaps", lambda d: d.is_of("fd") and d.differs_in("nobs")),
    Known("residual_r2", "R² is a squared correlation", lambda d: d.is_of("re", "fd") and d.differs_in("r2")),
    Known("effects_in_k", "corrections leave out the effects", lambda d: d.is_of("fe") and d.case.errors != "iid"),
    Known("cluster_df", "clustered tests use n − K", lambda d: not d.is_of("re") and "cluster" in d.case.errors),
    _UNIDENTIFIED,
]
KNOWN = {"fixest": FIXEST, "plm": PLM}
