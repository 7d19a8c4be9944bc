"""A model that `with_errors` made, as one spec with those errors, where that gives the same numbers."""

import itertools
from dataclasses import replace

import numpy as np

from emfdsl.api.fitting import fit
from emfdsl.api.verbs import apply_verb, verb_of
from emfdsl.cli.shell.session import Fitted, Model
from emfdsl.errors import EmfError
from emfdsl.language.spec import parse
from emfdsl.results.result import Result
from emfdsl.results.results import Results


def changes_errors(verb_line: str) -> bool:
    return verb_of(verb_line)[0] == "with_errors"


def folded(model: Model) -> Model:
    """Only a fit can tell, as the errors in a spec may also decide its sample, its `.` or an estimator's weights."""
    verbs = tuple(itertools.dropwhile(changes_errors, model.verbs))
    if verbs != model.verbs:
        spec = str(parse(model.spec, model.define).with_options(model.results[0].spec.options))
        if _reproduces(spec, verbs, model):
            return replace(model, spec=spec, verbs=verbs)
    return model


def _reproduces(spec: str, verbs: tuple[str, ...], model: Model) -> bool:
    try:
        again: object = fit(spec, model.data.table)
        for line in verbs:
            again = apply_verb(again, line) if isinstance(again, Result | Results) else None
    except EmfError:
        return False
    return isinstance(again, Result | Results) and _agree(again, model.fitted)


def _agree(first: Fitted, second: Fitted) -> bool:
    ours, theirs = first.tidy(), second.tidy()
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-9, atol=0, equal_nan=True)
