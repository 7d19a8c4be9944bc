"""The command line."""

from emfdsl.cli.commands import main

__all__ = ["main"]
