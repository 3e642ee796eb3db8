"""Calls that may stall or fail: made on a thread of their own, or made again until they work."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gradmint_protocol.errors import GradmintError, Unreachable

log = logging.getLogger(__name__)
LONGEST_PAUSE_SECONDS = 30
Fault = GradmintError | OSError
Result = TypeVar("Result")


def in_background(call: Callable[[], Result]) -> Future[Result | Fault]:
    """A fault is the future's result. Not on an executor, whose threads would keep a stopping process alive."""
    future: Future[Result | Fault] = Future()

    def run() -> None:
        outcome: Result | Fault = Unreachable("the call broke off")
        try:
            outcome = call()
        except (GradmintError, OSError) as fault:
            outcome = fault
        finally:
            future.set_result(outcome)

    threading.Thread(target=run, daemon=True).start()
    return future


def persist(
    attempt: Callable[[], Result], stop: threading.Event, faults: type[GradmintError] = Unreachable
) -> Result | None:
    """Tries until it works, saying why it doesn't. None if stopped first."""
    pause = 0.1
    while not stop.is_set():
        try:
            return attempt()
        except (faults, OSError) as error:
            if pause > 1:  # a validator that is a moment behind the chain is no news
                log.warning("%s; trying again in %.0f s", error, pause)
            stop.wait(pause)
            pause = min(1.5 * pause, LONGEST_PAUSE_SECONDS)
    return None
