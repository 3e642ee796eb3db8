"""The validators' reports on a sealed round, as far as this one has heard them, and whose turn each job is."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from gradmint_network.api import KnownReports, Reports
from gradmint_protocol.errors import CheckFailed
from gradmint_protocol.hashing import Hash
from gradmint_protocol.reports import Report
from gradmint_protocol.tally import SealedRound, Tally, count_reports
from gradmint_validator.context import Context
from gradmint_validator.errands import Errands


@dataclass(frozen=True)
class _Posted:
    report: Report
    hash: Hash
    doubted: frozenset[bytes]


class Board:
    def __init__(self, context: Context, sealed: SealedRound) -> None:
        self._context, self.sealed, self.began = context, sealed, time.monotonic()
        self._posted: dict[str, _Posted] = {}
        self._errands = Errands()
        self._tally: tuple[object, Tally] | None = None
        self.version = 0

    def post(self, report: Report) -> None:
        """Of two reports with one serial the same one wins everywhere, so signing both splits nobody."""
        known = self._posted.get(report.auditor)
        if known and known.report == report:
            return
        self.sealed.check_report(report, self._context.view.committee())
        posted = _Posted(report, report.hash(), frozenset(doubted.miner for doubted in report.doubts))
        if not known or (known.report.serial, known.hash) < (report.serial, posted.hash):
            self._posted = self._posted | {report.auditor: posted}  # readers on other threads keep a whole copy
            self.version += 1

    def post_all(self, reports: tuple[Report, ...]) -> None:
        for report in reports:
            with suppress(CheckFailed):
                self.post(report)

    def reports(self) -> list[Report]:
        members = {member.address for member in self._context.view.committee()}
        return [posted.report for auditor, posted in sorted(self._posted.items()) if auditor in members]

    def newer_than(self, known: KnownReports) -> Reports:
        return Reports(reports=tuple(p.report for p in self._posted.values() if p.hash not in known.hashes))

    def gossip(self) -> None:
        known = KnownReports(round=self.sealed.book.round, hashes=tuple(p.hash for p in self._posted.values()))

        def wake_for_news(answer: object) -> None:
            if isinstance(answer, Reports) and answer.reports:
                self._context.wake.set()

        for peer in self._context.view.peers():
            answer = self._errands.poll(peer.member.address, partial(peer.reports, known), wake_for_news)
            if isinstance(answer, Reports):
                self.post_all(answer.reports)

    def tally(self) -> Tally:
        committee = self._context.view.committee()
        if self._tally is None or self._tally[0] != (self.version, committee):
            self._tally = (self.version, committee), count_reports(self.sealed, self.reports(), committee)
        return self._tally[1]

    def link_of(self, validator: str) -> Hash | None:
        return self._posted[validator].report.link if validator in self._posted else None

    def has_turn(self, miner: bytes, validator: str) -> bool:
        """Whether each auditor before this one has doubted the job or run out of time."""
        timing, order = self._context.spec.timing, self.sealed.auditors[miner]
        allowed, is_waiting = 0.0, False
        for earlier in order[: order.index(validator)] if validator in order else order:
            if earlier in self._posted and miner in self._posted[earlier].doubted:
                allowed += timing.opening_seconds
            else:
                allowed += timing.audit_seconds if self.link_of(earlier) else timing.turn_seconds
                is_waiting = True
        return not is_waiting or time.monotonic() - self.began > allowed
