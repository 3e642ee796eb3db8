import math
from collections import Counter
from fractions import Fraction
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradmint_protocol import draws, shards
from gradmint_protocol.chain import Member
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import ZERO_HASH, derive
from gradmint_protocol.merkle import MerkleTree, leaf_hash, proves
from gradmint_protocol.messages import Seat
from gradmint_protocol.records import NOBODY
from support.rules import RUN, make_spec

TERMS = make_spec().terms
TRIALS = [derive("trial", number) for number in range(4000)]


def committee(stakes):
    return [Member(address=f"0x{index:040x}", stake=stake, url="") for index, stake in enumerate(stakes)]


def is_near(hits, chance):
    return abs(hits - chance * len(TRIALS)) <= 4 * math.sqrt(len(TRIALS) * chance * (1 - chance))


def test_an_anchor_admits_one_link_for_each_round_that_it_covers():
    def link(round, anchored=10, run=RUN):
        return draws.own_link(b"secret", run, anchored, round)

    anchor, last = draws.Anchor(round=10, value=link(10)), 10 + draws.CHAIN_ROUNDS
    assert anchor.admits(link(11), 11) and anchor.admits(link(last), last)
    assert draws.earlier_link(link(15), 3) == link(12)
    assert not anchor.admits(link(10), 10) and not anchor.admits(link(11), 12) and not anchor.covers(last + 1)
    assert not anchor.admits(link(11, anchored=9), 11) and not anchor.admits(link(11, run=RUN.but(number=1)), 11)


def test_exactly_two_thirds_is_no_quorum_and_exactly_a_third_may_be_dishonest():
    members = committee([1, 1, 1])
    addresses = [member.address for member in members]
    assert [draws.is_quorum(members, addresses[:count]) for count in range(4)] == [False, False, False, True]
    assert [draws.includes_honest(members, addresses[:count]) for count in range(4)] == [False, False, True, True]
    assert not draws.includes_honest(members, [addresses[0], addresses[0], "0x" + "ff" * 20])


def test_jobs_are_dealt_by_stake():
    members = committee([1, 2, 7])
    orders = [draws.deal(members, trial) for trial in TRIALS]
    assert all(sorted(order) == [member.address for member in members] for order in orders)
    firsts, pairs = Counter(order[0] for order in orders), Counter(tuple(order[:2]) for order in orders)
    assert all(is_near(firsts[member.address], member.stake / 10) for member in members)
    assert is_near(pairs[members[2].address, members[1].address], 0.7 * 2 / 3)


def test_every_step_is_as_likely_to_be_drawn():
    counts = Counter(draws.drawn_step(trial, 7) for trial in TRIALS)
    assert all(is_near(counts[step], 1 / 7) for step in range(7))


def test_items_fill_the_budget_on_average_and_none_is_safe():
    costs = [1000, 0, 10, 400]
    counts = Counter(index for trial in TRIALS for index in draws.drawn_within(trial, costs, 210))
    assert all(is_near(counts[index], chance) for index, chance in enumerate([0.1, 1, 1, 0.25]))


@given(st.integers(1, 10**24), st.integers(0, 10**27))
def test_a_cheat_loses_on_average_at_any_bond_even_if_it_takes_the_bounty(pay, bond):
    bond = min(bond, draws.full_bond(TERMS, pay))
    rate = draws.replay_rate(TERMS, pay, bond)
    gain = (1 - rate) * pay - rate * bond * (1 - Fraction(TERMS.bounty_ppm, 10**6))
    assert gain < 0 or (bond, gain) == (0, 0)
    assert draws.replay_rate(TERMS, pay, draws.full_bond(TERMS, pay)) == Fraction(TERMS.replay_floor_ppm, 10**6)


@given(st.lists(st.integers(1, 100), min_size=1, max_size=7), st.integers(1, 1000))
def test_any_third_of_the_stake_reaches_the_replay_rate(stakes, thousandths):
    rate, total = Fraction(thousandths, 1000), sum(stakes)
    for count in range(1, len(stakes) + 1):
        for group in (group for group in combinations(stakes, count) if 3 * sum(group) > total):
            assert math.prod(1 - draws.replay_chance(rate, Fraction(stake, total)) for stake in group) <= 1 - rate


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=30), st.sampled_from([1, 50_000, 900_000, 10**6]))
def test_peers_check_the_stated_share_of_passes_again_however_they_split_their_stake(stakes, ppm):
    missed = math.prod(1 - draws.recheck_chance(ppm, Fraction(stake, sum(stakes))) for stake in stakes)
    assert float(1 - missed) == pytest.approx(ppm / 10**6)


@pytest.mark.parametrize("chance", [Fraction(0), Fraction(1, 20), Fraction(1)])
def test_replays_are_drawn_at_their_chance(chance):
    assert is_near(sum(draws.draws_replay(trial, b"miner", 1, chance) for trial in TRIALS), chance)


@given(st.integers(1, 600), st.binary(max_size=4))
def test_the_shuffle_is_a_permutation(count, key):
    assert sorted(shards.shuffled(index, count, key) for index in range(count)) == list(range(count))


def starts(spec, places, tokens):
    seat = Seat(miner=ZERO_HASH, wallet=NOBODY, size=1, lanes=1, first_round=1, last_round=1, shard=0, bonded=True)
    jobs = range(0, places, spec.work.sequences(1))
    return [start for shard in jobs for start in shards.sequence_starts(spec, seat.but(shard=shard), tokens)]


@given(st.integers(2, 40), st.integers(1, 60), st.integers(0, 39))
def test_an_epoch_gives_out_each_sequence_once_and_stays_inside_the_corpus(length, sequences, spare):
    tokens = (sequences + 1) * length + spare % length
    given_out = starts(make_spec(sequence_length=length, rows=1, steps=3), 3 * sequences, tokens)
    for epoch in range(3):
        in_order = sorted(given_out[epoch * sequences : (epoch + 1) * sequences])
        assert in_order == list(range(in_order[0], in_order[0] + sequences * length, length))
        assert in_order[0] >= 0 and in_order[-1] + length + 1 <= tokens


def test_a_large_corpus_is_dealt_in_blocks_with_no_sequence_twice():
    length, tokens = 8192, shards.SMALL_CORPUS_TOKENS + 8192 + 5
    given_out = starts(make_spec(sequence_length=length, rows=4, steps=8), 4096, tokens)
    assert sorted(given_out) == list(range(min(given_out), min(given_out) + 4096 * length, length))
    assert max(given_out) + length + 1 <= tokens
    assert len({(start - min(given_out)) // shards.BLOCK_TOKENS for start in given_out[:32]}) == 4


def test_a_corpus_too_small_for_one_job_is_refused():
    work = make_spec(max_size=1).work
    shards.check_corpus_size(work, 10_100, 101)
    for sizes in [(10_099, 101), (10_100, 100)]:
        with pytest.raises(BadInput, match="too small"):
            shards.check_corpus_size(work, *sizes)


@pytest.mark.parametrize("count", [1, 2, 3, 5, 8, 13])
def test_a_merkle_proof_fits_its_own_leaf_only(count):
    leaves = [bytes([index]) for index in range(count)]
    tree = MerkleTree(leaves)
    for index in range(count):
        assert [leaf for leaf in [*leaves, b"other"] if proves(tree.root, leaf, tree.proof(index))] == [leaves[index]]


def test_an_inner_node_passes_for_no_leaf_and_an_empty_tree_proves_nothing():
    tree = MerkleTree([b"a", b"b", b"c"])
    assert not proves(tree.root, b"".join(sorted(map(leaf_hash, [b"a", b"b"]))), [leaf_hash(b"c")])
    assert MerkleTree([]).root == ZERO_HASH and not proves(ZERO_HASH, b"", [])
