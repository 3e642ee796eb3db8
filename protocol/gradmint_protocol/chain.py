"""What passes between the rules and the contracts."""

from enum import IntEnum

from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.records import NOBODY, Address, Amount, Count, Digest, MiningKey, Record

MAX_ORDERS = 32
MAX_VALIDATORS = 64


class RunId(Record):
    """Every signed message names its run in full, so that it means nothing on another chain or deployment."""

    chain: Count
    contract: Address
    number: Count


class Terms(Record):
    """The numbers that decide whether cheating pays. The contract checks them when a run is created."""

    replay_factor: Count
    replay_floor_ppm: Count
    bounty_ppm: Count
    window_rounds: Count


class Member(Record):
    address: Address
    stake: Amount
    url: str


class Bonding(Record):
    """Tokens added to a wallet's bond in one run, or its request to take the whole bond out."""

    wallet: Address
    own: Amount = 0
    granted: Amount = 0
    leaves: bool = False


class Challenge(Record):
    number: Count
    challenger: Address
    miner: MiningKey
    round: Count
    deposit: Amount


class Facts(Record):
    """The chain as of `block`, and what happened to the run since the block of the settlement before."""

    block: Count
    committee: tuple[Member, ...]
    funds: Amount
    bondings: tuple[Bonding, ...] = ()
    challenges: tuple[Challenge, ...] = ()


class OrderKind(IntEnum):
    SLASH_MINER = 1
    SLASH_VALIDATOR = 2
    RELEASE_BOND = 3
    CLOSE_CHALLENGE = 4


class Order(Record):
    """A movement of bonds, stakes or deposits that a settlement carries out.

    SLASH_MINER burns `own`, `granted` and `retained`, less a `bounty` out of `own` for `beneficiary`.
    SLASH_VALIDATOR burns the network's fixed share of the account's stake. Both name their evidence in `reference`.
    RELEASE_BOND returns `own` to the account and `granted` to the run's creator.
    CLOSE_CHALLENGE adds `own` of the deposit numbered `reference` to the run's funds, and returns the rest.
    """

    kind: OrderKind
    account: Address
    own: Amount = 0
    granted: Amount = 0
    retained: Amount = 0
    beneficiary: Address = NOBODY
    bounty: Amount = 0
    reference: Digest = ZERO_HASH


class Settlement(Record):
    """What a quorum signs to end a round. `summary` addresses everything else that the round made public."""

    round: Count
    summary: Digest
    model: Digest
    verdicts_root: Digest
    roster_root: Digest
    pay_root: Digest
    pay_total: Amount
    closes: bool = False
    orders: tuple[Order, ...] = ()


class PayLeaf(Record):
    """A wallet's vested pay in one run: all ever `released` to it, and what is `retained` as bond for now."""

    wallet: Address
    released: Amount
    retained: Amount

    def leaf(self) -> bytes:
        return b"".join(word.to_bytes(32, "big") for word in (int(self.wallet, 16), self.released, self.retained))


class PayProof(Record):
    pay: PayLeaf
    proof: tuple[Digest, ...]
