"""Each command's arguments and action. Results go to standard output, and all else to standard error."""

import argparse
import contextlib
import errno
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

import emfdsl
from emfdsl.data.resources import connected
from emfdsl.errors import EmfError
from emfdsl.report.tables import from_frame
from emfdsl.results.result import Result
from emfdsl.results.results import Results

MACHINES_FAULT, USERS_MISTAKE, INTERRUPTED = 1, 2, 130


def _as_csv(fitted: Result | Results) -> str:
    tidy = fitted.tidy()
    return from_frame(tidy if isinstance(fitted, Results) else tidy.rename_axis("term")).render("csv")


_FORMATS: dict[str, Callable[[Result | Results], str]] = {
    "text": lambda fitted: fitted.summary(),
    "json": lambda fitted: json.dumps(fitted.to_dict(), indent=2),
    "csv": _as_csv,
    "md": lambda fitted: emfdsl.table(fitted).render("md"),
    "tex": lambda fitted: emfdsl.table(fitted).render("tex"),
    "html": lambda fitted: emfdsl.table(fitted).render("html"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    if sys.stdout is None:
        return _fail("The output cannot be written: standard output is closed.", MACHINES_FAULT)
    try:
        try:
            options = _options(arguments)
            with connected(getattr(options, "scheduler", None)):
                return options.action(options) or 0
        finally:
            sys.stdout.flush()  # here, as a failure at exit could not be explained
    except EmfError as error:
        return _fail(str(error), USERS_MISTAKE)
    except KeyboardInterrupt:
        return INTERRUPTED
    except MemoryError:
        return _fail("This machine has too little free memory for that.", MACHINES_FAULT)
    except OSError as error:  # the readers and `write_atomically` explain their own
        _discard(sys.stdout)
        if _is_closed_pipe(error):  # the reader, such as `head`, has seen enough
            return 0
        subject = f"{error.filename} cannot be used" if error.filename else "The output cannot be written"
        return _fail(f"{subject}: {error.strerror or error}.", MACHINES_FAULT)


def _fail(message: str, status: int) -> int:
    try:
        print(f"emfdsl: {message}", file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)
    return status


def _is_closed_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and error.errno == errno.EINVAL)


def _discard(stream: TextIO) -> None:
    """Drop what it still holds, which Python would try to write again at exit."""
    with contextlib.suppress(OSError), Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    shown = io.StringIO()
    try:
        with contextlib.redirect_stdout(shown):  # argparse would hide a failure to write its help or the version
            options, unknown = parser.parse_known_args(arguments)
    except SystemExit:
        sys.stdout.write(shown.getvalue())
        raise
    if unknown:
        advice = "" if unknown[0].startswith("-") else ' A spec goes in quotes: emfdsl fit "y ~ x" data.csv'
        parser.error(f"unrecognized arguments: {' '.join(unknown)}.{advice}")
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="emfdsl", description="A formula language for empirical finance.")
    parser.add_argument("--version", action="version", version=f"emfdsl {emfdsl.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(name: str, action: Callable[[argparse.Namespace], int | None]) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=action.__doc__, description=action.__doc__)
        subparser.set_defaults(action=action)
        return subparser

    fit, explain = command("fit", _fit), command("explain", _explain)
    run, check = command("run", _run), command("check", _check)
    for subparser in (run, check):
        subparser.add_argument("study", help="a .toml or .yaml file")
    repl = command("repl", _repl)
    for subparser in (fit, explain):
        subparser.add_argument("spec", help='such as "y ~ x | firm, cluster(firm)"')
        subparser.add_argument(
            "--define", type=_definition, action="append", default=[], metavar="NAME=TEXT", help="a fragment, for @NAME"
        )
    for subparser in (fit, explain, repl):
        subparser.add_argument("data", nargs="?", help=f"a file, or an example: {', '.join(emfdsl.datasets.NAMES)}")
        subparser.add_argument("--panel", metavar="ENTITY,TIME", help="or a lone series' time; may end in ,step=month")
    for subparser in (fit, run, repl):
        subparser.add_argument("--scheduler", metavar="ADDRESS", help="the Dask cluster for a folder of Parquet files")
    fit.add_argument("--format", choices=_FORMATS, default="text")
    return parser


def _definition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError('write it as controls="x1 + x2"')
    return name.strip(), value


def _fit(options: argparse.Namespace) -> None:
    """Fit a spec and print its result."""
    fitted = emfdsl.fit(options.spec, options.data, panel=options.panel, define=dict(options.define))
    if options.format != "text" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as a saved file is, since a program will read it
    print(_FORMATS[options.format](fitted).rstrip())
    if options.format not in ("text", "json"):  # these carry their notes
        each = [*fitted, fitted] if isinstance(fitted, Results) else [fitted]
        for note in dict.fromkeys(note for holder in each for note in holder.notes):
            print(f"Note: {note}", file=sys.stderr)


def _explain(options: argparse.Namespace) -> None:
    """Say what a spec means, without fitting it."""
    print(emfdsl.explain(options.spec, options.data, panel=options.panel, define=dict(options.define)))


def _run(options: argparse.Namespace) -> None:
    """Fit a config file's models and write its outputs."""
    from emfdsl.study import StudyError, run

    failure = None
    try:
        results = run(options.study)
    except StudyError as error:
        results, failure = error.results, error
    try:
        if printed := results.printed():
            print(printed, flush=True)
    except OSError:
        if not failure:
            raise
        _discard(sys.stdout)  # the failure matters more
    for path in results.written:
        print(f"Wrote {path}", file=sys.stderr)
    if failure:
        raise failure


def _check(options: argparse.Namespace) -> None:
    """List every error in a config file, fitting nothing."""
    from emfdsl.study import check

    check(options.study)
    print(f"{options.study} has no errors.", file=sys.stderr)


def _repl(options: argparse.Namespace) -> int:
    """Start the interactive shell, or run the lines that are piped to it."""
    from emfdsl.cli.shell import run_shell

    if sys.stdin is None:
        raise EmfError("Standard input is closed, so the shell has no lines to run.")
    try:
        return run_shell(options.data, options.panel)
    except OSError as error:
        if not _is_closed_pipe(error):
            raise
        _discard(sys.stdout)
        return _fail("The output was closed, so the remaining lines were not run.", MACHINES_FAULT)
