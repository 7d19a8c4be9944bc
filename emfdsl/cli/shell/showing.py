"""What a statement gave, where it is no text: a figure or an error."""

import os
import sys
import tempfile
import traceback
from typing import Any

from emfdsl.errors import EmfError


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
