"""One validator's spot checks of a sealed round, and the report that it signs."""

import time

from gradmint_protocol.draws import own_link, spot_draw
from gradmint_protocol.hashing import ZERO_HASH, Hash
from gradmint_protocol.reports import Doubt, Doubted, Evidence, Pass, Report
from gradmint_validator.board import Board
from gradmint_validator.casework import Casework
from gradmint_validator.context import Context
from gradmint_validator.desk import Desk
from gradmint_validator.tasks import SpotCheck


class Auditor:
    def __init__(
        self, context: Context, desk: Desk, board: Board, casework: Casework, public_loss: float | None
    ) -> None:
        self.context, self.desk, self.board, self.casework = context, desk, board, casework
        self._public_loss = public_loss
        book, secret = desk.book, context.secret
        anchor = book.anchors.get(context.address)
        link = own_link(secret, book.run, anchor.round, book.round) if anchor and anchor.covers(book.round) else None
        self.report = Report(
            run=book.run,
            round=book.round,
            seal=board.sealed.seal,
            auditor=context.address,
            serial=0,
            link=link,
            anchor=own_link(secret, book.run, book.round, book.round),
        )
        self._taken: dict[bytes, tuple[str, Hash, float]] = {}
        self._checks: dict[bytes, SpotCheck] = {}
        self.found: dict[bytes, Pass | Doubted] = {}

    def advance(self) -> None:
        """Checks the jobs that have come to this validator, then posts whatever is new."""
        for miner in self.board.tally().undecided:
            if (
                miner not in self._taken
                and miner not in self.found
                and self.board.has_turn(miner, self.context.address)
            ):
                self._take(miner)
        for miner in self._taken.keys() - self.found.keys():
            if finding := self.check(miner, *self._taken[miner]):
                self.found[miner] = finding
        self.casework.advance(self.desk.book.round)
        self.publish()

    def _take(self, miner: bytes) -> None:
        """A job keeps the first draw revealed for it, so withholding an opening can't win the miner another."""
        order, me = self.board.sealed.auditors[miner], self.context.address
        earlier = order[: order.index(me) + 1] if me in order else []
        links = {auditor: self.report.link if auditor == me else self.board.link_of(auditor) for auditor in earlier}
        drawn = next(((auditor, link) for auditor, link in links.items() if link), None)
        if self.board.sealed.jobs[miner].update == ZERO_HASH:
            self.found[miner] = Doubted(miner=miner, doubt=Doubt.DIVERGED)
        elif drawn is None:
            self.found[miner] = Doubted(miner=miner, doubt=Doubt.NO_DRAW)
        else:
            self._taken[miner] = *drawn, time.monotonic()

    def check(self, miner: bytes, drawn_by: str, link: Hash, asked_at: float) -> Pass | Doubted | None:
        commitment = self.board.sealed.jobs[miner]
        opening = self.desk.ask_to_open(commitment, spot_draw(link, self.board.sealed.seal, miner))
        if opening is None:
            is_late = time.monotonic() - asked_at > self.context.spec.timing.opening_seconds
            return Doubted(miner=miner, doubt=Doubt.NO_OPENING) if is_late else None
        if miner not in self._checks:
            self._checks[miner] = SpotCheck(commitment=commitment, opening=opening, public_loss=self._public_loss)
        result = self.context.compute(self._checks[miner])
        if result is None or result.error:
            return None
        if result.fraud:
            self.casework.accuse(Evidence(commitments=(commitment,), opening=opening))
            return Doubted(miner=miner, doubt=Doubt.MISMATCH)
        if result.doubt:
            return Doubted(miner=miner, doubt=result.doubt)
        return Pass(miner=miner, drawn_by=drawn_by, link=link, opening=opening, proof=result.proof)

    def publish(self) -> None:
        report = self.report.but(
            passes=tuple(found for found in self.found.values() if isinstance(found, Pass)),
            doubts=tuple(found for found in self.found.values() if isinstance(found, Doubted)),
            replays=tuple(self.casework.replayed),
            rechecking=self.casework.rechecking(),
            confirmed=tuple(self.casework.confirmed),
        )
        # After a restart, peers may still hold a report of ours with a higher serial.
        posted = next((each for each in self.board.reports() if each.auditor == report.auditor), None)
        if report != posted:
            self.report = report.but(serial=posted.serial + 1 if posted else 1).signed(self.context.secret)
            self.board.post(self.report)
