"""Which stints a settlement sends to be replayed, by whom, and what the replayers earn.

A validator knows its own links, so it could draw its own miners' stints for fees that cost it nothing. Fees therefore
come out of a credit, which grows only with the replays that it is dealt or can expect to draw.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from fractions import Fraction
from functools import cache

from gradmint_protocol.book import Book, Cause, Fee, Stint
from gradmint_protocol.chain import Facts
from gradmint_protocol.draws import (
    Anchor,
    deal,
    draws_replay,
    earlier_link,
    includes_honest,
    is_quorum,
    replay_chance,
    replay_rate,
    stake_share,
)
from gradmint_protocol.enrolment import may_go_on, spare_funds
from gradmint_protocol.fees import DEPOSIT_REPLAYS, fee_limit, replay_fee
from gradmint_protocol.hashing import Hash, derive
from gradmint_protocol.reports import Report
from gradmint_protocol.spec import Spec

# Credit for this many times the expected draws, so that an honest validator's run of bad luck is still paid.
CREDIT_MARGIN = 2


def patience_rounds(spec: Spec, jobs: int) -> int:
    """After this long without a verdict every validator replays, so that a silent one can't keep pay from vesting."""
    return max(spec.terms.window_rounds, 2 * jobs)


class Replays:
    """`announce` hears of each stint when its first replay starts, with the reason."""

    def __init__(
        self, spec: Spec, book: Book, facts: Facts, reports: Sequence[Report], announce: Callable[[Stint, str], None]
    ) -> None:
        self.spec, self.book, self.facts, self.reports, self._announce = spec, book, facts, reports, announce
        self.committee = facts.committee
        heard = {report.auditor for report in reports}
        self._present = [member for member in self.committee if member.address in heard]
        book.credit = {member.address: book.credit.get(member.address, 0) for member in self.committee}

    def draw(self) -> None:
        book = self.book
        # Just after the committee changes, too few may have links for the rate to hold.
        can_draw = is_quorum(self.committee, {report.auditor for report in self.reports if report.link})
        by_chance = []
        for stint in book.stints:
            if stint.jobs and stint.last_round <= book.round:
                rate = replay_rate(self.spec.terms, stint.jobs * self.spec.job_pay(stint.size), stint.own_bond)
                if stint.last_round == book.round and (rate == 1 or not can_draw):
                    why = "its own bond is too small to spare it" if rate == 1 else "too few validators could draw"
                    self.force(stint, Cause.DRAWN, why)
                elif rate < 1:
                    by_chance.append((stint, rate))
        for report in self.reports:
            if report.link:
                self._draw_for(report.auditor, report.link, by_chance)
            book.anchors[report.auditor] = Anchor(round=book.round, value=report.anchor)

    def _draw_for(self, validator: str, link: Hash, stints: Iterable[tuple[Stint, Fraction]]) -> None:
        """For the stints that have reached their last round since this validator was last heard."""
        book, share = self.book, stake_share(self.committee, {validator})
        heard = book.anchors[validator].round
        link_of = cache(lambda round: earlier_link(link, book.round - round))
        for stint, rate in stints:
            if heard < stint.last_round:
                chance = replay_chance(rate, share)
                book.credit[validator] += CREDIT_MARGIN * self._fee(stint) * chance.numerator // chance.denominator
                if draws_replay(link_of(stint.last_round), *stint.key, chance):
                    self._start(stint, Cause.DRAWN, "drawn at random")
                    stint.replayers = tuple(sorted({*stint.replayers, validator}))

    def hold(self, suspected: Collection[tuple[bytes, int]]) -> None:
        """A stint that an honest validator has found false must not vest while a quorum catches up."""
        for stint in self.book.stints if suspected else ():
            if stint.key in suspected and not includes_honest(self.committee, stint.replayers):
                self.force(stint, Cause.HELD, "held: validators recomputed other bits")

    def force(self, stint: Stint, cause: Cause, reason: str) -> None:
        """Ends the stint, and has enough validators replay it that one of them is honest."""
        self._start(stint, cause, reason)
        replayers = set(stint.replayers)
        for address in deal(self._present, derive("replayers", self.book.model, *stint.key)):
            if includes_honest(self.committee, replayers):
                break
            replayers.add(address)
        self._assign(stint, replayers)

    def record(self) -> None:
        book = self.book
        awaited = {stint.key: stint for stint in book.stints if not stint.is_replayed}
        spare = spare_funds(self.spec, book, self.facts.funds, (s for s in book.stints if may_go_on(book, s)))
        limits = {member.address: fee_limit(self.spec, member.stake) for member in self.committee}
        for report in self.reports:
            auditor = report.auditor
            for replayed in report.replays:
                stint = awaited.get((replayed.miner, replayed.first_round))
                if stint and replayed.commitment == stint.commitment and stint.awaits(auditor):
                    stint.passed += (auditor,)
                    fee = max(0, min(spare, self._fee(stint), limits[auditor], book.credit[auditor]))
                    book.fees.append(Fee(round=book.round, auditor=auditor, amount=fee, first_round=stint.first_round))
                    book.credit[auditor] -= fee
                    spare -= fee
        for stint in awaited.values():
            if includes_honest(self.committee, stint.passed):
                stint.replayers = stint.passed
            elif not stint.is_replayed and book.round >= stint.replay_round + patience_rounds(self.spec, stint.jobs):
                self._assign(stint, {*stint.replayers, *(member.address for member in self.committee)})

    def _start(self, stint: Stint, cause: Cause, reason: str) -> None:
        if stint.is_replayed:
            stint.replay_round = self.book.round
        if stint.cause is None:
            self._announce(stint, reason)
        if stint.cause in (None, Cause.CHALLENGED):  # work that is caught anyway earns no bounty
            stint.cause = cause

    def _assign(self, stint: Stint, replayers: set[str]) -> None:
        """However many seats a stake is split into, they share the same fees."""
        for address in replayers.difference(stint.replayers):
            self.book.credit[address] += self._fee(stint) * min(DEPOSIT_REPLAYS, len(replayers)) // len(replayers)
        stint.replayers = tuple(sorted(replayers))

    def _fee(self, stint: Stint) -> int:
        return replay_fee(self.spec, stint.jobs, stint.size)
