"""The command line."""

import gc

from emfdsl.cli.commands import main

__all__ = ["main", "program"]


def program() -> int:
    """`main` as a whole process. Searching the libraries' objects for garbage would take a third of a small run."""
    gc.freeze()
    gc.set_threshold(200_000)
    try:
        return main()
    finally:
        gc.freeze()
