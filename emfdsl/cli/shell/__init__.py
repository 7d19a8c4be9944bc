"""The interactive shell. One session serves a terminal, piped input and the `%emf` notebook magic."""

from emfdsl.cli.shell.running import run_shell

__all__ = ["run_shell"]
