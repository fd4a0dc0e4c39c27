"""How the demo speaks: numbered scenes and a live line for people, or one JSON object for each result."""

import textwrap
import time
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.text import Text

from tinyship.errors import TinyshipError
from tinyship.output import as_json, emit

PATIENCE_SECONDS = 120


class Narrator:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, quiet=as_json())
        self._scenes = 0

    def scene(self, title: str) -> None:
        self._scenes += 1
        self._console.print(f"\n{self._scenes}. {title}", style="bold")

    def say(self, text: str, style: str = "") -> None:
        self._console.print(textwrap.indent(textwrap.fill(text, self._console.width - 4), "   "), style=style)

    def result(self, step: str, text: str, **facts: Any) -> None:
        if as_json():
            emit({"step": step, "message": text, **facts}, "")
        self.say(text, "green")

    def until(self, done: Callable[[], object], progress: Callable[[], str]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        with self._console.status("") as line:
            while not done():
                expect(time.monotonic() < deadline, f"it is stuck at: {progress()}")
                line.update(Text(f" {progress()}"))
                time.sleep(0.1)


def expect(holds: object, otherwise: str) -> None:
    """The demo says only what it saw."""
    if not holds:
        raise TinyshipError(f"The demo went wrong: {otherwise}")
