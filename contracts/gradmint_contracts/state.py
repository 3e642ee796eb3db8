"""What the chain holds about a run."""

from typing import NamedTuple

from gradmint_protocol.chain import Terms
from gradmint_protocol.hashing import Hash
from gradmint_protocol.records import Address, Amount, Count, Digest, Record


class RunState(Record):
    creator: Address
    spec: Digest
    terms: Terms
    created_block: Count
    round: Count  # the open one, which is also the number of settlements
    seal: Digest | None  # of the open round
    summary: Digest | None  # of the last settlement
    settled_block: Count  # of the last settlement; before the first, created_block
    model: Digest
    roster_root: Digest
    verdicts_root: Digest
    pay_root: Digest
    pay_total: Amount
    paid_out: Amount  # of pay_total: claimed or burned
    escrow: Amount  # all ever put in by funders and as challenge fees
    reserved: Amount  # all ever reserved from the emission
    minted: Amount  # of reserved
    active_at: Count  # the Unix time from which the dead timeout runs
    facts_block: Count  # the last block with a bonding or a challenge
    closed: bool

    @property
    def funds(self) -> int:
        return self.escrow + self.reserved


class RoundRecord(NamedTuple):
    """Each is None until it happens."""

    seal: Hash | None
    summary: Hash | None
    block: int | None


class Position(Record):
    """A wallet in one run. `funded` is what it put into escrow, until that is refunded."""

    own: Amount
    granted: Amount
    leaving: bool
    claimed: Amount
    nonce: Count
    funded: Amount
