"""How a settlement moves money: pay, slashes, challenges and vesting. One method for each, in their order."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from gradmint_protocol.book import Book, Cause, Fee, Stint
from gradmint_protocol.chain import Challenge, Facts, Order, OrderKind
from gradmint_protocol.enrolment import steady_bond
from gradmint_protocol.fees import challenge_deposit, fee_limit, replay_fee, spot_fee
from gradmint_protocol.hashing import Hash
from gradmint_protocol.records import MILLION, NOBODY
from gradmint_protocol.replays import Replays, patience_rounds
from gradmint_protocol.reports import Doubt, Evidence, Report
from gradmint_protocol.spec import Spec
from gradmint_protocol.tally import SealedRound, Tally
from gradmint_protocol.verdicts import Outcome, Verdict

ABSENCE_REST_ROUNDS = 1
FRAUD_REST_ROUNDS = 8


class Bookkeeper:
    def __init__(self, spec: Spec, book: Book, facts: Facts, reports: Sequence[Report]) -> None:
        self.spec, self.book, self.facts, self.reports = spec, book, facts, reports
        self.stints = {stint.key: stint for stint in book.stints}
        self.verdicts: list[Verdict] = []
        self.replays = Replays(spec, book, facts, reports, lambda stint, why: self._note(stint, Outcome.REPLAYING, why))

    def take_bondings(self) -> None:
        for bonding in self.facts.bondings:
            account = self.book.account(bonding.wallet)
            account.own += bonding.own
            account.granted += bonding.granted
            account.leaving |= bonding.leaves

    def record_jobs(self, sealed: SealedRound, tally: Tally, odd: Collection[bytes]) -> None:
        frauds = {evidence.stint for evidence in tally.proven if not evidence.vouch}
        limits = {member.address: fee_limit(self.spec, member.stake) for member in self.facts.committee}
        # A fee, even of nothing, keeps a report open to a slash.
        fees = Counter({report.auditor: 0 for report in self.reports if report.passes})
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
                fees[auditor] += min(spot_fee(self.spec, seat.size), limits[auditor])
            if outcome is Outcome.HELD:
                stint.owes_fee = doubt is Doubt.NO_OPENING
                self.replays.force(stint, Cause.HELD, f"held: {doubt}")
        first_round = min((seat.first_round for seat in self.book.roster), default=self.book.round)
        for auditor, amount in sorted(fees.items()):
            self.book.fees.append(Fee(round=self.book.round, auditor=auditor, amount=amount, first_round=first_round))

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
        own = min(account.own, stint.own_bond)
        retained, granted = stint.own_bond - own, stint.granted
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
            is_open = stint and stint.is_challengeable(self.facts.committee)
            if stint and is_open and challenge.deposit >= challenge_deposit(self.spec, stint):
                stint.challenge = challenge
                self.replays.force(stint, Cause.CHALLENGED, "challenged")
            else:
                self._close_challenge(challenge, kept=0)

    def vest(self) -> None:
        book, window = self.book, self.spec.terms.window_rounds
        for stint in book.stints:
            if stint.jobs == 0:
                del self.stints[stint.key]
            elif book.round >= stint.last_round + window and stint.is_replayed:
                self._pay_out(self.stints.pop(stint.key))
        book.stints = list(self.stints.values())

    def vest_fees(self) -> None:
        """Checking a pass again can take a replay, and convincing the others a second, so a fee waits for those."""
        book, checkers = self.book, defaultdict(set)
        for report in self.reports:
            for name in (*report.rechecking, *(evidence.vouch for evidence in report.confirmed if evidence.vouch)):
                checkers[name.round, name.auditor].add(report.auditor)
        unheard = {member.address for member in self.facts.committee} - {report.auditor for report in self.reports}
        patience = patience_rounds(self.spec, self.spec.work.stint_jobs)
        fees, book.fees = book.fees, []
        for fee in fees:
            waits_for = checkers[fee.round, fee.auditor] | unheard.intersection(fee.checkers)
            if book.round < fee.round + self.spec.terms.window_rounds + (patience if waits_for else 0):
                book.fees.append(fee.but(checkers=tuple(sorted(waits_for))))
            elif fee.amount:
                book.account(fee.auditor).released += fee.amount
                book.pay_total += fee.amount

    def _pay_out(self, stint: Stint) -> None:
        """All of a newcomer's pay goes to its bond; above the minimum, half does until replays reach the floor."""
        account = self.book.account(stint.wallet)
        fee = replay_fee(self.spec, stint.jobs, stint.size) if stint.owes_fee else 0
        pay = self._pay(stint) - fee
        to_minimum = min(pay, max(0, self.spec.pay.bond_per_size - account.bond))
        lacking = steady_bond(self.spec, stint.size) - account.own - account.retained - to_minimum
        to_floor = min((pay - to_minimum) // 2, max(0, lacking))
        account.retained += to_minimum + to_floor
        account.released += pay - to_minimum - to_floor
        self.book.pay_total += pay
        if stint.challenge:
            self._close_challenge(stint.challenge, kept=challenge_deposit(self.spec, stint))
        self._note(stint, Outcome.VESTED, "", pay=pay, lost=fee)

    def release_bonds(self) -> None:
        working = {stint.wallet for stint in self.book.stints}
        leaving = (wallet for wallet, account in self.book.accounts.items() if account.leaving)
        for wallet in sorted(wallet for wallet in leaving if wallet not in working):
            account = self.book.accounts.pop(wallet)
            order = Order(kind=OrderKind.RELEASE_BOND, account=wallet, own=account.own, granted=account.granted)
            self.book.orders.append(order)
            if earned := account.released + account.retained:
                self.book.account(wallet).released = earned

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
