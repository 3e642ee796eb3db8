"""Drafts a round's settlement, and votes on anyone's."""

import time
from contextlib import suppress

from gradmint_contracts.state import RunState
from gradmint_network.api import Vote
from gradmint_protocol.draws import is_quorum
from gradmint_protocol.errors import CheckFailed, GradmintError
from gradmint_protocol.hashing import ZERO_HASH, Hash
from gradmint_protocol.reports import Merge, Proposal
from gradmint_protocol.settlement import Settled, check_proposal, settle
from gradmint_protocol.tally import Tally
from gradmint_training.public_model import MergeInputs, updates_of
from gradmint_validator.auditor import Auditor
from gradmint_validator.merging import Merging
from gradmint_validator.slices import slices_for

# For this many turns a proposal must hold the newest reports. After that a validator that keeps signing new ones could
# be stalling the round, so a signer insists only on its own findings.
STRICT_TURNS = 3


class Settler:
    def __init__(self, auditor: Auditor, state: RunState) -> None:
        self._auditor, self._state = auditor, state
        self._context, self._desk, self._board = auditor.context, auditor.desk, auditor.board
        self._sealed, self._book = auditor.board.sealed, auditor.desk.book
        self._outcomes: dict[bytes, Settled] = {}
        self._merging: Merging | None = None
        self._scratch: set[bytes] = set()
        self._strict_until: float | None = None

    def obstacle(self) -> str | None:
        """Why this validator would sign no settlement at all just now."""
        timing, casework, now = self._context.spec.timing, self._auditor.casework, time.monotonic()
        if casework.is_judging(self._book.round) and now - self._board.began < 2 * timing.audit_seconds:
            return "an accusation to be recomputed"
        if not self._sealed.jobs and self._book.next_sequence:
            # Windows are counted in rounds, so empty ones mustn't rush by.
            is_trained = self._book.progress >= self._context.spec.work.rounds
            if now - self._desk.began < timing.idle_seconds:
                return "the last pay to vest, since training is done" if is_trained else "miners"
            if is_trained or not self._desk.tickets():
                if casework.is_busy():
                    return "replays"
                is_rechecked = any(report.rechecking for report in self._board.reports())
                if is_rechecked and now - self._desk.began < timing.job_seconds:
                    return "a validator that is checking a pass again"
        return None

    def _merge(self, tally: Tally) -> Merge | None:
        book, updates = self._book, updates_of(tally.mergeable(self._sealed))
        inputs = MergeInputs(model=book.model, outer=book.outer, updates=updates)
        context = self._context
        if self._merging is None or self._merging.inputs != inputs:
            slices = slices_for(len(updates)) if context.dispatcher.is_shared else 1
            self._merging = Merging(inputs, slices, context.compute, context.store.put)
        merge = self._merging.result()
        for blob in self._merging.scratch - self._scratch:
            context.journal.note_disposable(Hash(blob), "scratch", book.round)
            self._scratch.add(blob)
        return merge

    def outcome(self, proposal: Proposal) -> Settled:
        name = proposal.hash()
        if name not in self._outcomes:
            self._outcomes = {
                name: settle(self._context.spec, self._sealed, proposal, self._state.summary or ZERO_HASH)
            }
        return self._outcomes[name]

    def readiness(self) -> Merge | str:
        """The round's merge, or what is still awaited. Every validator asks, so that all have it when they vote."""
        reports, tally = self._board.reports(), self._board.tally()
        if not is_quorum(self._context.view.committee(), {report.auditor for report in reports}):
            return "reports from a quorum of validators"
        if tally.undecided:
            return f"{len(tally.undecided)} spot checks"
        return self.obstacle() or self._merge(tally) or "the merge"

    def draft(self, merge: Merge, block: int) -> Proposal | None:
        """None if a settlement would change nothing that matters."""
        book, view = self._book, self._context.view
        proposal = Proposal(
            facts=view.run.facts(book.block, block),
            reports=tuple(self._board.reports()),
            tickets=tuple(self._desk.tickets()),
            merge=merge,
        )
        after = self.outcome(proposal)
        moves = book.roster or book.resting or book.has_open_work() or after.book.roster or after.settlement.orders
        return proposal if moves or after.book.closed else None

    def vote(self, proposal: Proposal) -> Vote:
        context, board = self._context, self._board
        tally = check_proposal(self._sealed, proposal)
        self._check_facts(proposal)
        board.post_all(proposal.reports)
        for report in proposal.reports:
            self._auditor.casework.hear(report, self._book, self._sealed.jobs)
        for ticket in proposal.tickets:
            with suppress(GradmintError):
                self._desk.take_ticket(ticket)
        if reason := self.obstacle():
            return Vote(reason=f"waiting for {reason}")
        if reason := self._omission(proposal, tally):
            return Vote(reason=reason, reports=tuple(board.reports()))
        serials = {ticket.miner: ticket.serial for ticket in proposal.tickets}
        if lacking := [t for t in self._desk.tickets(self._tickets_due()) if serials.get(t.miner, -1) < t.serial]:
            return Vote(reason="it lacks tickets", tickets=tuple(lacking))
        merge = self._merge(tally)
        if merge is None:
            return Vote(reason="waiting for the merge")
        if merge != proposal.merge:
            raise CheckFailed("the proposal's model is not the one that its updates give")
        settled = self.outcome(proposal)
        for blob in settled.blobs:
            context.store.put(blob)
        return Vote(signature=context.view.run.sign_settlement(context.account, self._state.seal, settled.settlement))

    def _tickets_due(self) -> float:
        """Tickets that came later may be left out, or a stream of them could keep any proposal from passing."""
        if self._book.roster:
            return self._board.began
        return time.monotonic() - self._context.spec.timing.turn_seconds / 2

    def _check_facts(self, proposal: Proposal) -> None:
        view, block = self._context.view, proposal.facts.block
        if not self._state.settled_block <= block <= view.look()[0]:
            raise CheckFailed("the proposal's block is too old, or not confirmed here yet")
        if view.run.facts(self._book.block, block) != proposal.facts:
            raise CheckFailed("the proposal misreports the chain")

    def _omission(self, proposal: Proposal, tally: Tally) -> str | None:
        included = {report.auditor: report for report in proposal.reports}
        members = {member.address for member in proposal.facts.committee}
        if any(report.auditor in members - included.keys() for report in self._board.reports()):
            return "it leaves out a validator's report"
        self._strict_until = (
            self._strict_until or time.monotonic() + STRICT_TURNS * self._context.spec.timing.turn_seconds
        )
        newest = (report for report in self._board.reports() if report.auditor in members)
        if time.monotonic() < self._strict_until and any(report != included[report.auditor] for report in newest):
            return "it holds an outdated report"
        mine = included.get(self._context.address)
        if mine is None or not set(self._auditor.casework.confirmed) <= set(mine.confirmed):
            return "it leaves out a fraud confirmed here"
        if self._auditor.casework.replayed and not mine.replays:
            return "it leaves out the replays done here"
        if not all(self._board.has_turn(miner, auditor) for miner, auditor in tally.passed.items()):
            return "a job was passed out of turn"
        return None
