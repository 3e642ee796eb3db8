"""Progress of long work."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from gradmint_cli.output import say

FIRST_PAUSE_S, LONGEST_PAUSE_S = 2.0, 60.0


class Progress:
    """Lines that suit a terminal and a log alike. Quick work prints nothing, and the lines of slow work thin out."""

    def __init__(self, what: str, total: int = 0) -> None:
        self._what, self._total, self._done = what, total, 0
        self._began, self._next_s = time.monotonic(), FIRST_PAUSE_S

    def advance(self) -> None:
        self.reach(self._done + 1, self._total)

    def reach(self, done: int, total: int) -> None:
        self._done, spent_s = done, time.monotonic() - self._began
        if spent_s >= self._next_s and 0 < done < total:
            left = timedelta(seconds=round(spent_s * (total - done) / done))
            say(f"{self._what} {done:,} of {total:,}, about {left} left")
            self._next_s = spent_s + min(spent_s, LONGEST_PAUSE_S)


@contextmanager
def progress_bar(label: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    """Takes what is done and the total. Without a terminal it writes lines."""
    if not sys.stderr.isatty():
        yield Progress(f"{label} {unit}").reach
        return
    from rich import console, progress

    with progress.Progress(console=console.Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)
