"""What validators tell one another after the seal."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from gradmint_protocol.chain import MAX_VALIDATORS, Facts, RunId
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.messages import Commitment, Opening, Ticket
from gradmint_protocol.records import Address, Count, Digest, MiningKey, Record
from gradmint_protocol.signing import FromValidator
from gradmint_protocol.spec import MAX_STINT_JOBS


class Doubt(StrEnum):
    """Why a job is held for a replay. None of these slashes."""

    NO_OPENING = "no usable opening arrived"
    NO_DRAW = "its auditors had no link to draw with"
    MISMATCH = "an auditor recomputed other bits"
    DIVERGED = "the job diverged"
    MOVED = "the view moved further than its steps allow"
    LOSS = "the checked loss is implausible"
    ODD = "the update disagrees sharply with its peers'"


class Pass(Record):
    """A spot check that held. `proof` hashes the recomputed gradient's bytes under the auditor's address."""

    miner: MiningKey
    drawn_by: Address
    link: Digest
    opening: Opening
    proof: Digest


class Doubted(Record):
    miner: MiningKey
    doubt: Doubt


class Replayed(Record):
    """A replay that held. `proof` hashes the stint's last momentum under the auditor's address."""

    miner: MiningKey
    first_round: Count
    commitment: Digest = Field(description="That of the last job replayed.")
    proof: Digest


class ReportName(Record):
    auditor: Address
    round: Count


class Vouch(ReportName):
    """Points to a pass in a signed report."""

    report: Digest
    by_replay: bool


class Evidence(Record):
    """A recipe for recomputing a mismatch from blobs alone.

    With an opening, the last commitment is spot-checked; without one, all are replayed. It accuses the miner or, if
    it has a `vouch`, the auditor who passed the work.
    """

    version: Literal[1] = 1
    commitments: Annotated[tuple[Commitment, ...], Field(min_length=1, max_length=MAX_STINT_JOBS)]
    opening: Opening | None = None
    vouch: Vouch | None = None

    @property
    def stint(self) -> tuple[bytes, int]:
        seat = self.commitments[-1].job.seat
        return seat.miner, seat.first_round


class Report(FromValidator):
    """One validator's findings so far in a round. A later serial replaces an earlier one."""

    run: RunId
    round: Count
    seal: Digest
    auditor: Address
    serial: Count
    link: Digest | None
    anchor: Digest
    passes: tuple[Pass, ...] = ()
    doubts: tuple[Doubted, ...] = ()
    replays: tuple[Replayed, ...] = ()
    rechecking: tuple[ReportName, ...] = Field(
        default=(), description="Settled reports with a pass that this validator is still checking again."
    )
    confirmed: tuple[Evidence, ...] = Field(
        default=(), description="Failures that this validator has recomputed itself."
    )


class Merge(Record):
    """The next model. `download` is all zeros if no update went into it."""

    model: Digest
    outer: Digest = ZERO_HASH
    download: Digest = ZERO_HASH
    download_bytes: Count = 0
    odd: tuple[MiningKey, ...] = ()
    eval_loss: float | None


class Proposal(Record):
    """All the inputs of one settlement. Its outputs follow from them and the book alone."""

    version: Literal[1] = 1
    facts: Facts
    reports: Annotated[tuple[Report, ...], Field(max_length=MAX_VALIDATORS)]
    tickets: tuple[Ticket, ...]
    merge: Merge
