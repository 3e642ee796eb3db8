"""The runs whose published data is still to be read, and when each is tried next."""

import heapq
import itertools
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

MAX_WAIT_S = 60.0
MAX_SPEC_WAIT_S = 3600.0  # for a run that no validator has settled, which anyone can create


@dataclass
class Errand:
    run: int
    settlements: int
    wait_s: float = 0.0  # zero unless its last try failed


class Backlog:
    """Runs that were never settled have a queue and workers of their own, so a flood of them delays no other run."""

    def __init__(self, first_wait_s: float) -> None:
        self._first_wait_s = first_wait_s
        self._changed = threading.Condition()
        self._errands: dict[int, Errand] = {}
        self._queues: dict[bool, list[tuple[float, int, Errand]]] = {True: [], False: []}
        self._taken: set[int] = set()
        self._serials = itertools.count()
        self._closed = False

    def _queue(self, errand: Errand) -> None:
        due = time.monotonic() + errand.wait_s
        heapq.heappush(self._queues[errand.settlements > 0], (due, next(self._serials), errand))
        self._changed.notify_all()

    def update(self, unread: Mapping[int, int], only: int | None = None) -> None:
        """`unread` is of every run, or of `only` one. A run that has settled again is due at once."""
        with self._changed:
            for run in (self._errands.keys() if only is None else {only}) - unread.keys():
                self._errands.pop(run, None)
            for run, settlements in unread.items():
                if run not in self._errands or self._errands[run].settlements != settlements:
                    self._errands[run] = Errand(run, settlements)
                    if run not in self._taken:
                        self._queue(self._errands[run])

    def take(self, settled: bool) -> Errand | None:
        """Waits for one that is due. None once the backlog is closed."""
        queue = self._queues[settled]
        with self._changed:
            while not self._closed:
                if not queue or queue[0][0] > time.monotonic():
                    self._changed.wait(queue[0][0] - time.monotonic() if queue else None)
                elif self._errands.get((errand := heapq.heappop(queue)[2]).run) is errand:
                    self._taken.add(errand.run)
                    return errand
            return None

    def give_back(self, errand: Errand, failed: bool) -> None:
        longest = MAX_WAIT_S if errand.settlements else MAX_SPEC_WAIT_S
        with self._changed:
            errand.wait_s = min(longest, max(self._first_wait_s, 2 * errand.wait_s)) if failed else 0.0
            self._taken.discard(errand.run)
            if errand.run in self._errands:
                self._queue(self._errands[errand.run])

    def awaited(self) -> list[int]:
        """A run that was never settled counts only until its spec has been asked for once."""
        with self._changed:
            return sorted(run for run, errand in self._errands.items() if errand.settlements or not errand.wait_s)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
