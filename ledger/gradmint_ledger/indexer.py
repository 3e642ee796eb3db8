"""Keeps the index up to date: one thread follows the chain, and a few fetch what validators published."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from gradmint_contracts.chain import Chain
from gradmint_contracts.network import Network
from gradmint_ledger.database import Database, cause_of
from gradmint_ledger.index.backlog import Backlog
from gradmint_ledger.index.chain import ChainFollower, check_owner, newest_checkpoint
from gradmint_ledger.index.published import RunReader, unread_runs
from gradmint_ledger.models import Status
from gradmint_ledger.schema import validators
from gradmint_network.rpc import rpc_post
from gradmint_network.sources import Sources
from gradmint_network.transport import Transport
from gradmint_protocol.chain import Terms
from gradmint_protocol.errors import GradmintError
from gradmint_protocol.invite import Invite

ROUND_WORKERS, SPEC_WORKERS = 4, 2
LISTED_RUNS = 100
STOP_S = 2.0
FAULTS = (GradmintError, SQLAlchemyError, OSError)
log = logging.getLogger(__name__)


def _explain(fault: Exception) -> str:
    return f"the database failed: {cause_of(fault)}" if isinstance(fault, SQLAlchemyError) else str(fault)


class Indexer:
    def __init__(
        self,
        database: Database,
        transport: Transport,
        invite: Invite,
        rpc_urls: Sequence[str] = (),
        poll_s: float = 2.0,
        scratch: Path | None = None,
    ) -> None:
        self.stopping = threading.Event()
        self._database, self._invite, self._poll_s = database, invite, poll_s
        self._post = rpc_post(transport, rpc_urls or invite.rpc_urls)
        self._sources = Sources(transport, self._validator_urls, scratch=scratch)
        self._backlog, self._listing = Backlog(poll_s), threading.Lock()
        with database.reading() as connection:
            check_owner(connection, invite.run)
            tip = newest_checkpoint(connection)
        self._status = Status(indexed_block=tip[0] if tip else None)
        self._head_hash, self._fault = b"", ""
        self._heard_at: float | None = None

    def status(self) -> Status:
        status = self._status  # first: the backlog is always at least as new as this
        awaited = self._backlog.awaited()
        age_s = None if self._heard_at is None else round(time.monotonic() - self._heard_at, 1)
        news = {"behind": status.behind or bool(awaited), "runs_behind": awaited[:LISTED_RUNS], "head_age_s": age_s}
        return status.model_copy(update=news)

    @contextmanager
    def running(self) -> Iterator[None]:
        """A thread that dies sets `stopping`, so that a ledger never goes on serving an index that stands still."""

        def start(work: Callable[..., None], *arguments: object) -> threading.Thread:
            def guarded() -> None:
                try:
                    work(*arguments)
                finally:
                    self.stopping.set()

            thread = threading.Thread(target=guarded, name="indexer", daemon=True)
            thread.start()
            return thread

        lanes = [True] * ROUND_WORKERS + [False] * SPEC_WORKERS
        threads = [start(self._follow_chain), *(start(self._read_runs, settled) for settled in lanes)]
        try:
            yield
        finally:
            self.stopping.set()
            self._backlog.close()
            deadline = time.monotonic() + STOP_S  # one may be waiting for a stalled server
            for thread in threads:
                thread.join(max(0.0, deadline - time.monotonic()))

    @cached_property
    def _network(self) -> Network:
        return Network.of(Chain(self._post), self._invite.run)

    @cached_property
    def _follower(self) -> ChainFollower:
        return ChainFollower(self._database, self._network)

    def _note(self, **changes: object) -> None:
        self._status = self._status.model_copy(update=changes)

    def _follow_chain(self) -> None:
        while not self.stopping.is_set():
            try:
                self._catch_up()
                if self._fault:
                    log.info("following the chain again")
                self._fault = ""
            except FAULTS as fault:
                # The cause stays in the log: it can name hosts that visitors should not learn of.
                self._note(behind=True, following=False)
                if _explain(fault) != self._fault and not self.stopping.is_set():
                    log.warning("%s", _explain(fault))
                self._head_hash, self._fault = b"", _explain(fault)
            self.stopping.wait(self._poll_s)

    def _catch_up(self) -> None:
        head, self._heard_at = self._network.chain.header(), time.monotonic()
        if head.hash == self._head_hash:
            return
        confirmed = max(0, head.number - self._network.confirmations)
        self._note(head_block=head.number, confirmed_block=confirmed, behind=True)
        while not self.stopping.is_set():
            indexed = self._follower.step(head.number)
            self._list_unread()
            done = confirmed < self._network.first_block if indexed is None else indexed >= confirmed
            self._note(indexed_block=indexed, behind=indexed is None or not done, following=True)
            if done:
                self._head_hash = head.hash
                return

    def _list_unread(self, only: int | None = None) -> None:
        with self._listing, self._database.reading() as connection:
            self._backlog.update(unread_runs(connection, only), only)

    def _read_runs(self, settled: bool) -> None:
        while errand := self._backlog.take(settled):
            try:
                RunReader(self._database, self._sources.fetch, self._terms_of, errand.run).step()
                self._list_unread(errand.run)
            except FAULTS as fault:
                if settled and not errand.wait_s and not self.stopping.is_set():
                    log.warning("run %d: %s", errand.run, _explain(fault))
                self._backlog.give_back(errand, failed=True)
            else:
                self._backlog.give_back(errand, failed=False)

    def _terms_of(self, run: int) -> Terms:
        return self._network.run(run).state().terms

    def _validator_urls(self) -> list[str]:
        with self._database.reading() as connection:
            urls = connection.scalars(select(validators.c.url).where(validators.c.active)).all()
        return random.sample(urls, len(urls))
