"""A miner's round: enrol, train, commit, open."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gradmint_contracts.state import RunState
from gradmint_network.run_view import RunView
from gradmint_node.courier import OPENINGS_EACH, Courier, Parcel
from gradmint_node.history import History
from gradmint_node.hours import Hours
from gradmint_node.prefetch import prefetching
from gradmint_node.rig import Hardware, Rig
from gradmint_protocol.draws import is_quorum
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.hashing import ZERO_HASH, Hash, digest
from gradmint_protocol.messages import Commitment, Delegation, Job, Opening, Seat, Ticket, find_work
from gradmint_training.job import Carried, Finished, Learner
from gradmint_training.opening import open_job
from gradmint_training.public_model import catch_up
from gradmint_training.task import Task

log = logging.getLogger(__name__)
LOOK_SECONDS = 5  # between looks at the chain while training
PROGRESS_SECONDS = 60


class Dropped(Exception):
    """The job being trained is no longer wanted."""


@dataclass
class Miner:
    view: RunView
    key: Ed25519PrivateKey
    delegation: Delegation
    folder: Path
    hardware: Hardware
    hours: Hours
    stop: threading.Event
    learner: Learner = field(default_factory=Learner)

    def __post_init__(self) -> None:
        self.history = History(self.folder)
        self.carried: Carried | None = None
        self._rig: Rig | None = None

    @property
    def rig(self) -> Rig:
        if self._rig is None:
            self._rig = Rig(self.view.spec, self.view.fetch, self.hardware, self.folder)
        return self._rig

    def rest(self) -> None:
        if self._rig:
            self._rig.release()
        self._rig = self.carried = None

    def mine_round(self, state: RunState) -> None:
        """Returns when the round is settled, or sooner if the node is stopping and owes no opening."""
        seat = self.view.seat(state, self.delegation.miner)
        finished = self.work(state, seat) if seat else None
        parcel = self.commit(finished) if finished else None
        courier = Courier(self.view.peers(), self.view.spec.timing, self.history.add)
        try:
            ticket = self.enrol(state, seat, finished)
            courier.send(ticket, parcel)
            self._await_settlement(state, courier, ticket, owes_opening=parcel is not None)
        finally:
            courier.close()

    def work(self, state: RunState, seat: Seat) -> Finished | None:
        carried, self.carried = self.carried, None
        if seat.previous == ZERO_HASH:
            carried = None
        elif carried is None or carried.trace != seat.previous:
            log.info("round %d: the stint's state was lost in a restart, so a new stint will follow", state.round)
            return None
        try:
            task = Task(self.rig.workshop, self.job(state, seat))
            standing = f"at size {seat.size}" if seat.bonded else "as a newcomer, whose pay fills its bond"
            log.info("round %d: %s", state.round, f"training on {task.spec.work.tokens(seat.size):,} tokens {standing}")
            began = time.monotonic()
            with prefetching(task):
                finished = self.rig.train(task, carried, self.learner, self._watcher(state, seat))
        except Dropped as reason:
            log.info("round %d: job dropped: %s", state.round, reason)
            return None
        except Unreachable:
            self.carried = carried  # the round is tried again
            raise
        self.rig.learn_speed(seat.size, time.monotonic() - began)
        self.carried = finished.after
        return finished

    def job(self, state: RunState, seat: Seat) -> Job:
        assert state.summary, "only a settlement seats miners"
        summary = self.view.summary(state.summary)
        self.history.add("downloaded", catch_up(self.rig.workshop, summary))
        return Job(
            run=self.view.run.id,
            spec=state.spec,
            round=state.round,
            progress=summary.progress,
            model=state.model,
            seat=seat,
        )

    def commit(self, finished: Finished) -> Parcel:
        trace, update = finished.trace.encode(), finished.update
        commitment = Commitment(
            job=finished.task.job, trace=digest(trace), update=digest(update) if update else ZERO_HASH
        )
        commitment = commitment.signed(self.key)
        self.history.set("committed", commitment.job.round)
        opener = lru_cache(OPENINGS_EACH)(partial(self.open, finished, commitment))
        return Parcel([commitment], [trace, update] if update else [trace], opener)

    def open(self, finished: Finished, commitment: Commitment, draw: Hash) -> tuple[Opening, bytes] | None:
        if finished.after is None:
            return None
        contents = open_job(finished, draw)
        return Opening(commitment=commitment.hash(), draw=draw, contents=digest(contents)).signed(self.key), contents

    def enrol(self, state: RunState, seat: Seat | None, finished: Finished | None) -> Ticket:
        run, spec, miner = self.view.run.id, self.view.spec, self.delegation.miner
        leaves = self.stop.is_set() or not self.hours.allow(datetime.now(), spec.timing.job_seconds)
        needs_work = not leaves and not (seat and seat.bonded)
        self.history.note_ticket(state.round)
        return Ticket(
            run=run,
            round=state.round,
            serial=time.time_ns(),
            delegation=self.delegation,
            size=1 if leaves else self.rig.size,
            lanes=1 if leaves else self.rig.lanes,
            continues=self.carried is not None,
            skips=finished is None,
            leaves=leaves,
            work=find_work(run, state.round, miner, spec.pay.newcomer_work_bits) if needs_work else 0,
        ).signed(self.key)

    def _watcher(self, state: RunState, seat: Seat) -> Callable[[int, object], None]:
        """Drops a job that can't be committed any more, unless a restart interrupted one that is owed an opening."""
        began = looked = told = time.monotonic()
        steps, committed = self.view.spec.work.steps, self.history.number("committed") == state.round

        def watch(step: int, record: object) -> None:
            nonlocal looked, told
            now = time.monotonic()
            if self.stop.is_set():
                raise Dropped("the node is stopping")
            if now - told > PROGRESS_SECONDS:
                told = now
                log.info("round %d: step %d of %d", state.round, step + 1, steps)
            if now - looked > LOOK_SECONDS:
                latest, looked = self._look(state), time.monotonic()
                if latest.round != state.round or (latest.seal and not committed):
                    self.rig.learn_speed(seat.size, (now - began) * steps / (step + 1))
                    raise Dropped("the round was sealed before this machine finished")

        return watch

    def _look(self, known: RunState) -> RunState:
        try:
            return self.view.state()
        except Unreachable as error:
            log.warning("waiting for the chain: %s", error)
            return known

    def _await_settlement(self, state: RunState, courier: Courier, ticket: Ticket, owes_opening: bool) -> None:
        timing = self.view.spec.timing
        told, give_up = time.monotonic(), float("inf")
        reminded = told if state.funds else float("-inf")
        while (latest := self._look(state)).summary == state.summary and not latest.closed:
            now = time.monotonic()
            if latest.seal:
                courier.sealed.set()
            if self.stop.is_set() and give_up == float("inf"):
                if not ticket.leaves:
                    courier.send(ticket.but(leaves=True, serial=time.time_ns()).signed(self.key))
                if owes_opening:
                    log.info("stopping once this round's opening is delivered; interrupt again to stop at once")
                patience = timing.job_seconds + timing.grace_seconds + timing.audit_seconds
                give_up = now + (patience if owes_opening else min(2.0, timing.turn_seconds))
            if now > give_up:
                return
            if courier.faults and now - told > timing.turn_seconds:
                told = now
                if not is_quorum(self.view.committee(), courier.receipts):
                    log.warning("round %d: still trying: %s", state.round, "; ".join(set(courier.faults.values())))
            if now - reminded > PROGRESS_SECONDS:
                reminded = now
                log.info("round %d: waiting for %s", state.round, self._awaited(latest, owes_opening, courier))
            time.sleep(timing.poll_seconds)

    def _awaited(self, state: RunState, has_committed: bool, courier: Courier) -> str:
        if courier.faults and not is_quorum(self.view.committee(), courier.receipts):
            return "validators that don't answer"
        if has_committed:
            return "the validators' audits and merge" if state.seal else "the other miners"
        with suppress(Unreachable):
            if state.summary and self.view.summary(state.summary).progress >= self.view.spec.work.rounds:
                return "the last pay to vest, since training is done"
        return "a seat in the next round" if state.funds > state.pay_total else "the run to be funded"
