"""How a settlement moves money: pay, replays, slashes, challenges and vesting. One method for each, in their order."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from gradmint_protocol.book import Book, Cause, Fee, Stint
from gradmint_protocol.chain import Challenge, Facts, Order, OrderKind
from gradmint_protocol.draws import (
    Anchor,
    deal,
    draws_replay,
    earlier_link,
    includes_honest,
    replay_chance,
    replay_rate,
    stake_share,
)
from gradmint_protocol.enrolment import may_go_on, spare_funds, steady_bond
from gradmint_protocol.hashing import Hash, derive
from gradmint_protocol.records import MILLION, NOBODY
from gradmint_protocol.reports import Doubt, Evidence, Report
from gradmint_protocol.spec import Spec
from gradmint_protocol.tally import SealedRound, Tally
from gradmint_protocol.verdicts import Outcome, Verdict

ABSENCE_REST_ROUNDS = 1
FRAUD_REST_ROUNDS = 8
# After this many rounds without a verdict every validator replays, so that a silent one can't keep pay from vesting.
REPLAY_PATIENCE_ROUNDS = 16
# A forced replay is done by validators with over a third of the stake, which with four takes two.
DEPOSIT_REPLAYS = 2


def replay_fee(spec: Spec, jobs: int, size: int) -> int:
    return jobs * spec.job_pay(size) * spec.pay.replay_fee_ppm // MILLION


def challenge_deposit(spec: Spec, stint: Stint) -> int:
    return DEPOSIT_REPLAYS * replay_fee(spec, stint.last_round - stint.first_round + 1, stint.size)


class Bookkeeper:
    def __init__(self, spec: Spec, book: Book, facts: Facts) -> None:
        self.spec, self.book, self.facts = spec, book, facts
        self.stints = {stint.key: stint for stint in book.stints}
        self.verdicts: list[Verdict] = []

    def take_bondings(self) -> None:
        for bonding in self.facts.bondings:
            account = self.book.account(bonding.wallet)
            account.own += bonding.own
            account.granted += bonding.granted
            account.leaving |= bonding.leaves

    def record_jobs(self, sealed: SealedRound, tally: Tally, odd: Collection[bytes]) -> None:
        frauds = {evidence.stint for evidence in tally.proven if not evidence.vouch}
        fees: Counter[str] = Counter()
        for seat in self.book.roster:
            stint = self.stints[seat.miner, seat.first_round]
            if seat.miner not in sealed.jobs:
                self._rest(stint, ABSENCE_REST_ROUNDS)
                if seat.miner in sealed.void:
                    self._note(stint, Outcome.VOID, "two different commitments were signed")
                else:
                    self._note(stint, Outcome.ABSENT, "no commitment arrived before the seal")
                continue
            stint.jobs, stint.commitment = stint.jobs + 1, sealed.commitment_hashes[seat.miner]
            pay, auditor = self.spec.job_pay(seat.size), tally.passed.get(seat.miner, NOBODY)
            doubt = Doubt.ODD if seat.miner in odd else tally.held.get(seat.miner)
            outcome = Outcome.HELD if doubt else Outcome.MERGED if seat.bonded else Outcome.PASSED
            if stint.key in frauds:
                outcome = Outcome.FRAUD
            self._note(stint, outcome, doubt or "", tokens=self.spec.work.tokens(seat.size), pay=pay, auditor=auditor)
            if auditor != NOBODY:
                fees[auditor] += pay * self.spec.pay.spot_fee_ppm // MILLION
            if outcome is Outcome.HELD:
                stint.owes_fee = doubt is Doubt.NO_OPENING
                self._force_replay(stint, Cause.HELD, f"held: {doubt}")
        self.book.fees += [Fee(round=self.book.round, auditor=a, amount=amount) for a, amount in sorted(fees.items())]

    def draw_replays(self, reports: Sequence[Report]) -> None:
        """Each validator draws for the stints that have reached their last round since it was last heard."""
        book = self.book
        for report in reports:
            if report.link:
                share, heard = stake_share(self.facts.committee, {report.auditor}), book.anchors[report.auditor].round
                for stint in book.stints:
                    if stint.jobs and heard < stint.last_round <= book.round:
                        link = earlier_link(report.link, book.round - stint.last_round)
                        rate = replay_rate(self.spec.terms, self._pay(stint), stint.bond)
                        if draws_replay(link, *stint.key, replay_chance(rate, share)):
                            self._start_replay(stint, Cause.DRAWN, "drawn at random", [report.auditor])
            book.anchors[report.auditor] = Anchor(round=book.round, value=report.anchor)

    def slash(self, proven: Sequence[Evidence]) -> None:
        for evidence in sorted(proven, key=lambda evidence: (evidence.opening is None, evidence.hash())):
            if vouch := evidence.vouch:
                kept = [fee for fee in self.book.fees if (fee.round, fee.auditor) != (vouch.round, vouch.auditor)]
                if len(kept) < len(self.book.fees):  # once for a report, however many of its passes were false
                    self.book.fees = kept
                    order = Order(kind=OrderKind.SLASH_VALIDATOR, account=vouch.auditor, reference=evidence.hash())
                    self.book.orders.append(order)
            elif evidence.stint in self.stints:
                self._forfeit(self.stints.pop(evidence.stint), evidence)
        self.book.stints = list(self.stints.values())

    def _forfeit(self, stint: Stint, evidence: Evidence) -> None:
        account = self.book.account(stint.wallet)
        own = min(account.own, stint.bond)
        retained = min(account.retained, stint.bond - own)
        granted = min(account.granted, stint.bond - own - retained)
        account.own -= own
        account.retained -= retained
        account.granted -= granted
        order = Order(
            kind=OrderKind.SLASH_MINER,
            account=stint.wallet,
            own=own,
            granted=granted,
            retained=retained,
            reference=evidence.hash(),
        )
        if stint.challenge:
            # A cheat that is already caught could otherwise challenge itself and get part of its bond back.
            if stint.cause is Cause.CHALLENGED and evidence.opening is None:
                bounty = own * self.spec.terms.bounty_ppm // MILLION
                order = order.but(beneficiary=stint.challenge.challenger, bounty=bounty)
            self._close_challenge(stint.challenge, kept=0)
        self.book.orders.append(order)
        self._rest(stint, FRAUD_REST_ROUNDS)
        found_by = "a spot check" if evidence.opening else "a replay"
        reason = f"{found_by} of round {evidence.commitments[-1].job.round} recomputed other bits"
        lost = own + retained + granted
        self._note(stint, Outcome.SLASHED, reason, pay=self._pay(stint), lost=lost, evidence=order.reference)

    def take_challenges(self) -> None:
        if not self.facts.challenges:
            return
        by_job = {(s.miner, s.first_round + job): s for s in self.book.stints for job in range(s.jobs)}
        for challenge in self.facts.challenges:
            stint = by_job.get((challenge.miner, challenge.round))
            if stint and stint.cause is None and challenge.deposit >= challenge_deposit(self.spec, stint):
                stint.challenge = challenge
                self._force_replay(stint, Cause.CHALLENGED, "challenged")
            else:
                self._close_challenge(challenge, kept=0)

    def record_replays(self, reports: Sequence[Report]) -> None:
        book = self.book
        spare = spare_funds(self.spec, book, self.facts.funds, (s for s in book.stints if may_go_on(book, s)))
        for report in reports:
            for replayed in report.replays:
                stint = self.stints.get((replayed.miner, replayed.first_round))
                if stint and replayed.commitment == stint.commitment and stint.awaits(report.auditor):
                    stint.passed += (report.auditor,)
                    fee = max(0, min(spare, replay_fee(self.spec, stint.jobs, stint.size)))
                    book.fees.append(Fee(round=book.round, auditor=report.auditor, amount=fee))
                    spare -= fee
        for stint in book.stints:
            if not self._is_cleared(stint) and book.round >= stint.replay_round + REPLAY_PATIENCE_ROUNDS:
                stint.replayers = tuple(sorted({*stint.replayers, *(m.address for m in self.facts.committee)}))
            elif self._is_cleared(stint) and includes_honest(self.facts.committee, stint.passed):
                stint.replayers = stint.passed

    def vest(self) -> None:
        book, window = self.book, self.spec.terms.window_rounds
        for stint in book.stints:
            if stint.jobs == 0:
                del self.stints[stint.key]
            elif book.round >= stint.last_round + window and self._is_cleared(stint):
                self._pay_out(self.stints.pop(stint.key))
        book.stints = list(self.stints.values())
        for fee in book.fees:
            if book.round >= fee.round + window:
                book.account(fee.auditor).released += fee.amount
                book.pay_total += fee.amount
        book.fees = [fee for fee in book.fees if book.round < fee.round + window]

    def _pay_out(self, stint: Stint) -> None:
        """All of a newcomer's pay goes to its bond; above the minimum, half does until replays reach the floor."""
        account = self.book.account(stint.wallet)
        fee = replay_fee(self.spec, stint.jobs, stint.size) if stint.owes_fee else 0
        pay = self._pay(stint) - fee
        to_minimum = min(pay, max(0, self.spec.pay.bond_per_size - account.bond))
        to_floor = min((pay - to_minimum) // 2, max(0, steady_bond(self.spec, stint.size) - account.bond - to_minimum))
        account.retained += to_minimum + to_floor
        account.released += pay - to_minimum - to_floor
        self.book.pay_total += pay
        if stint.challenge:
            self._close_challenge(stint.challenge, kept=challenge_deposit(self.spec, stint))
        self._note(stint, Outcome.VESTED, "", pay=pay, lost=fee)

    def release_bonds(self) -> None:
        working = {stint.wallet for stint in self.book.stints}
        for wallet, account in sorted(self.book.accounts.items()):
            if account.leaving and wallet not in working:
                order = Order(kind=OrderKind.RELEASE_BOND, account=wallet, own=account.own, granted=account.granted)
                self.book.orders.append(order)
                account.released += account.retained
                account.own = account.granted = account.retained = 0
                account.leaving = False

    def _is_cleared(self, stint: Stint) -> bool:
        return set(stint.replayers) <= set(stint.passed) or includes_honest(self.facts.committee, stint.passed)

    def _force_replay(self, stint: Stint, cause: Cause, reason: str) -> None:
        """Ends the stint, and has enough validators replay it that one of them is honest."""
        replayers: list[str] = []
        for address in deal(self.facts.committee, derive("replayers", self.book.model, *stint.key)):
            if not includes_honest(self.facts.committee, replayers):
                replayers.append(address)
        self._start_replay(stint, cause, reason, replayers)

    def _start_replay(self, stint: Stint, cause: Cause, reason: str, replayers: Sequence[str]) -> None:
        if stint.cause is None:
            stint.replay_round = self.book.round
            self._note(stint, Outcome.REPLAYING, reason)
        stint.cause = cause
        stint.replayers = tuple(sorted({*stint.replayers, *replayers}))

    def _close_challenge(self, challenge: Challenge, kept: int) -> None:
        number = Hash(challenge.number.to_bytes(32))
        order = Order(kind=OrderKind.CLOSE_CHALLENGE, account=challenge.challenger, own=kept, reference=number)
        self.book.orders.append(order)

    def _pay(self, stint: Stint) -> int:
        return stint.jobs * self.spec.job_pay(stint.size)

    def _rest(self, stint: Stint, rounds: int) -> None:
        self.book.resting[stint.miner.hex()] = self.book.round + rounds

    def _note(self, stint: Stint, outcome: Outcome, reason: str, **details: Any) -> None:
        self.verdicts.append(
            Verdict(
                round=self.book.round,
                miner=stint.miner,
                wallet=stint.wallet,
                first_round=stint.first_round,
                outcome=outcome,
                reason=str(reason),
                vests_round=stint.last_round + self.spec.terms.window_rounds,
                **details,
            )
        )
