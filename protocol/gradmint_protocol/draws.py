"""Who audits what. Every draw comes from a link that its validator fixed before the work was committed.

A validator's links form a hash chain, indexed by round. Each report that gets settled anchors a fresh chain, so none
runs out, and no two runs share one. Revealing a round's link also reveals those of the rounds that it missed, so
staying silent can't re-roll a draw.
"""

from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction

from gradmint_protocol.chain import Member, RunId, Terms
from gradmint_protocol.hashing import Hash, derive, digest
from gradmint_protocol.records import MILLION, Count, Digest, Record

CHAIN_ROUNDS = 4096
# From this rate up, validators' own draws would cost over two replays a stint. Dealing out a certain one costs less.
CERTAIN_FROM = Fraction(2, 5)


class Anchor(Record):
    round: Count
    value: Digest

    def covers(self, round: int) -> bool:
        return 0 < round - self.round <= CHAIN_ROUNDS

    def admits(self, link: Hash, round: int) -> bool:
        return self.covers(round) and earlier_link(link, round - self.round) == self.value


def earlier_link(link: Hash, rounds: int) -> Hash:
    for _ in range(rounds):
        link = digest(link)
    return link


def own_link(secret: bytes, run: RunId, anchor_round: int, round: int) -> Hash:
    """The link for `round` of the chain anchored in `anchor_round`. The link for that round itself is the anchor."""
    return earlier_link(derive("hash chain", secret, run.encode(), anchor_round), CHAIN_ROUNDS - round + anchor_round)


def happens(chance: Fraction, randomness: bytes) -> bool:
    return int.from_bytes(randomness) * chance.denominator < chance.numerator << 256


def stake_share(committee: Sequence[Member], addresses: Collection[str]) -> Fraction:
    total = sum(member.stake for member in committee)
    return Fraction(sum(member.stake for member in committee if member.address in addresses), total or 1)


def is_quorum(committee: Sequence[Member], addresses: Collection[str]) -> bool:
    return stake_share(committee, addresses) > Fraction(2, 3)


def includes_honest(committee: Sequence[Member], addresses: Collection[str]) -> bool:
    return stake_share(committee, addresses) > Fraction(1, 3)


def deal(members: Iterable[Member], randomness: bytes) -> list[str]:
    """The members in a random order, each as likely to come next as its stake is large."""
    left, order = list(members), []
    stake = sum(member.stake for member in left)
    while len(left) > 1:
        point = int.from_bytes(derive("deal", randomness, len(left))) % stake
        for index, member in enumerate(left):
            point -= member.stake
            if point < 0:
                order.append(left.pop(index).address)
                stake -= member.stake
                break
    return order + [member.address for member in left]


def spot_draw(link: Hash, seal: Hash, miner: bytes) -> Hash:
    return derive("spot check", link, seal, miner)


def drawn_step(draw: Hash, steps: int) -> int:
    return int.from_bytes(derive("step", draw)) % steps


def drawn_within(draw: Hash, costs: Sequence[int], budget: int) -> list[int]:
    """Indices of items whose costs add up to `budget` on average. Each has a chance, and cheap ones are certain."""
    chosen, left = [], Fraction(budget)
    for done, index in enumerate(sorted(range(len(costs)), key=costs.__getitem__)):
        share = left / (len(costs) - done)
        if costs[index] <= share or happens(share / costs[index], derive("item", draw, index)):
            chosen.append(index)
        left -= min(share, Fraction(costs[index]))
    return sorted(chosen)


def full_bond(terms: Terms, pay: int) -> int:
    """The bond at which the replay rate reaches the floor. No stint reserves more."""
    return -(-terms.replay_factor * pay * MILLION // terms.replay_floor_ppm)


def replay_rate(terms: Terms, pay: int, bond: int) -> Fraction:
    """The least chance that an honest validator replays a stint."""
    by_bond = Fraction(terms.replay_factor * pay, bond) if bond else Fraction(1)
    rate = max(by_bond, Fraction(terms.replay_floor_ppm, MILLION))
    return rate if rate < CERTAIN_FROM else Fraction(1)


def replay_chance(rate: Fraction, share: Fraction) -> Fraction:
    """One validator's chance, such that any third of the stake together reaches `rate`.

    Chances that sum to rate / (1 - rate) all miss with probability at most exp(-rate / (1 - rate)) <= 1 - rate.
    """
    if rate == 1 or share >= Fraction(1, 3):
        return rate
    return min(Fraction(1), 3 * share * rate / (1 - rate))


def draws_replay(link: Hash, miner: bytes, first_round: int, chance: Fraction) -> bool:
    """The seal is left out: the link is secret until the stint is over, and a proposer could grind a seal."""
    return happens(chance, derive("replay", link, miner, first_round))


def recheck_chance(recheck_ppm: int, share_of_peers: Fraction) -> Fraction:
    """One peer's chance of checking an auditor's pass again, so that all miss it with 1 - `recheck_ppm` exactly.

    That holds however they split their stake. Nobody else repeats this draw, so a float will do.
    """
    return Fraction(1 - (1 - recheck_ppm / MILLION) ** float(share_of_peers))
