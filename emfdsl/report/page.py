"""A study as one self-contained HTML page."""

import base64
import hashlib
import platform
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from emfdsl.report.plots import plot
from emfdsl.results.result import Result

if TYPE_CHECKING:
    from emfdsl.report.drawing import Figure
    from emfdsl.report.tables import PublicationTable

_MOST_PLOTTED = 12  # with more models than this, a plot of each would bury the page
_LIBRARIES = ("emfdsl", "numpy", "pandas", "scipy", "numba", "formulaic", "pyarrow")


def report_page(
    title: str,
    results: Sequence[Result],
    tables: Sequence["PublicationTable"],
    figures: Sequence["Figure"],
    extras: Mapping[str, Sequence[tuple[str, object]]],
    failures: Sequence[str],
    inputs: Sequence[Path],
    config_text: str,
) -> str:
    """`extras` holds, by result name, each line that followed estimation and what it gave."""
    sections = {
        "Failures": [f'<pre class="failure">{escape(failure)}</pre>' for failure in failures],
        "Tables": [f"<figure>{table.render('html')}</figure>" for table in tables],
        "Figures": list(map(_shown, figures)),
        "Models": [_model(result, extras.get(result.name, ()), len(results) <= _MOST_PLOTTED) for result in results],
        "Replication": [_replication(results, inputs, config_text)],
    }
    present = {name: "\n".join(parts) for name, parts in sections.items() if parts}
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<h1>{escape(title)}</h1>",
            "<nav>" + "".join(f'<a href="#{name.lower()}">{name}</a>' for name in present) + "</nav>",
            *(f'<h2 id="{name.lower()}">{name}</h2>\n{content}' for name, content in present.items()),
            "</body>\n</html>\n",
        ]
    )


def _model(result: Result, extras: Iterable[tuple[str, object]], with_plot: bool) -> str:
    ledger = result.about.ledger
    parts = [f"<h3>{escape(result.name or str(result.spec))}</h3>", _shown(result)]
    if offered := result.about.rows + sum(rows for _, rows in ledger):
        lines = [("Rows in the data", f"{offered:,}"), *((f"less: {cause}", f"−{rows:,}") for cause, rows in ledger)]
        parts += ["<h4>Sample</h4>", _facts([*lines, ("Rows used", f"{result.about.rows:,}")], "facts ledger")]
    if with_plot and len(result.coef()):
        parts.append(_shown(plot(result)))
    parts += [f"<h4>{escape(line)}</h4>\n{_shown(output)}" for line, output in extras]
    return "\n".join(parts)


def _shown(output: object) -> str:
    if hasattr(output, "as_bytes"):
        picture = base64.b64encode(output.as_bytes("png", dpi=150)).decode()
        width = round(96 * output.get_figwidth())  # type: ignore[attr-defined]
        return f'<figure><img alt="Plot" width="{width}" src="data:image/png;base64,{picture}"></figure>'
    if isinstance(output, pd.DataFrame | pd.Series):
        return f"<figure>{pd.DataFrame(output).to_html(max_rows=40, float_format='{:.5g}'.format)}</figure>"
    if isinstance(output, Mapping):
        return "\n".join(f"<p>{escape(str(name))}</p>\n{_shown(each)}" for name, each in output.items())
    return f"<pre>{escape(str(output))}</pre>"


def _facts(rows: Iterable[tuple[str, str]], kind: str = "facts", tag: str = "span") -> str:
    cells = (f"<tr><td>{escape(name)}</td><td><{tag}>{escape(value)}</{tag}></td></tr>" for name, value in rows)
    return f'<table class="{kind}">{"".join(cells)}</table>'


def _replication(results: Sequence[Result], inputs: Sequence[Path], config_text: str) -> str:
    versions = [("Python", platform.python_version()), *((name, metadata.version(name)) for name in _LIBRARIES)]
    # Files are named without their folders, which would tell readers about the author's machine.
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
