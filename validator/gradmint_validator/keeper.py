"""A validator's round for one run: follow the chain, seal, audit, settle."""

import logging
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from functools import partial

from gradmint_contracts.state import RunState
from gradmint_network.api import Motion, Subject, Vote
from gradmint_network.status import RunStatus
from gradmint_protocol.errors import CheckFailed, GradmintError, Unreachable
from gradmint_protocol.hashing import Hash
from gradmint_protocol.messages import Commitment, Seal
from gradmint_protocol.reports import Proposal
from gradmint_protocol.tally import SealedRound
from gradmint_validator.auditor import Auditor
from gradmint_validator.board import Board
from gradmint_validator.canvass import Canvass
from gradmint_validator.casework import Casework
from gradmint_validator.context import Context
from gradmint_validator.desk import Desk
from gradmint_validator.errands import Errands
from gradmint_validator.evidence_store import EvidenceStore
from gradmint_validator.sealing import vote_on_seal
from gradmint_validator.settling import Settler

log = logging.getLogger(__name__)
KEPT_DRAFTS = 2


class Keeper:
    """`tick` runs on one thread, and `vote` on those of the HTTP server."""

    auditor_kind = Auditor

    def __init__(self, context: Context, proven: EvidenceStore) -> None:
        self.context, self.casework = context, Casework(context, proven)
        self.state: RunState | None = None
        self.desk: Desk | None = None
        self.auditor: Auditor | None = None
        self.drafts: OrderedDict[Hash, bytes] = OrderedDict()
        self.waiting_for = "the chain"
        self._settler: Settler | None = None
        self._canvass: Canvass | None = None
        self._ready_at: float | None = None
        self._errands = Errands()
        self._lock = threading.RLock()

    def tick(self) -> None:
        with self._lock:
            block, state = self.follow()
            if state.closed:
                self.waiting_for = "nothing: the run has closed"
            elif not self._has_stake():
                self.waiting_for = "this address to stake; see 'gradmint validator join'"
            elif self.auditor and self._settler:
                self.audit(self.auditor)
                self.settle(self._settler, state, block)
            elif self.desk:
                self.casework.advance(state.round)
                self.seal(self.desk)

    def _has_stake(self) -> bool:
        return any(member.address == self.context.address for member in self.context.view.committee())

    def follow(self) -> tuple[int, RunState]:
        """Starts a new round, or a round's audits, when the chain's confirmed blocks say so."""
        context, view = self.context, self.context.view
        block, state, _ = view.look()
        before = self.state
        if before is None or before.summary != state.summary or (self.auditor and before.seal != state.seal):
            book = view.book(state)
            undone = before is not None and state.round <= before.round
            self.casework.begin_round(book, undone)
            self.desk, self.auditor, self._settler = Desk(context, book), None, None
            self._canvass = self._ready_at = None
            if state.round:
                log.info("run %d: round %d is settled", book.run.number, state.round - 1)
        self.state = state
        assert self.desk
        if self.auditor is None and (state.seal or not self.desk.book.roster) and self._has_stake():
            self.desk.closed = True
            board = Board(context, SealedRound(self.desk.book, view.seal(state.seal) if state.seal else None))
            public_loss = view.summary(state.summary).eval_loss if state.summary else None
            auditor = self.auditor_kind(context, self.desk, board, self.casework, public_loss)
            auditor.publish()
            self.auditor, self._settler = auditor, Settler(auditor, state)
            self._canvass = self._ready_at = None
        return block, state

    def seal(self, desk: Desk) -> None:
        run, round = self.context.view.run, desk.book.round
        self.waiting_for = "commitments"
        if not desk.is_due() or not self.is_my_turn():
            return
        self.propose(round, Seal(run=run.id, round=round, commitments=tuple(desk.commitments())))
        if self._canvass and (signatures := self._gather(self._canvass)):
            run.seal(self.context.account, round, self._canvass.motion.draft, signatures)
            self.context.wake.set()

    def audit(self, auditor: Auditor) -> None:
        auditor.board.gossip()
        for report in auditor.board.reports():
            self.casework.hear(report, auditor.desk.book, auditor.board.sealed.jobs)
        auditor.advance()

    def settle(self, settler: Settler, state: RunState, block: int) -> None:
        run, merge = self.context.view.run, settler.readiness()
        if isinstance(merge, str):
            self.waiting_for = merge
            return
        if self._canvass is None or self._is_outdated(self._canvass):
            proposal = settler.draft(merge, block) if self._ready_at is None or self.is_my_turn() else None
            if proposal is None and self._ready_at is None:
                self.waiting_for = "miners, or funds to pay them"
            if proposal is None or not self.is_my_turn():
                return
            self.propose(state.round, proposal)
        assert self._canvass
        if (signatures := self._gather(self._canvass)) and isinstance(self._canvass.draft, Proposal):
            run.settle(self.context.account, settler.outcome(self._canvass.draft).settlement, signatures)
            self.context.wake.set()

    def _is_outdated(self, canvass: Canvass) -> bool:
        """A proposal that someone refuses is drafted again if more has been heard since."""
        assert self.auditor and self.desk and isinstance(canvass.draft, Proposal)
        heard = tuple(self.auditor.board.reports()), tuple(self.desk.tickets())
        is_old = time.monotonic() - canvass.began > self.context.spec.timing.turn_seconds
        return bool(canvass.reasons) and (is_old or heard != (canvass.draft.reports, canvass.draft.tickets))

    def is_my_turn(self) -> bool:
        """Turns rotate by round. They only save gas: any number may propose, and the chain keeps the first."""
        assert self.state
        addresses = [member.address for member in self.context.view.committee()]
        place = (addresses.index(self.context.address) - self.state.round) % len(addresses)
        self._ready_at = self._ready_at or time.monotonic()
        self.waiting_for = "the proposer"
        return time.monotonic() - self._ready_at >= place * self.context.spec.timing.turn_seconds

    def propose(self, round: int, draft: Seal | Proposal) -> None:
        run = self.context.view.run
        if self._canvass and self._canvass.draft == draft:
            return
        if isinstance(draft, Seal):
            signer = partial(run.seal_signer, round, draft.hash())
        else:
            assert self.state and self._settler
            signer = partial(run.settlement_signer, self.state.seal, self._settler.outcome(draft).settlement)
        self._canvass = Canvass(self.context, round, draft, signer)
        self.drafts[self._canvass.motion.draft] = self._canvass.encoded
        while len(self.drafts) > KEPT_DRAFTS:
            self.drafts.popitem(last=False)

    def _gather(self, canvass: Canvass) -> list[bytes] | None:
        """A quorum's signatures, unless someone's are already on their way through the chain's confirmations."""
        me = self.context.address
        if me not in canvass.signatures:
            canvass.count(me, self._vote_on(canvass.draft, me))
        for validator, refusal in canvass.ask():
            self._learn(validator, refusal)
        signatures = canvass.quorum()
        if signatures is None:
            self.waiting_for = "signatures: " + "; ".join(sorted(set(canvass.reasons.values())))
            return None
        self.waiting_for, head = "confirmations", self.context.view.run.state()
        return signatures if self.state and (head.round, head.seal) == (self.state.round, self.state.seal) else None

    def _learn(self, validator: str, refusal: Vote) -> None:
        assert self.desk
        desk = self.desk
        if refusal.commitments:
            self._errands.poll(validator, partial(_gather_all, desk, refusal.commitments, validator))
        if self.auditor:
            self.auditor.board.post_all(refusal.reports)
        for ticket in refusal.tickets:
            with suppress(GradmintError):
                desk.take_ticket(ticket)

    def vote(self, motion: Motion) -> Vote:
        view, proposer = self.context.view, motion.signer()
        peer = next((peer for peer in view.peers() if peer.member.address == proposer), None)
        if peer is None or motion.run != view.run.id:
            raise CheckFailed("the motion is not from a validator of this run")
        self.desk_for(motion.round)
        kind = Seal if motion.subject is Subject.SEAL else Proposal
        return self._vote_on(kind.decode(peer.draft(motion.draft)), peer.member.address)

    def _vote_on(self, draft: Seal | Proposal, proposer: str) -> Vote:
        if isinstance(draft, Seal):  # without the lock, since it fetches from the proposer
            return vote_on_seal(self.context, self.desk_for(draft.round), draft, proposer)
        with self._lock:
            if self._settler is None:
                return Vote(reason="the seal is not confirmed here yet")
            return self._settler.vote(draft)

    def desk_for(self, round: int) -> Desk:
        """A caller may have seen a block that this validator hasn't, so it looks before saying no."""
        if (self.desk is None or self.desk.book.round < round) and self._lock.acquire(timeout=1):
            try:
                if self.state is None or self.state.round < round:
                    self.follow()
            finally:
                self._lock.release()
        desk = self.desk
        if desk is None or desk.book.round < round:
            raise Unreachable(f"this validator has not seen round {round} open yet")
        if desk.book.round > round:
            raise CheckFailed(f"round {round} is over")
        return desk

    def status(self) -> RunStatus:
        desk, state = self.desk, self.state
        phase = (
            "starting" if state is None else "closed" if state.closed else "auditing" if self.auditor else "training"
        )
        return RunStatus(
            run=self.context.view.run.id.number,
            round=state.round if state else 0,
            phase=phase,
            seats=len(desk.seats) if desk else 0,
            commitments=len(desk.commitments()) if desk else 0,
            waiting_for=self.waiting_for,
        )


def _gather_all(desk: Desk, commitments: tuple[Commitment, ...], holder: str) -> None:
    for commitment in commitments:
        desk.check_commitment(commitment)
        desk.gather(commitment, holder)
