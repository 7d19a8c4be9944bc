"""The interactive shell. One session serves a terminal, piped input and the `%emf` notebook magic."""

import io
import sys
from typing import Any

from emfdsl.cli.shell import commands
from emfdsl.cli.shell.interpreter import execute, run_lines, statements
from emfdsl.cli.shell.session import Session
from emfdsl.errors import EmfError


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


def register_magic(ipython: Any) -> None:
    """`%emf` and `%%emf`: the shell in a notebook."""
    from IPython.core.error import UsageError
    from IPython.core.magic import no_var_expand
    from IPython.display import display

    session = Session()

    def emf(line: str, cell: str | None = None) -> object:
        """Run emfdsl's shell commands; `%emf help` lists them. `use df` takes a table from the notebook."""
        session.variables = ipython.user_ns
        value: object = None
        for number, statement in statements(f"{line}\n{cell or ''}".rstrip().splitlines()):
            if value is not None:
                display(value)
            try:
                value = execute(session, statement)
            except EmfError as error:
                raise UsageError(f"Line {number}: {error}" if cell else str(error)) from None
            if isinstance(value, str):
                print(value)
                value = None
        return value

    # Otherwise IPython would evaluate `{...}` and `$name` in the line as Python.
    ipython.register_magic_function(no_var_expand(emf), "line_cell")
