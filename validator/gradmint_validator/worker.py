"""An audit worker: a Celery consumer with an engine of its own. It runs inside a validator, or on any other machine."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from gradmint_engine.errors import EngineError
from gradmint_network.blobs import BlobStore
from gradmint_network.sources import Sources
from gradmint_network.transport import Transport
from gradmint_protocol.errors import GradmintError
from gradmint_protocol.hashing import Hash, digest
from gradmint_protocol.spec import SPEC_LIMIT_BYTES, Spec
from gradmint_training.task import Workshop, proven_engine
from gradmint_validator.broker import TASK, Broker
from gradmint_validator.dispatch import HEARTBEAT_SECONDS, Wanted, Word
from gradmint_validator.tasks import Request, Result

log = logging.getLogger(__name__)
WORKER_PATH = "/v1/worker"


@dataclass(frozen=True)
class Home:
    """How a worker reaches its validator. With no `url` they are one process, and share `store`."""

    tell: Callable[[Word], Wanted]
    store: BlobStore
    url: str | None = None

    @classmethod
    def remote(cls, transport: Transport, url: str, cache: BlobStore) -> "Home":
        def tell(word: Word) -> Wanted:
            return Wanted.decode(transport.post(url + WORKER_PATH, word.encode(), 1024))

        return cls(tell, cache, url)


class Worker:
    def __init__(self, home: Home, transport: Transport, device: str, scratch: Path) -> None:
        self._home, self._transport, self._device = home, transport, device
        self._urls: list[str] = []
        self._fetch = Sources(transport, lambda: self._urls, home.store, scratch).fetch
        self._workshop: Workshop | None = None

    def consume(self, broker: Broker, queue: str) -> None:
        """Takes one task at a time from the queue, for ever."""
        app = broker.app()
        app.set_current()  # for this thread alone, so that two workers can share a process

        @app.task(name=TASK, shared=False)
        def work(name: str, token: str, request: str) -> None:
            self.handle(name, token, request)

        queues = [broker.queue_name(queue)]
        quiet = dict.fromkeys(("without_gossip", "without_mingle", "without_heartbeat"), True)
        app.WorkController(pool_cls="solo", concurrency=1, queues=queues, use_eventloop=False, **quiet).start()

    def handle(self, name: str, token: str, request: str) -> None:
        word, done = Word(name=name, token=token), threading.Event()
        try:
            if self._home.tell(word).wanted:
                threading.Thread(target=self._beat, args=(word, done), daemon=True).start()
                self._home.tell(word.but(result=self._do(Request.decode(request.encode()), word)))
        except GradmintError as error:
            log.warning("the validator will queue this work again: %s", error)
        finally:
            done.set()

    def _beat(self, word: Word, done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(GradmintError):
                self._home.tell(word)

    def _do(self, request: Request, word: Word) -> Result:
        self._urls = [self._home.url, *request.sources] if self._home.url else list(request.sources)

        def store(blob: bytes) -> Hash:
            if self._home.url:
                self._home.tell(word.but(blob=digest(blob), blob_bytes=len(blob)))
                self._transport.upload(self._home.url, blob)
            return self._home.store.put(blob)

        try:
            return request.work.do(self._workshop_for(request.spec), request.auditor, store)
        except (GradmintError, EngineError, OSError, torch.OutOfMemoryError) as error:
            log.warning("a %s couldn't be done: %s", request.work.kind, error)
            return Result(error=str(error)[:500])

    def _workshop_for(self, address: Hash) -> Workshop:
        if self._workshop is None or self._workshop.spec.hash() != address:
            self._workshop = None
            spec = Spec.load(self._fetch, address, SPEC_LIMIT_BYTES)
            self._workshop = Workshop(spec, self._fetch, proven_engine(spec, self._device))
        return self._workshop
