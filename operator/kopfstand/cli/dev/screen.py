"""What `kopfstand dev` shows: in a terminal, a table that stays below the log, and elsewhere plain lines."""

import asyncio
import os
import re
from pathlib import Path
from typing import NamedTuple

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from kopfstand.telemetry.logs import on_one_line

_STYLES = {"Ready": "green", "Stalled": "bright_red", "Deleting": "magenta"}
_OUR_FRAMES = tuple(
    f'  File "{folder}{os.sep}' for folder in (Path(__file__).parents[2], Path(asyncio.__file__).parent)
)
_LEVELS = {"INFO": "dim", "WARNING": "yellow"}
_LOG_LINE = re.compile(r"\[\S+ (?P<time>[\d:]+),\d+\] (?P<logger>\S+) *\[(?P<level>\w+) *\] (?P<text>.*)")


class Row(NamedTuple):
    """One object's state, in a word and with its reason."""

    state: str
    why: str = ""


class Screen:
    """Shows the operator's log and the state of its objects. Use it in a `with` block."""

    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._rows: dict[str, Row] = {}
        self._footer, self._is_in_our_frame = Text(), False
        self._live = Live(console=self._console, get_renderable=self._picture, auto_refresh=False)

    def __enter__(self) -> "Screen":
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def log(self, line: str) -> None:
        """Show a line of the operator's own output, but for the framework's frames in a traceback."""
        if not (parts := _LOG_LINE.fullmatch(line)):
            # In a traceback, each frame is a line with its file, followed by lines that are indented further.
            if not line.startswith("    "):
                self._is_in_our_frame = line.startswith(_OUR_FRAMES)
            if not self._is_in_our_frame:
                self._print(line, "")
        # kopf tells of its own start in four lines, on each save.
        elif parts["level"] != "INFO" or not parts["logger"].startswith(("kopf._", "kopf.activities")):
            self._print(
                f"{parts['time']} {parts['level']:<7} {parts['text']}",
                _LEVELS.get(parts["level"], "bright_red"),
            )

    def say(self, line: str) -> None:
        """Tell what is happening."""
        self._footer = Text("Save a file to run it again. Ctrl-C ends it all.", "dim")
        self._print(line, "bold")

    def fail(self, error: str, outlook: str) -> None:
        """Show an error, and what happens next."""
        self._footer = Text(f"{error.splitlines()[-1]}\n{outlook}", "bright_red")
        self._print(f"{error}\n{outlook}", "bright_red")

    def show(self, rows: dict[str, Row]) -> None:
        """Show the objects as they are now, by their names."""
        before, self._rows = self._rows, rows
        if self._console.is_terminal:
            self._live.refresh()
            return
        for name, row in (dict.fromkeys(before, Row("Gone")) | rows).items():
            if row != before.get(name):
                why = f" ({row.why})" if row.why else ""
                self._print(on_one_line(f"{name}: {row.state}{why}"), "")

    def _print(self, text: str, style: str) -> None:
        self._console.print(Text(text, style), soft_wrap=True)

    def _picture(self) -> RenderableType:
        table = Table("Object", "State", "Why", box=box.ROUNDED, expand=True)
        room = max(3, self._console.height // 3)
        # What needs a look comes first, in case there is no room for all.
        rows = sorted(self._rows.items(), key=lambda item: (item[1].state == "Ready", item[0]))
        for name, (state, why) in rows[:room]:
            table.add_row(Text(name), Text(state, _STYLES.get(state, "yellow")), Text(on_one_line(why)))
        if len(rows) > room:
            table.add_row(f"and {len(rows) - room} more")
        return Group(table, self._footer)
