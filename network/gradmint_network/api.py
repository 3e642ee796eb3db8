"""The bodies of a validator's HTTP interface that are not protocol messages themselves."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Self

from pydantic import Base64Bytes, Field

from gradmint_protocol.chain import RunId
from gradmint_protocol.hashing import digest
from gradmint_protocol.messages import Commitment, Receipt, Ticket
from gradmint_protocol.records import Address, Count, Digest, Record, Signature
from gradmint_protocol.reports import Report
from gradmint_protocol.signing import FromValidator
from gradmint_protocol.verdicts import VerdictProof

SMALL_BYTES = 1 << 16
ENCLOSED_BYTES = 20 << 10  # two of them, in base64, fit in a request
LARGE_BYTES = 1 << 28


def run_path(number: int | str) -> str:
    return f"/v1/runs/{number}"


class Submission(Record):
    """`holder` is a validator that already has the blobs, so that a home link carries them only once.

    Small blobs are `enclosed`, and so is the next round's `ticket`, which saves a round trip for each.
    """

    commitment: Commitment
    holder: Address | None = None
    ticket: Ticket | None = None
    enclosed: Annotated[tuple[Base64Bytes, ...], Field(max_length=2)] = ()

    @classmethod
    def of(cls, commitment: Commitment, blobs: Iterable[bytes], ticket: Ticket, holder: str | None = None) -> Self:
        small = (blob for blob in blobs if len(blob) <= ENCLOSED_BYTES and digest(blob) in commitment.blobs())
        return cls(commitment=commitment, holder=holder, ticket=ticket).but(enclosed=() if holder else tuple(small))


class Intake(Record):
    """Upload what is `missing`, then ask again."""

    missing: tuple[Digest, ...] = ()
    receipt: Receipt | None = None
    has_ticket: bool = False


class OpeningRequest(Record):
    commitment: Digest
    draw: Digest


class MinerVerdicts(Record):
    verdicts: tuple[VerdictProof, ...]


class Subject(StrEnum):
    SEAL = "seal"
    SETTLEMENT = "settlement"


class Motion(FromValidator):
    """Asks for a signature. The receiver fetches the seal or proposal itself, so no stranger can send a large body."""

    run: RunId
    round: Count
    subject: Subject
    draft: Digest


class Vote(Record):
    """A signature, or the reason for none with whatever the proposer seems to lack."""

    signature: Signature | None = None
    reason: str = ""
    commitments: tuple[Commitment, ...] = ()
    tickets: tuple[Ticket, ...] = ()
    reports: tuple[Report, ...] = ()


class KnownReports(Record):
    round: Count
    hashes: tuple[Digest, ...]


class Reports(Record):
    reports: tuple[Report, ...]
