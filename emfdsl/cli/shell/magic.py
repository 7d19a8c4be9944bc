"""`%emf` and `%%emf`: the shell in a notebook."""

from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand
from IPython.display import display

from emfdsl.cli.shell.interpreter import execute, statements
from emfdsl.cli.shell.session import Session
from emfdsl.errors import EmfError


def register(ipython: Any) -> None:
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
