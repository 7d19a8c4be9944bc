"""Starting the shell, and running it on piped input."""

import io
import sys
from collections.abc import Iterable

from emfdsl.cli.shell import data_commands
from emfdsl.cli.shell.interpreter import execute, statements
from emfdsl.cli.shell.session import Session
from emfdsl.cli.shell.showing import error_text, show_figure
from emfdsl.report.printing import as_text, is_figure

_A_LINE_FAILED = 2


def run_shell(data: str | None, panel: str | None) -> int:
    """Run on standard input until it ends, and return the exit status."""
    session = Session()
    greeting = [data_commands.use(session, data)] if data else []
    greeting += [data_commands.panel(session, panel)] if panel else []
    if sys.stdin.isatty() and sys.stdout.isatty():
        from emfdsl.cli.shell.terminal import Terminal

        Terminal(session).run(list(map(str, greeting)))
        return 0
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
    return run_lines(session, sys.stdin)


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
