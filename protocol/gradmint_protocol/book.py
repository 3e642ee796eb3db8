"""The book: all that validators must agree on between two rounds of a run. Each settlement fixes its hash on chain."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

from pydantic import ConfigDict, Field

from gradmint_protocol.chain import Challenge, Member, Order, PayLeaf, RunId
from gradmint_protocol.draws import Anchor, includes_honest
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.merkle import MerkleTree
from gradmint_protocol.messages import Job, Seat
from gradmint_protocol.records import Address, Amount, Count, Digest, MiningKey, Record
from gradmint_protocol.spec import Spec

BOOK_LIMIT_BYTES = 1 << 30
SUMMARY_LIMIT_BYTES = 4096


class Entry(Record):
    """A settlement edits these, in its own copy of the book."""

    model_config = ConfigDict(frozen=False)


class Account(Entry):
    own: Amount = 0
    granted: Amount = 0
    retained: Amount = 0
    released: Amount = 0
    leaving: bool = False

    @property
    def bond(self) -> int:
        return self.own + self.granted + self.retained


class Cause(StrEnum):
    DRAWN = "drawn"
    HELD = "held"
    CHALLENGED = "challenged"


class Stint(Entry):
    """A stint whose pay has not vested. It has `jobs` consecutive jobs so far."""

    miner: MiningKey
    wallet: Address
    size: Count
    first_round: Count
    last_round: Count
    bond: Amount
    granted: Amount = Field(default=0, description="The part of `bond` that is a grant.")
    jobs: Count = 0
    commitment: Digest = Field(default=ZERO_HASH, description="That of its latest job.")
    cause: Cause | None = None
    owes_fee: bool = False
    replay_round: Count = 0
    replayers: tuple[Address, ...] = ()
    passed: tuple[Address, ...] = ()
    challenge: Challenge | None = None

    @property
    def key(self) -> tuple[bytes, int]:
        return self.miner, self.first_round

    @property
    def own_bond(self) -> int:
        """What the miner itself stands to lose. Only this lowers its replay rate, or cheating on a grant would pay."""
        return self.bond - self.granted

    @property
    def is_replayed(self) -> bool:
        """Whether no replay of it is awaited."""
        return all(validator in self.passed for validator in self.replayers)

    def awaits(self, validator: str) -> bool:
        return validator in self.replayers and validator not in self.passed

    def is_challengeable(self, committee: Sequence[Member]) -> bool:
        """A minority's draw is no bar, or a validator could shield a cheat by drawing its stint."""
        return not self.challenge and not includes_honest(committee, self.replayers)


class Fee(Record):
    """An auditor's pay for one report's spot checks, or for one replay. It vests once they can't be checked again."""

    round: Count
    auditor: Address
    amount: Amount
    first_round: Count = Field(description="The earliest round that checking it again may have to replay.")
    checkers: tuple[Address, ...] = Field(default=(), description="Who was last heard to be questioning its report.")


class Book(Entry):
    version: Literal[1] = 1
    run: RunId
    spec: Digest
    round: Count = Field(default=0, description="The open round.")
    progress: Count = 0
    model: Digest
    outer: Digest = ZERO_HASH
    block: Count
    committee: tuple[Member, ...] = ()
    anchors: dict[Address, Anchor] = Field(default={})
    next_sequence: Count = 0
    roster: tuple[Seat, ...] = ()
    resting: dict[str, Count] = Field(
        default={}, description="The settlement at which each mining key may enrol again."
    )
    stints: list[Stint] = Field(default=[])
    accounts: dict[Address, Account] = Field(default={})
    fees: list[Fee] = Field(default=[])
    credit: dict[Address, Amount] = Field(default={}, description="The replay fees that each validator may still earn.")
    orders: list[Order] = Field(default=[], description="Decided, and waiting for room in a settlement.")
    pay_total: Amount = 0
    closed: bool = False

    def account(self, wallet: str) -> Account:
        if wallet not in self.accounts:
            self.accounts[wallet] = Account()
        return self.accounts[wallet]

    def job(self, seat: Seat) -> Job:
        return Job(run=self.run, spec=self.spec, round=self.round, progress=self.progress, model=self.model, seat=seat)

    def pay_leaves(self) -> list[PayLeaf]:
        return [
            PayLeaf(wallet=wallet, released=account.released, retained=account.retained)
            for wallet, account in sorted(self.accounts.items())
            if account.released or account.retained
        ]

    def pay_tree(self) -> MerkleTree:
        return MerkleTree(pay.leaf() for pay in self.pay_leaves())

    def roster_tree(self) -> MerkleTree:
        return MerkleTree(seat.encode() for seat in self.roster)

    def oldest_open_round(self) -> int:
        """The earliest that an audit may still have to recompute."""
        return min([self.round, *(stint.first_round for stint in self.stints), *(fee.first_round for fee in self.fees)])

    def has_open_work(self) -> bool:
        return bool(self.stints or self.fees or self.orders)


def first_book(run: RunId, spec: Spec, created_block: int) -> Book:
    """Round 0 has no jobs: its settlement seats the first miners."""
    return Book(run=run, spec=spec.hash(), model=spec.first_model, block=max(0, created_block - 1))


class Summary(Record):
    """The small head of a settled round. The chain holds its hash, and it holds the hashes of all the rest."""

    version: Literal[1] = 1
    round: Count
    previous: Digest
    seal: Digest
    proposal: Digest
    book: Digest
    verdicts: Digest
    verdicts_root: Digest
    model: Digest
    download: Digest
    download_bytes: Count
    progress: Count
    eval_loss: float | None
    training_tokens: Count
