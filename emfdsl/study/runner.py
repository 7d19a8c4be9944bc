"""Fitting a study's models as they are asked for, each once. `emfdsl run` and the shell both work through this."""

from collections.abc import Callable
from typing import Any

from emfdsl.api.comparisons import Comparison
from emfdsl.api.verbs import apply_verb
from emfdsl.data.table import Table
from emfdsl.errors import EmfError, listed
from emfdsl.results.result import Result
from emfdsl.results.results import Results
from emfdsl.study.entries import Entry
from emfdsl.study.plan import Plan
from emfdsl.study.study import DataFile, Model, Verb
from emfdsl.study.tables import Fault

Fitted = Result | Results


class Runner:
    """On leaving it as a context, the work that its models shared is let go."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.study = plan, plan.study
        self.done: dict[Model | Verb, Any] = {}
        self.faults: dict[Model | Verb, list[Fault]] = {}
        plan.tables.model_named = self.needed

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        for job in self.plan.jobs.values():
            if job.data:
                job.data.compiler.shared.clear()

    def table(self, files: tuple[DataFile, ...]) -> Table:
        faults: list[Fault] = []
        if (data := self.plan.data(files, None, faults)) is None:
            raise faults[0][1]
        return data.table

    def fitted(self, model: Model) -> Fitted:
        """As the estimator or verb gave it, before it is named."""
        return self._once(model, model.spec, lambda: self._derive(*model.origin) if model.origin else self._fit(model))

    def shown(self, model: Model) -> Fitted:
        """Under its heading."""
        return named(self.fitted(model), model.heading, model.prefix)

    def follow(self, model: Model, verb: Verb) -> object:
        """What a line of the model's `then` gives."""
        fitted = self.shown(model)
        return self._once(verb, verb.entry, lambda: apply_verb(fitted, verb.line, self.study.document.folder))

    def verb_output(self, name: str) -> object:
        """What the line of `then` that has this name gave. None if it failed, or the name is a model's."""
        model, verb = self.study.find(name) or (None, None)
        try:
            return self.follow(model, verb) if model and verb else None
        except EmfError:
            return None

    def results(self, name: str, is_alone: bool = False) -> list[Result]:
        """What a table, figure or test means by the name. Empty if it failed."""
        model, verb = self.study.find(name) or (self.study.models[name], None)
        try:
            fitted = self.fitted(model)
            found = models_in(self.follow(model, verb), fitted) if verb else fitted
        except EmfError:
            return []
        if found is None:
            raise EmfError(f"`{name}` is not a model, so it cannot stand beside models, in a figure or in a test.")
        suffix = f".{verb.name}" if verb else ""
        if name != model.name + suffix:  # one of several results
            return [Results(each_of(named(found, model.name + suffix)))[name]]
        return each_of(named(found, model.heading + suffix, model.prefix or not is_alone))

    def test(self, name: str, comparison: Comparison) -> object:
        chosen = {model: self.results(model) for model in comparison.models}
        if failed := [f"`{model}`" for model, results in chosen.items() if not results]:
            raise EmfError(f"The test `{name}` was not run, as {listed(failed)} failed.")
        return comparison.run([result for model in comparison.models for result in chosen[model]])

    def _once(self, part: Model | Verb, entry: Entry, compute: Callable[[], object]) -> Any:
        if part in self.faults:
            raise self.faults[part][0][1]
        if part not in self.done:
            try:
                self.done[part] = compute()
            except EmfError as error:
                self.faults.setdefault(part, [(entry, error)])
                raise
        return self.done[part]

    def _fit(self, model: Model) -> Fitted:
        job = self.plan.job(model)
        if job.faults or not (job.request and job.data):
            self.faults[model] = job.faults
            raise job.faults[0][1]
        fitted = job.request.fit(job.data.compiler)
        if not job.notes:
            return fitted
        if isinstance(fitted, Result):
            return fitted.noting(*job.notes)
        return Results((result.noting(*job.notes) for result in fitted), fitted.notes)

    def _derive(self, name: str, verb: Verb) -> Fitted:
        source = self.needed(name)
        if (found := models_in(apply_verb(source, verb.line, self.study.document.folder), source)) is None:
            raise EmfError(f"`{verb.line}` gives no model.", hint="Only models and tests between them have names.")
        return found

    def needed(self, name: str) -> Fitted:
        """A model that a table or another model is made from."""
        if not (results := self.results(name)):
            raise EmfError(f"This needs the model `{name}`, which failed.")
        if name in self.study.models:
            return self.fitted(self.study.models[name])
        return results[0] if len(results) == 1 else Results(results)


def each_of(fitted: Fitted) -> list[Result]:
    return [fitted] if isinstance(fitted, Result) else list(fitted)


def named(fitted: Fitted, name: str, prefix: bool = True) -> Fitted:
    if isinstance(fitted, Result):
        return fitted.named(name)
    return Results((one.named(f"{name}: {one.name}") for one in fitted), fitted.notes) if prefix else fitted


def models_in(output: object, source: Fitted) -> Fitted | None:
    """What a verb gave, if that is models. One that acts on each of several results keeps their names."""
    if isinstance(source, Results) and isinstance(output, Results | dict) and len(output) == len(source):
        parts = list(output.values() if isinstance(output, dict) else output)
        if all(isinstance(part, Result) for part in parts):
            return Results((part.named(name) for part, name in zip(parts, source.names, strict=True)), source.notes)
    return output if isinstance(output, Result | Results) else None
