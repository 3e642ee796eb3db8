"""Calls to peers that run in the background, so that no peer can hold up a validator's round."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from gradmint_protocol.errors import GradmintError, Unreachable

Result = TypeVar("Result")


class Errands:
    """For use by one thread. At most one call runs under each key."""

    def __init__(self) -> None:
        self._running: dict[Hashable, list[Any]] = {}

    def poll(
        self, key: Hashable, call: Callable[[], Result], on_done: Callable[[Result], None] = lambda result: None
    ) -> Result | GradmintError | None:
        """The last call's outcome if it has just ended. Otherwise None, having started one if none is running."""
        if key in self._running:
            return self._running.pop(key)[0] if self._running[key] else None
        outcome = self._running[key] = list[Any]()

        def run() -> None:
            try:
                outcome.append(call())
                on_done(outcome[0])
            except GradmintError as error:
                outcome.append(error)
            finally:
                if not outcome:
                    outcome.append(Unreachable("the call broke off"))

        threading.Thread(target=run, daemon=True).start()
        return None
