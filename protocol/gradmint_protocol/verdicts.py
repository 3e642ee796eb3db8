"""What each settlement decided about each miner, and the one account of a job's pay that everyone is shown."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.merkle import MerkleTree
from gradmint_protocol.records import NOBODY, Address, Amount, Count, Digest, MiningKey, Record


class Outcome(StrEnum):
    # Of the round's job.
    MERGED = "merged"
    PASSED = "passed"  # a newcomer's: paid, but not merged
    HELD = "held"
    FRAUD = "fraud"
    ABSENT = "absent"
    VOID = "void"
    # Of a whole stint.
    REPLAYING = "replaying"
    VESTED = "vested"
    SLASHED = "slashed"


STINT_OUTCOMES = frozenset({Outcome.REPLAYING, Outcome.VESTED, Outcome.SLASHED})


class Verdict(Record):
    """`pay` is the job's or, for VESTED and SLASHED, the stint's. `lost` is a replay's fee or a forfeited bond."""

    round: Count
    miner: MiningKey
    wallet: Address
    first_round: Count
    outcome: Outcome
    reason: str = ""
    tokens: Count = 0
    pay: Amount = 0
    lost: Amount = 0
    vests_round: Count = 0
    auditor: Address = NOBODY
    evidence: Digest = ZERO_HASH


class Verdicts(Record):
    version: Literal[1] = 1
    verdicts: tuple[Verdict, ...]

    def tree(self) -> MerkleTree:
        return MerkleTree(verdict.encode() for verdict in self.verdicts)


class VerdictProof(Record):
    verdict: Verdict
    proof: tuple[Digest, ...]


class JobPay(Record):
    """`pay` is what the job has paid or will pay."""

    job: Verdict
    state: Literal["vesting", "paid", "unpaid"]
    pay: Amount
    why: str


def job_pay(job: Verdict, stint: Verdict | None, closed: bool = False) -> JobPay:
    """Explains a job, given the latest verdict on its stint, and whether its run will have no more."""
    if job.outcome in (Outcome.ABSENT, Outcome.VOID):
        return JobPay(job=job, state="unpaid", pay=0, why=job.reason)
    if stint and stint.outcome is Outcome.SLASHED:
        return JobPay(job=job, state="unpaid", pay=0, why=f"forfeited in round {stint.round}: {stint.reason}")
    if stint and stint.outcome is Outcome.VESTED:
        pay = job.pay * stint.pay // (stint.pay + stint.lost) if stint.lost else job.pay
        fee = ", less the fee for the replay that a missing opening forced" if stint.lost else ""
        return JobPay(job=job, state="paid", pay=pay, why=f"vested in round {stint.round}{fee}")
    if closed:
        return JobPay(job=job, state="unpaid", pay=0, why="the run was abandoned before it vested")
    why = f"vests in round {job.vests_round}"
    if stint:
        why = f"vests once its replay ({stint.reason}) has passed, in round {job.vests_round} at the earliest"
    return JobPay(job=job, state="vesting", pay=job.pay, why=why)


def explain_pay(verdicts: Iterable[Verdict], closed: bool = False) -> list[JobPay]:
    """Every job among `verdicts`, which come in the order that they were settled."""
    jobs, stints = [], {}
    for verdict in verdicts:
        if verdict.outcome in STINT_OUTCOMES:
            stints[verdict.miner, verdict.first_round] = verdict
        else:
            jobs.append(verdict)
    return [job_pay(job, stints.get((job.miner, job.first_round)), closed) for job in jobs]
