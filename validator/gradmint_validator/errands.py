"""Calls to peers that run in the background, so that no peer can hold up a validator's round."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any

from gradmint_network.calls import Fault, Result, in_background


class Errands:
    """For use by one thread. At most one call runs under each key."""

    def __init__(self) -> None:
        self._running: dict[Hashable, Future[Any]] = {}

    def poll(
        self, key: Hashable, call: Callable[[], Result], on_done: Callable[[Result | Fault], None] = lambda _: None
    ) -> Result | Fault | None:
        """The last call's outcome if it has just ended. Otherwise None, having started one if none is running."""
        if key in self._running:
            return self._running.pop(key).result() if self._running[key].done() else None
        self._running[key] = in_background(call)
        self._running[key].add_done_callback(lambda done: on_done(done.result()))
        return None
