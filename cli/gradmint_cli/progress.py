"""Progress of long work, as lines that suit a terminal and a log alike."""

import time
from datetime import timedelta

from gradmint_cli.output import say

FIRST_PAUSE_S, LONGEST_PAUSE_S = 2.0, 60.0


class Progress:
    """Quick work prints nothing, and the lines of slow work thin out."""

    def __init__(self, what: str, total: int) -> None:
        self._what, self._total, self._done = what, total, 0
        self._began, self._next_s = time.monotonic(), FIRST_PAUSE_S

    def advance(self) -> None:
        self._done += 1
        spent_s = time.monotonic() - self._began
        if spent_s >= self._next_s and self._done < self._total:
            left = timedelta(seconds=round(spent_s * (self._total - self._done) / self._done))
            say(f"{self._what} {self._done:,} of {self._total:,}, about {left} left")
            self._next_s = spent_s + min(spent_s, LONGEST_PAUSE_S)
