"""What a miner says, and what it is told."""

from functools import lru_cache
from itertools import count
from typing import Annotated, Literal

from eth_hash.auto import keccak
from pydantic import Field

from gradmint_protocol.chain import RunId
from gradmint_protocol.hashing import ZERO_HASH, derive
from gradmint_protocol.records import Address, Count, Digest, MiningKey, Record, Signature
from gradmint_protocol.signing import DOMAIN_NAME, DOMAIN_VERSION, FromMiner, FromValidator, recover, sign_hash

Positive = Annotated[int, Field(ge=1, le=1 << 12)]
FOREVER = 2**63 - 1


class Delegation(Record):
    """A wallet lets a machine's key sign work against its bond. The key can't move funds."""

    wallet: Address
    miner: MiningKey
    last_round: Count
    signature: Signature


def _typed_hash(run: RunId, miner: bytes, last_round: int) -> bytes:
    """EIP-712, so that a hardware wallet can show what it signs."""
    domain = keccak(
        keccak(b"EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
        + keccak(DOMAIN_NAME.encode())
        + keccak(DOMAIN_VERSION.encode())
        + run.chain.to_bytes(32)
        + int(run.contract, 16).to_bytes(32)
    )
    kind = keccak(b"Delegation(uint256 run,bytes32 miner,uint256 lastRound)")
    return keccak(b"\x19\x01" + domain + keccak(kind + run.number.to_bytes(32) + miner + last_round.to_bytes(32)))


def delegate(run: RunId, wallet_secret: bytes, miner: bytes, last_round: int = FOREVER) -> Delegation:
    statement = _typed_hash(run, miner, last_round)
    signature = sign_hash(wallet_secret, statement)
    return Delegation(
        wallet=str(recover(statement, signature)), miner=miner, last_round=last_round, signature=signature
    )


@lru_cache(maxsize=1 << 17)
def delegation_holds(run: RunId, delegation: Delegation) -> bool:
    # Wallets write the recovery id as 27 or 28.
    signature = delegation.signature[:64] + bytes(last % 27 for last in delegation.signature[64:])
    return recover(_typed_hash(run, delegation.miner, delegation.last_round), signature) == delegation.wallet


class Ticket(FromMiner):
    """Asks for a seat in the round after `round`, and expires when `round` is settled."""

    run: RunId
    round: Count
    serial: Count
    delegation: Delegation
    size: Positive
    lanes: Positive
    continues: bool = Field(description="The miner holds the state that the next job of its stint needs.")
    skips: bool = Field(default=False, description="The miner won't commit in `round`, so nobody should wait for it.")
    leaves: bool = Field(default=False, description="The miner wants no seat after all.")
    work: Count = 0

    @property
    def miner(self) -> bytes:
        return self.delegation.miner


def _is_work(run: RunId, round: int, miner: bytes, nonce: int, bits: int) -> bool:
    attempt = derive("seat", run.chain, run.contract, run.number, round, miner, nonce)
    return int.from_bytes(attempt[:4]) >> (32 - bits) == 0


def find_work(run: RunId, round: int, miner: bytes, bits: int) -> int:
    return next(nonce for nonce in count() if _is_work(run, round, miner, nonce, bits))


def has_work(ticket: Ticket, bits: int) -> bool:
    return _is_work(ticket.run, ticket.round, ticket.miner, ticket.work, bits)


class Seat(Record):
    """A miner's place on one round's roster."""

    miner: MiningKey
    wallet: Address
    size: Positive
    lanes: Positive
    first_round: Count
    last_round: Count
    shard: Count = Field(description="The job's first place in the run's one stream of sequences.")
    previous: Digest = Field(default=ZERO_HASH, description="The trace of the stint's job before this one.")
    bonded: bool


class SeatProof(Record):
    seat: Seat
    proof: tuple[Digest, ...]


class Job(Record):
    """All that decides a job's bits. With the blobs that it names, anyone can recompute them."""

    run: RunId
    spec: Digest
    round: Count
    progress: Count = Field(description="Rounds that have changed the model so far.")
    model: Digest
    seat: Seat


class Commitment(FromMiner):
    job: Job
    trace: Digest
    update: Digest = Field(description="All zeros if the job diverged.")

    @property
    def miner(self) -> bytes:
        return self.job.seat.miner

    def blobs(self) -> list[Digest]:
        return [blob for blob in (self.trace, self.update) if blob != ZERO_HASH]


class Receipt(FromValidator):
    """A promise to sign no seal without this commitment."""

    commitment: Digest


class Seal(Record):
    """Every commitment of a round. Its hash goes on chain before anything is drawn."""

    version: Literal[1] = 1
    run: RunId
    round: Count
    commitments: tuple[Commitment, ...]


class Opening(FromMiner):
    """A miner's answer to the spot check that `draw` picks. The blob `contents` holds the view and the state."""

    commitment: Digest
    draw: Digest
    contents: Digest
