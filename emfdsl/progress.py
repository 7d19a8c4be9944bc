"""A bar on the terminal for work that takes long. Elsewhere nothing is shown."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def with_progress(items: Sequence[_T], describe: Callable[[_T], str]) -> Iterator[_T]:
    if not is_terminal():
        yield from items
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=len(items))
        for done, item in enumerate(items):
            progress.update(task, completed=done, description=describe(item))
            yield item
