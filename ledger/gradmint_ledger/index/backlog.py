"""The runs whose published data is still to be read, and when each is tried next."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

MAX_WAIT_S = 60.0
MAX_SPEC_WAIT_S = 3600.0  # for a run that no validator has settled, which anyone can create


@dataclass
class Errand:
    settlements: int
    due: float = 0.0
    wait_s: float = 0.0
    fault: str | None = None


class Backlog:
    """Runs that were never settled have workers of their own, so a flood of them delays no other run."""

    def __init__(self, first_wait_s: float) -> None:
        self._first_wait_s = first_wait_s
        self._changed = threading.Condition()
        self._errands: dict[int, Errand] = {}
        self._taken: set[int] = set()
        self._closed = False

    def update(self, unread: Mapping[int, int]) -> None:
        """A run that has settled again since its last try is due at once."""
        with self._changed:
            known = self._errands
            self._errands = {
                run: known[run] if run in known and known[run].settlements == settlements else Errand(settlements)
                for run, settlements in unread.items()
            }
            self._changed.notify_all()

    def take(self, settled: bool) -> int | None:
        """Waits for a run that is due. None once the backlog is closed."""
        with self._changed:
            while not self._closed:
                free = (
                    (errand.due, run)
                    for run, errand in self._errands.items()
                    if bool(errand.settlements) == settled and run not in self._taken
                )
                due, run = min(free, default=(None, 0))
                if due is not None and due <= time.monotonic():
                    self._taken.add(run)
                    return run
                self._changed.wait(None if due is None else due - time.monotonic())
            return None

    def give_back(self, run: int, fault: str | None) -> bool:
        """Gives whether the fault is a new one."""
        with self._changed:
            self._taken.discard(run)
            self._changed.notify_all()
            if (errand := self._errands.get(run)) is None:
                return False
            longest = MAX_WAIT_S if errand.settlements else MAX_SPEC_WAIT_S
            errand.wait_s = min(longest, max(self._first_wait_s, 2 * errand.wait_s)) if fault else 0.0
            is_new = fault is not None and errand.fault is None
            errand.due, errand.fault = time.monotonic() + errand.wait_s, fault
            return is_new

    def awaited(self) -> list[int]:
        """A run that was never settled counts only until its spec has been asked for once."""
        with self._changed:
            return sorted(run for run, errand in self._errands.items() if errand.settlements or not errand.fault)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
