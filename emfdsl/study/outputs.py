"""A study's tables, figures, report and JSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emfdsl.api.describing import summarize
from emfdsl.errors import EmfError, listed
from emfdsl.report.plots import plot
from emfdsl.report.privacy import FolderRemover
from emfdsl.report.saving import write_atomically
from emfdsl.report.tables import PublicationTable, from_frame, table
from emfdsl.results.result import Result
from emfdsl.study.config_outputs import Output
from emfdsl.study.entries import Entry
from emfdsl.study.findings import Findings
from emfdsl.study.plan import Plan

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure


class Publisher:
    def __init__(self, plan: Plan, findings: Findings) -> None:
        self._plan, self._config, self._findings = plan, plan.config, findings
        self._tables: list[PublicationTable] = []
        self._figures: list[Figure] = []
        self._has_model_table = False
        self.written: list[Path] = []
        outputs = [path for output in plan.config.outputs for _, path in output.files]
        self._paths = [plan.config.document.path, *plan.config.inputs, *outputs]

    def write(self) -> None:
        # The report shows the rest, so it comes last.
        for output in sorted(self._config.outputs, key=lambda output: output.kind == "report"):
            if not self._findings.results and output.kind != "summary":
                continue  # the last run's files are worth more than empty ones
            with self._surviving(output.entry):
                if (made := self._make(output)) is None:
                    continue
                for entry, path in output.files:
                    with self._surviving(entry):
                        if isinstance(made, str):
                            write_atomically(path, made)
                        else:
                            made.save(path)
                        self.written.append(path)

    def shown(self) -> list[object]:
        shown: list[object] = list(self._tables)
        for result in self._findings.results:
            shown += [result] * (not self._has_model_table)
            shown += [(f"{result.name}: {line}", output) for line, output in self._findings.extras.get(result.name, ())]
        return [*shown, *self._tests(), *self._findings.notes]

    def _tests(self) -> list[tuple[str, object]]:
        return [(f"{name}: {self._config.tests[name][1]}", outcome) for name, outcome in self._findings.tests.items()]

    @contextmanager
    def _surviving(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except EmfError as error:
            self._findings.failures.append(entry.locating(error))

    def _make(self, output: Output) -> "PublicationTable | Figure | str | None":
        if output.kind == "json":
            return (
                json.dumps(FolderRemover(self._paths).from_json(self._findings.to_dict()), indent=2, ensure_ascii=False)
                + "\n"
            )
        if output.kind == "report":
            return self._report()
        options = output.options | {"labels": self._config.labels | output.options.get("labels", {})}
        if output.kind == "summary":
            return self._summary(options)
        names = [str(entry.value) for entry in output.models] or [model.name for model in self._config.models]
        if output.kind == "table" and len(names) == 1 and names[0] in self._findings.frames:
            return self._frame(names[0], output.options)
        chosen = [(name, self._findings.called(name)) for name in names]
        if not (results := [result for _, each in chosen for result in each]):
            return None
        if output.kind == "table":
            return self._table(chosen, options)
        self._figures.append(plot(*results, **options))
        return self._figures[-1]

    def _table(self, chosen: list[tuple[str, list[Result]]], options: dict[str, Any]) -> PublicationTable:
        if missing := [name for name, results in chosen if not results]:
            options["notes"] = [*options.get("notes", ()), f"Missing, as the fit failed: {', '.join(missing)}."]
            # Headings go by position, so those of the missing models must go too.
            places = [bool(results) for _, results in chosen for _ in range(len(results) or 1)]
            if len(headings := options.pop("names", ())) == len(places):
                options["names"] = [heading for heading, kept in zip(headings, places, strict=True) if kept]
        self._tables.append(table(*(result for _, results in chosen for result in results), **options))
        self._has_model_table = True
        return self._tables[-1]

    def _frame(self, name: str, options: dict[str, Any]) -> PublicationTable:
        if unused := [f"`{key}`" for key in options if key != "title"]:
            cause = f"`{name}` is a table of numbers, which takes only a `title`."
            raise EmfError(cause, mend=f"Remove {listed(unused)}.")
        return from_frame(self._findings.frames[name], options.get("title"))

    def _summary(self, options: dict[str, Any]) -> PublicationTable:
        data = self._plan.main and self._plan.main.table
        options |= {"define": self._config.define, "functions": self._plan.functions}
        self._tables.append(summarize(data, **options))
        return self._tables[-1]

    def _report(self) -> str:
        from emfdsl.report.page import Report

        findings, document = self._findings, self._config.document
        return Report(
            title=self._config.title or document.path.stem,
            results=findings.results,
            tables=self._tables,
            figures=self._figures,
            tests=self._tests(),
            extras=findings.extras,
            labels=self._config.labels,
            failures=findings.failures,
            notes=findings.notes,
            inputs=[path for path in self._config.inputs if path.exists()],
            paths=self._paths,
            config_text=document.text,
        ).page()
