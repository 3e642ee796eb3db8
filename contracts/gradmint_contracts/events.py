"""Every event of the three contracts, under its name there. Amounts are those that really moved."""

from collections.abc import Iterable

from gradmint_protocol.chain import Bonding, Challenge, Facts, Member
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


FACT_EVENTS = Bonded, UnbondRequested, Challenged


def facts_of(found: Iterable[Event], block: int, committee: tuple[Member, ...], funds: int) -> Facts:
    bondings, challenges = [], []
    for event in found:
        match event:
            case Bonded():
                bondings.append(Bonding(wallet=event.wallet, own=event.own, granted=event.granted))
            case UnbondRequested():
                bondings.append(Bonding(wallet=event.wallet, leaves=True))
            case Challenged():
                challenges.append(Challenge(**event.model_dump(include=set(Challenge.model_fields))))
    return Facts(block=block, committee=committee, funds=funds, bondings=tuple(bondings), challenges=tuple(challenges))
