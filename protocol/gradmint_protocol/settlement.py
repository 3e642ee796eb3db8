"""One settlement, as a pure function of the book, the seal and a proposal. Every signer computes it for itself."""

from dataclasses import dataclass

from gradmint_protocol.book import Book, Summary
from gradmint_protocol.bookkeeper import Bookkeeper
from gradmint_protocol.chain import MAX_ORDERS, Order, OrderKind, Settlement
from gradmint_protocol.draws import is_quorum
from gradmint_protocol.enrolment import check_ticket, enrol
from gradmint_protocol.errors import CheckFailed
from gradmint_protocol.hashing import ZERO_HASH, Hash, digest
from gradmint_protocol.reports import Proposal
from gradmint_protocol.spec import Spec
from gradmint_protocol.tally import SealedRound, Tally, count_reports
from gradmint_protocol.verdicts import Outcome, Verdicts


@dataclass(frozen=True)
class Settled:
    book: Book
    verdicts: Verdicts
    summary: Summary
    settlement: Settlement
    blobs: list[bytes]  # what a signer must store, for others to follow the run


def check_proposal(sealed: SealedRound, proposal: Proposal) -> Tally:
    """All that can be checked without the chain, a clock or any training."""
    if sealed.flaw:
        raise CheckFailed(sealed.flaw)
    committee = proposal.facts.committee
    auditors = [report.auditor for report in proposal.reports]
    if auditors != sorted(set(auditors)) or not is_quorum(committee, auditors):
        raise CheckFailed("the proposal needs one report each, in order, from a quorum")
    for report in proposal.reports:
        sealed.check_report(report, committee)
    if len({ticket.miner for ticket in proposal.tickets}) != len(proposal.tickets):
        raise CheckFailed("the proposal has two tickets from one miner")
    for ticket in proposal.tickets:
        check_ticket(sealed.book, ticket)
    tally = count_reports(sealed, proposal.reports, committee)
    if tally.undecided:
        raise CheckFailed(f"{len(tally.undecided)} jobs have no verdict yet")
    return tally


def _binds(order: Order) -> bool:
    """Once a run has closed, bonds and deposits come out with no order. Only slashes and fees need one."""
    return order.kind is not OrderKind.RELEASE_BOND and (order.kind is not OrderKind.CLOSE_CHALLENGE or order.own > 0)


def _take_orders(book: Book) -> list[Order]:
    """Anyone can cause empty orders for the price of gas, so they go last and can't keep a run open."""
    queue = sorted(book.orders, key=lambda order: 0 if _binds(order) else 1 if order.own or order.granted else 2)
    book.orders = queue[MAX_ORDERS:]
    return queue[:MAX_ORDERS]


def settle(spec: Spec, sealed: SealedRound, proposal: Proposal, previous: Hash) -> Settled:
    tally, facts, merge = check_proposal(sealed, proposal), proposal.facts, proposal.merge
    book = Book.decode(sealed.book.encode())
    keeper = Bookkeeper(spec, book, facts, proposal.reports)

    keeper.take_bondings()
    keeper.record_jobs(sealed, tally, odd=set(merge.odd))
    keeper.replays.draw()
    keeper.slash(tally.proven)
    keeper.replays.hold(tally.suspected)
    keeper.take_challenges()
    keeper.replays.record()
    keeper.vest()
    keeper.vest_fees()
    keeper.release_bonds()

    book.model, book.outer = merge.model, merge.outer
    book.progress += merge.download != ZERO_HASH
    enrol(spec, book, proposal.tickets, sealed.jobs, facts.funds)
    orders = _take_orders(book)
    book.closed = book.progress >= spec.work.rounds and not (book.stints or book.fees or any(map(_binds, book.orders)))
    if book.closed:
        book.orders = []
    book.round, book.block, book.committee = book.round + 1, facts.block, facts.committee

    verdicts = Verdicts(verdicts=tuple(keeper.verdicts))
    blobs = [proposal.encode(), book.encode(), verdicts.encode()]
    summary = Summary(
        round=sealed.book.round,
        previous=previous,
        seal=sealed.seal,
        proposal=digest(blobs[0]),
        book=digest(blobs[1]),
        verdicts=digest(blobs[2]),
        verdicts_root=verdicts.tree().root,
        model=merge.model,
        download=merge.download,
        download_bytes=merge.download_bytes,
        progress=book.progress,
        eval_loss=merge.eval_loss,
        training_tokens=sum(verdict.tokens for verdict in keeper.verdicts if verdict.outcome is Outcome.MERGED),
    )
    settlement = Settlement(
        round=summary.round,
        summary=summary.hash(),
        model=merge.model,
        verdicts_root=summary.verdicts_root,
        roster_root=book.roster_tree().root,
        pay_root=book.pay_tree().root,
        pay_total=book.pay_total,
        closes=book.closed,
        orders=tuple(orders),
    )
    return Settled(book, verdicts, summary, settlement, [*blobs, summary.encode()])
