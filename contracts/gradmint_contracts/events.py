"""Every event of the three contracts, under its name there. Amounts are those that really moved."""

from gradmint_protocol.records import Address, Amount, Count, Digest, MiningKey, Record


class Event(Record):
    block: Count
    index: Count  # within the block
    block_hash: Digest
    transaction: Digest


class Transfer(Event):
    """From NOBODY: genesis or minted. To NOBODY: burned."""

    sender: Address
    receiver: Address
    amount: Amount


class Approval(Event):
    owner: Address
    spender: Address
    amount: Amount


class Joined(Event):
    """`stake` is the whole of it, with any that was waiting to be withdrawn."""

    validator: Address
    stake: Amount
    url: str


class StakeAdded(Event):
    validator: Address
    amount: Amount


class UrlChanged(Event):
    validator: Address
    url: str


class Left(Event):
    validator: Address
    unlocks_at: Count


class StakeWithdrawn(Event):
    validator: Address
    amount: Amount


class RunEvent(Event):
    run: Count


class RunCreated(RunEvent):
    creator: Address
    spec: Digest


class Funded(RunEvent):
    funder: Address
    amount: Amount


class Voted(RunEvent):
    validator: Address
    amount: Amount


class Reserved(RunEvent):
    """`amount` more of the emission."""

    amount: Amount


class Refunded(RunEvent):
    funder: Address
    amount: Amount


class Sealed(RunEvent):
    round: Count
    seal: Digest


class Settled(RunEvent):
    """Follows the events of its orders."""

    round: Count
    summary: Digest
    model: Digest
    verdicts_root: Digest
    roster_root: Digest
    pay_root: Digest
    pay_total: Amount
    minted: Amount


class Closed(RunEvent):
    abandoned: bool


class Bonded(RunEvent):
    wallet: Address
    own: Amount
    granted: Amount


class UnbondRequested(RunEvent):
    wallet: Address


class BondReleased(RunEvent):
    wallet: Address
    own: Amount
    granted: Amount


class MinerSlashed(RunEvent):
    """`round` is the settlement's. What burned is own + granted + retained - bounty."""

    wallet: Address
    round: Count
    evidence: Digest
    own: Amount
    granted: Amount
    retained: Amount
    beneficiary: Address
    bounty: Amount


class ValidatorSlashed(RunEvent):
    validator: Address
    round: Count
    evidence: Digest
    amount: Amount


class Challenged(RunEvent):
    challenger: Address
    number: Count
    miner: MiningKey
    round: Count
    deposit: Amount


class ChallengeClosed(RunEvent):
    challenger: Address
    number: Count
    fee: Amount
    returned: Amount


class Claimed(RunEvent):
    wallet: Address
    to: Address
    amount: Amount
