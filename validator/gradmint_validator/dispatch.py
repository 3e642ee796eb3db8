"""Hands work to Celery and keeps track of it. Work is queued again when its worker dies or its broker forgets it."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from gradmint_protocol.errors import Unreachable
from gradmint_protocol.hashing import Hash
from gradmint_protocol.records import Count, Digest, Record
from gradmint_validator.broker import Broker
from gradmint_validator.tasks import Request, Result, Work, queue_of

HEARTBEAT_SECONDS = 2
SILENCE_SECONDS = 20
RETRY_SECONDS = 3
UNASKED_SECONDS = 600
NO_WORKER = f"no worker has answered for {SILENCE_SECONDS} s; start one with 'gradmint validator worker'"


class Word(Record):
    """From a worker: that it is at work, that it has a blob to upload, or its result.

    `token` is a secret that travels only through the broker, and is new each time the work is queued.
    """

    name: str
    token: str
    blob: Digest | None = None
    blob_bytes: Count = 0
    result: Result | None = None


class Wanted(Record):
    wanted: bool


@dataclass
class _Entry:
    queue: str
    wake: threading.Event
    asked: float
    token: str = ""
    heard: float = 0.0
    started: bool = False
    result: Result | None = None
    fault: str | None = None  # in reaching a worker
    failure: str | None = None  # of the last try


class Dispatcher:
    def __init__(self, broker: Broker) -> None:
        self._broker, self.is_shared = broker, broker.is_shared
        self._entries: dict[str, _Entry] = {}
        self._queue_heard: dict[str, float] = {}
        self._uploads: dict[Hash, int] = {}
        self._broker_down_until = self._swept = 0.0
        self._lock = threading.Lock()

    def result(self, work: Work, request: Callable[[], Request], wake: threading.Event) -> Result | None:
        """A result with an error is given for a while, and then the work is tried again."""
        now = time.monotonic()
        with self._lock:
            self._sweep(now)
            entry = self._entries.setdefault(work.name, _Entry(queue_of(work), wake, now))
            entry.asked = now
            if entry.result and not (entry.result.error and now - entry.heard > RETRY_SECONDS):
                return entry.result
            heard = entry.heard if entry.started else max(entry.heard, self._queue_heard.get(entry.queue, 0))
            if now < self._broker_down_until or (entry.token and not entry.result and now - heard < SILENCE_SECONDS):
                return None
            if entry.token and not entry.result:
                entry.fault = NO_WORKER
            entry.token, entry.heard, entry.started, entry.result = secrets.token_hex(16), now, False, None
        try:
            self._broker.send(entry.queue, work.name, entry.token, request().encode().decode())
        except Unreachable as error:
            entry.fault = f"{error}; check the --broker"
            entry.token, self._broker_down_until = "", time.monotonic() + RETRY_SECONDS
        return None

    def forget(self, work: Work) -> None:
        with self._lock:
            self._entries.pop(work.name, None)

    def hear(self, word: Word) -> Wanted:
        with self._lock:
            entry = self._entries.get(word.name)
            if (
                entry is None
                or not entry.token
                or not secrets.compare_digest(entry.token.encode(), word.token.encode())
            ):
                return Wanted(wanted=False)
            entry.heard = self._queue_heard[entry.queue] = time.monotonic()
            entry.started, entry.fault = True, None
            if word.blob:
                self._uploads[word.blob] = word.blob_bytes
            if word.result:
                entry.result, entry.failure = word.result, word.result.error
                entry.wake.set()
        return Wanted(wanted=True)

    def check(self) -> None:
        """Raises what is holding up work that is still wanted."""
        with self._lock:
            for entry in self._entries.values():
                if (cause := entry.fault or entry.failure) and time.monotonic() - entry.asked < SILENCE_SECONDS:
                    raise Unreachable(cause)

    def expects(self, blob: Hash) -> int | None:
        return self._uploads.get(blob)

    def backlog(self) -> int:
        with self._lock:
            return sum(entry.result is None for entry in self._entries.values())

    def _sweep(self, now: float) -> None:
        if now - self._swept > UNASKED_SECONDS / 10:
            self._swept = now
            self._entries = {name: e for name, e in self._entries.items() if now - e.asked < UNASKED_SECONDS}
            if all(entry.result for entry in self._entries.values()):
                self._uploads.clear()
