"""What validators earn for audits, and what a challenge costs."""

from gradmint_protocol.book import Stint
from gradmint_protocol.records import MILLION
from gradmint_protocol.spec import Spec

# What the contract burns of a validator's stake.
VALIDATOR_SLASH_PPM = 10_000
# A forced replay is done by validators with over a third of the stake, which with four takes two. More share two fees.
DEPOSIT_REPLAYS = 2


def spot_fee(spec: Spec, size: int) -> int:
    return spec.job_pay(size) * spec.pay.spot_fee_ppm // MILLION


def replay_fee(spec: Spec, jobs: int, size: int) -> int:
    return jobs * spec.job_pay(size) * spec.pay.replay_fee_ppm // MILLION


def fee_limit(spec: Spec, stake: int) -> int:
    """The most that one pass earns: half of what passing it without computing loses on average."""
    return stake * VALIDATOR_SLASH_PPM * spec.pay.recheck_ppm // (2 * MILLION * MILLION)


def challenge_deposit(spec: Spec, stint: Stint) -> int:
    return DEPOSIT_REPLAYS * replay_fee(spec, stint.last_round - stint.first_round + 1, stint.size)
