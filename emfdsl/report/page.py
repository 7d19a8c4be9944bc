"""A study as one self-contained HTML page."""

import base64
import hashlib
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING

from emfdsl.errors import EmfError
from emfdsl.postestimation.fit import Fit
from emfdsl.report.plots import plot
from emfdsl.report.privacy import FolderRemover
from emfdsl.report.selection import selection_of
from emfdsl.report.tables import as_text, is_figure

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure
    from emfdsl.report.tables import PublicationTable

_MOST_PLOTTED = 12  # with more models than this, a plot of each would bury the page
_WIDTH = 110  # the characters that fit on a line
_LIBRARIES = ("emfdsl", "numpy", "pandas", "scipy", "numba", "formulaic", "pyarrow")

_Headed = Sequence[tuple[str, object]]


@dataclass(frozen=True)
class Report:
    title: str
    results: Sequence[Fit]
    tables: Sequence["PublicationTable"] = ()
    figures: Sequence["Figure"] = ()
    tests: _Headed = ()
    extras: Mapping[str, _Headed] = field(default_factory=dict)  # by result, each line that followed its fit
    labels: Mapping[str, str] = field(default_factory=dict)
    failures: Sequence[str] = ()
    notes: Sequence[str] = ()
    inputs: Sequence[Path] = ()
    paths: Sequence[Path] = ()  # all that the study names, whose folders the page leaves out
    config_text: str = ""

    def page(self) -> str:
        return self._without_folders()._html()

    def _without_folders(self) -> "Report":
        shortened = FolderRemover(self.paths).from_text
        return replace(
            self,
            extras={name: [(shortened(line), each) for line, each in lines] for name, lines in self.extras.items()},
            failures=list(map(shortened, self.failures)),
            notes=list(map(shortened, self.notes)),
            config_text=shortened(self.config_text),
        )

    def _html(self) -> str:
        sections = {
            "Failures": [f'<pre class="failure">{escape(failure)}</pre>' for failure in self.failures],
            "Tables": [f"<figure>{table.render('html')}</figure>" for table in self.tables],
            "Figures": list(map(_shown, self.figures)),
            "Tests": _headed(self.tests),
            "Models": self._models(),
            "Replication": [_replication(self.results, self.inputs, self.config_text)],
        }
        present = {name: "\n".join(parts) for name, parts in sections.items() if parts}
        style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
        title = escape(self.title)
        return "\n".join(
            [
                '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f"<title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<h1>{title}</h1>",
                _links((name.lower(), name) for name in present),
                *(f'<h2 id="{name.lower()}">{name}</h2>\n{content}' for name, content in present.items()),
                "</body>\n</html>\n",
            ]
        )

    def _models(self) -> list[str]:
        anchored = {f"model-{number}": result for number, result in enumerate(self.results, 1)}
        links = [_links((anchor, _name(result)) for anchor, result in anchored.items())] if len(anchored) > 1 else []
        return [
            *links,
            *(f"<p>{_prose(note)}</p>" for note in self.notes),
            *(self._model(anchor, result) for anchor, result in anchored.items()),
        ]

    def _model(self, anchor: str, result: Fit) -> str:
        parts = [f'<h3 id="{anchor}">{escape(_name(result))}</h3>', _shown(result), *_dropped_rows(result)]
        if len(self.results) <= _MOST_PLOTTED and len(result.coef()):
            parts.append(self._plot(result))
        return "\n".join([*parts, *_headed(self.extras.get(result.name, ()))])

    def _plot(self, result: Fit) -> str:
        try:
            return _shown(plot(result, labels=self.labels))
        except EmfError as error:  # nobody asked for this plot, so it must not cost the page
            return f"<p>There is no plot. {_prose(error.cause)}</p>"


def _name(result: Fit) -> str:
    return result.name or str(result.spec)


def _links(targets: Iterable[tuple[str, str]]) -> str:
    return "<nav>" + " ".join(f'<a href="#{anchor}">{escape(text)}</a>' for anchor, text in targets) + "</nav>"


def _dropped_rows(result: Fit) -> list[str]:
    if not (result.overview.dropped_rows or result.overview.rows):
        return []
    lines = []
    for line in (line for part in selection_of(result.overview) for line in part):
        rows = f"{line.rows:,}" if line.change is None else f"{line.change:+,}".replace("-", "−")
        lines.append(("; ".join([line.step, *line.remarks]), rows))
    return ["<h4>Sample</h4>", _facts(lines, "facts exclusions")]


def _headed(outputs: _Headed) -> list[str]:
    return [f"<h4>{escape(heading)}</h4>\n{_shown(output)}" for heading, output in outputs]


def _shown(output: object) -> str:
    if is_figure(output):
        picture = base64.b64encode(output.as_bytes("png", dpi=150)).decode()
        width = round(96 * output.get_figwidth())
        return f'<figure><img alt="Plot" width="{width}" src="data:image/png;base64,{picture}"></figure>'
    return f"<pre>{escape(as_text(output, _WIDTH))}</pre>"


def _prose(text: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", escape(text))


def _facts(rows: Iterable[tuple[str, str]], kind: str = "facts", tag: str = "span") -> str:
    cells = (f"<tr><td>{_prose(name)}</td><td><{tag}>{escape(value)}</{tag}></td></tr>" for name, value in rows)
    return f'<table class="{kind}">{"".join(cells)}</table>'


def _replication(results: Sequence[Fit], inputs: Sequence[Path], config_text: str) -> str:
    versions = [("Python", platform.python_version()), *((name, metadata.version(name)) for name in _LIBRARIES)]
    hashes = [(path.name, _sha256(path)) for path in inputs]
    return "\n".join(
        [
            "<h4>Specs, with fragments and default options written out</h4>",
            _facts(((result.name, str(result.spec)) for result in results), tag="code"),
            *(["<h4>Data (SHA-256)</h4>", _facts(hashes, tag="code")] if hashes else []),
            "<h4>Versions</h4>",
            f"<p>{escape(', '.join(map(' '.join, versions)))}</p>",
            f"<h4>Config file</h4>\n<pre>{escape(config_text)}</pre>",
        ]
    )


def _sha256(path: Path) -> str:
    """Of a file; of a folder, that of its files' contents in the order of their names."""
    digest = hashlib.sha256()
    for file in sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]:
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()
