"""Counts the validators' reports on a sealed round: which jobs passed, which are held, and who is proven false."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gradmint_protocol.book import Book
from gradmint_protocol.chain import Member
from gradmint_protocol.draws import deal, includes_honest, is_quorum, spot_draw
from gradmint_protocol.errors import CheckFailed
from gradmint_protocol.hashing import ZERO_HASH, Hash, derive
from gradmint_protocol.messages import Commitment, Seal
from gradmint_protocol.reports import Doubt, Evidence, Pass, Report


class SealedRound:
    """A round once its commitments are fixed. One with an empty roster is sealed from the start."""

    def __init__(self, book: Book, seal: Seal | None) -> None:
        self.book = book
        self.seal = seal.hash() if seal else ZERO_HASH
        self._sealed = seal
        self.jobs: dict[bytes, Commitment] = {}
        self.void: set[bytes] = set()
        for commitment in seal.commitments if seal else ():
            first = self.jobs.setdefault(commitment.miner, commitment)
            if first is not commitment and first.statement() != commitment.statement():
                self.void.add(commitment.miner)
        for miner in self.void:
            del self.jobs[miner]
        self._links: dict[tuple[str, Hash], bool] = {}

    @cached_property
    def flaw(self) -> str | None:
        """Why the seal can't be this round's. Checking takes a signature for each job, so it is done once."""
        book, seal = self.book, self._sealed
        if seal is None:
            return "the round has a roster, but no seal" if book.roster else None
        if (seal.run, seal.round) != (book.run, book.round):
            return "the seal is for another run or round"
        jobs = {seat.miner: book.job(seat) for seat in book.roster}
        if not all(each.job == jobs.get(each.miner) and each.is_signed_by(each.miner) for each in seal.commitments):
            return "the seal holds a commitment that no miner signed for this round"
        return None

    @cached_property
    def auditors(self) -> dict[bytes, list[str]]:
        """For each job, the validators that can draw for it, in the order that it passes to them."""
        book = self.book
        anchored = [
            m for m in book.committee if m.address in book.anchors and book.anchors[m.address].covers(book.round)
        ]
        return {miner: deal(anchored, derive("auditors", self.seal, miner)) for miner in self.jobs}

    @cached_property
    def commitment_hashes(self) -> dict[bytes, Hash]:
        return {miner: commitment.hash() for miner, commitment in self.jobs.items()}

    def is_link(self, validator: str, link: Hash) -> bool:
        if (validator, link) not in self._links:
            anchor = self.book.anchors.get(validator)
            self._links[validator, link] = anchor is not None and anchor.admits(link, self.book.round)
        return self._links[validator, link]

    def check_report(self, report: Report, committee: Sequence[Member]) -> None:
        if (report.run, report.round, report.seal) != (self.book.run, self.book.round, self.seal):
            raise CheckFailed("the report is for another run, round or seal")
        if report.auditor not in {member.address for member in committee} or report.signer() != report.auditor:
            raise CheckFailed("the report is not signed by a validator")
        if report.link and not self.is_link(report.auditor, report.link):
            raise CheckFailed("the report's link is not the one that its validator anchored")
        anchor = self.book.anchors.get(report.auditor)
        if not report.link and anchor and anchor.covers(self.book.round):
            raise CheckFailed("the report keeps back its link, and with it the draws of the rounds that it missed")
        if any(each.job.run != self.book.run for evidence in report.confirmed for each in evidence.commitments):
            raise CheckFailed("the report brings evidence from another run")
        for passes in (report.passes, report.replays):
            if len({(each.miner, getattr(each, "first_round", 0)) for each in passes}) != len(passes):
                raise CheckFailed("the report passes the same work twice")
        if not all(self._was_drawn(passed, report.auditor) for passed in report.passes):
            raise CheckFailed("the report passes a spot check that was not drawn")

    def _was_drawn(self, passed: Pass, auditor: str) -> bool:
        order = self.auditors.get(passed.miner, [])
        return (
            auditor in order
            and passed.drawn_by in order[: order.index(auditor) + 1]
            and self.is_link(passed.drawn_by, passed.link)
            and passed.opening.draw == spot_draw(passed.link, self.seal, passed.miner)
            and passed.opening.commitment == self.commitment_hashes[passed.miner]
        )


@dataclass
class Tally:
    passed: dict[bytes, str] = field(default_factory=dict)  # each job's auditor
    held: dict[bytes, Doubt] = field(default_factory=dict)
    undecided: list[bytes] = field(default_factory=list)
    proven: list[Evidence] = field(default_factory=list)
    suspected: set[tuple[bytes, int]] = field(default_factory=set)  # stints that an honest validator has found false

    def mergeable(self, sealed: SealedRound) -> list[Commitment]:
        return [job for miner, job in sorted(sealed.jobs.items()) if miner in self.passed and job.job.seat.bonded]


def count_reports(sealed: SealedRound, reports: Sequence[Report], committee: Sequence[Member]) -> Tally:
    """A slash takes a quorum. A hold takes over a third of the stake, so that no dishonest minority can force one."""
    confirmers: dict[Evidence, set[str]] = defaultdict(set)
    doubts: dict[bytes, dict[str, Doubt]] = defaultdict(dict)
    passers: dict[bytes, dict[str, str]] = defaultdict(dict)  # each with the validator whose draw it used
    accusers: dict[tuple[bytes, int], set[str]] = defaultdict(set)
    for report in sorted(reports, key=lambda report: report.auditor):
        for passed in report.passes:
            passers[passed.miner][report.auditor] = passed.drawn_by
        for doubted in report.doubts:
            doubts[doubted.miner][report.auditor] = doubted.doubt
        for evidence in report.confirmed:
            confirmers[evidence].add(report.auditor)
            if not evidence.vouch:
                miner, first_round = evidence.stint
                accusers[evidence.stint].add(report.auditor)
                if miner in sealed.jobs and sealed.jobs[miner].job.seat.first_round == first_round:
                    doubts[miner][report.auditor] = Doubt.MISMATCH

    tally = Tally(
        proven=[evidence for evidence, who in confirmers.items() if is_quorum(committee, who)],
        suspected={stint for stint, who in accusers.items() if includes_honest(committee, who)},
    )
    for miner, order in sealed.auditors.items():
        if miner in doubts and includes_honest(committee, doubts[miner]):
            # Only a missing opening costs the miner anything, so an honest validator must have said so.
            missed = {auditor for auditor, doubt in doubts[miner].items() if doubt is Doubt.NO_OPENING}
            others = (doubt for doubt in doubts[miner].values() if doubt is not Doubt.NO_OPENING)
            tally.held[miner] = Doubt.NO_OPENING if includes_honest(committee, missed) else next(others)
        elif counted := _counted(passers.get(miner, {}), doubts.get(miner, {}), order, committee):
            tally.passed[miner] = min(counted, key=order.index)
        else:
            tally.undecided.append(miner)
    return tally


def _counted(
    passers: dict[str, str], doubters: Collection[str], order: list[str], committee: Sequence[Member]
) -> list[str]:
    """Failing one auditor's draw must not win a job a later auditor's, unless an honest validator has passed it."""
    if not doubters or includes_honest(committee, passers):
        return list(passers)
    last_draw = next((place for place, auditor in enumerate(order) if auditor in doubters), len(order))
    return [auditor for auditor, drawn_by in passers.items() if order.index(drawn_by) <= last_draw]
