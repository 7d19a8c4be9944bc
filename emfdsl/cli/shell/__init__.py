"""The interactive shell. One session serves a terminal, piped input and the `%emf` notebook magic."""

import io
import sys

from emfdsl.cli.shell import commands
from emfdsl.cli.shell.interpreter import run_lines
from emfdsl.cli.shell.session import Session


def run_shell(data: str | None, panel: str | None) -> int:
    """Run on standard input until it ends, and return the exit status."""
    session = Session()
    greeting = [commands.use(session, data)] if data else []
    greeting += [commands.panel(session, panel)] if panel else []
    if sys.stdin.isatty() and sys.stdout.isatty():
        from emfdsl.cli.shell.terminal import Terminal

        Terminal(session).run(list(map(str, greeting)))
        return 0
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
    return run_lines(session, sys.stdin)
