"""Running the shell on piped input, and showing figures and errors."""

import os
import sys
import tempfile
import traceback
from collections.abc import Iterable
from typing import Any

from emfdsl.cli.shell.interpreter import execute, statements
from emfdsl.cli.shell.session import Session
from emfdsl.errors import EmfError
from emfdsl.report.printing import as_text, is_figure

_A_LINE_FAILED = 2


def run_lines(session: Session, lines: Iterable[str]) -> int:
    status = 0
    for number, statement in statements(lines):
        try:
            value = execute(session, statement)
            value = show_figure(value, may_open_window=False) if is_figure(value) else value
            text = None if value is None else as_text(value)
        except Exception as error:
            print(f"emfdsl: line {number}: {error_text(error)}", file=sys.stderr)
            status = _A_LINE_FAILED
            continue
        if text is not None:
            print(text, end="\n\n", flush=True)
        if session.has_ended:
            break
    return status


def show_figure(figure: Any, may_open_window: bool) -> str | None:
    """Open a window, or else save the figure and say where."""
    if may_open_window and _has_windows():
        figure.show()
        return None
    descriptor, path = tempfile.mkstemp(".png", "emfdsl-")
    os.close(descriptor)
    return f"Wrote {figure.save(path)}."


def _has_windows() -> bool:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False
    from matplotlib import pyplot

    return pyplot.get_backend().lower() not in ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")


def error_text(error: Exception) -> str:
    if isinstance(error, EmfError):
        return str(error)
    trace = "".join(traceback.format_exception(error, limit=-3))
    return f"That failed in a way that emfdsl did not foresee. Your data and models are kept.\n{trace}".rstrip()
