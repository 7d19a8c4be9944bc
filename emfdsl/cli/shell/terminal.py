"""The shell on a terminal: the prompt, its keys and its history."""

import contextlib
import os
import sys
import threading
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.styles import Style
from rich.console import Console
from rich.text import Text

import emfdsl
from emfdsl.cli.shell.completion import ShellCompleter
from emfdsl.cli.shell.highlighting import STYLES, ShellLexer, SyntaxValidator
from emfdsl.cli.shell.interpreter import execute, needs_more, statements
from emfdsl.cli.shell.running import error_text, show_figure
from emfdsl.cli.shell.session import Session
from emfdsl.report.printing import as_text, is_figure
from emfdsl.results.result import Result
from emfdsl.results.results import Results


class Terminal:
    def __init__(self, session: Session) -> None:
        self._session, self._console = session, Console(highlight=False, soft_wrap=True)
        self._prompt: PromptSession[str] = PromptSession(
            [("class:prompt", "emf> ")],
            multiline=True,
            prompt_continuation=[("class:prompt", "...  ")],
            key_bindings=_keys(),
            history=open_history(),
            auto_suggest=AutoSuggestFromHistory(),
            completer=ShellCompleter(session),
            complete_while_typing=False,
            lexer=ShellLexer(session),
            validator=SyntaxValidator(),
            validate_while_typing=False,
            style=Style.from_dict(STYLES),
        )

    def run(self, greeting: list[str]) -> None:
        hint = " Type a spec such as y ~ x, or help. Tab completes; Ctrl-D leaves."
        self._console.print(Text.assemble((f"emfdsl {emfdsl.__version__}", "bold"), (hint, "dim")))
        self._console.print(Text("\n".join(greeting or ["No data yet: type use FILE, or try use grunfeld."]) + "\n"))
        threading.Timer(0.2, _warm_up).start()
        while not self._session.has_ended:
            try:
                self._run_block(self._prompt.prompt())
            except KeyboardInterrupt:
                continue
            except EOFError:
                break

    def _run_block(self, text: str) -> None:
        """A pasted block may hold several statements; the first failure stops it."""
        try:
            for _, statement in statements(text.splitlines()):
                self._show(execute(self._session, statement))
                if self._session.has_ended:
                    break
        except KeyboardInterrupt:
            self._console.print("\nStopped.\n", style="yellow")
        except Exception as error:
            message = Text(error_text(error) + "\n")
            message.highlight_regex(r"\A.*", "red")
            message.highlight_regex(r"(?m)^ *\^+$", "bold red")
            self._console.print(message)

    def _show(self, value: object) -> None:
        value = show_figure(value, may_open_window=True) if is_figure(value) else value
        if value is None:
            return
        text = Text(as_text(value, self._console.width, "End the line with `> FILE.csv` for all.") + "\n")
        text.highlight_regex(r"[─━═]{3,}", "dim")
        if isinstance(value, Result | Results):
            text.highlight_regex(r"\A.*", "bold")
        self._console.print(text)


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def _enter(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif needs_more(buffer.text):
            buffer.newline(copy_margin=False)
        else:
            buffer.validate_and_handle()

    return keys


def open_history() -> History:
    """Kept in the user's state folder, for their eyes only; in memory if that cannot be written."""
    try:
        state = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_STATE_HOME")
        path = (Path(state) if state else Path.home() / ".local" / "state") / "emfdsl" / "history"
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    except (OSError, RuntimeError):
        return InMemoryHistory()
    return FileHistory(path)


def _warm_up() -> None:
    """Load numba while the user types the first line."""
    with contextlib.suppress(ImportError):  # the first fit will report it
        import numba  # noqa: F401
