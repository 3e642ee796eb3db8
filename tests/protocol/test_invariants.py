"""Seeded runs in which miners, challengers and a minority of validators do anything at all."""

import random
from collections import Counter

import pytest

from gradmint_protocol.chain import OrderKind
from gradmint_protocol.enrolment import overlapping_stints
from gradmint_protocol.records import TOKEN
from gradmint_protocol.verdicts import Outcome, explain_pay
from support.rules import Act, Game, Stance, make_spec

BONDS = [0, 0, 3, 10, 11, 40, 200, 10_000]


def add_miner(game, dice):
    beside = dice.choice(game.miners) if game.miners and dice.random() < 0.3 else None
    size, last_round = dice.choice([1, 1, 2, 7]), game.book.round + dice.choice([3, 10**6, 10**6])
    return game.miner(dice.choice(BONDS), dice.choice([0, 0, 15]), size, dice.randint(1, 3), beside, last_round)


def disturb(game, dice, rogue):
    """Changes the chain at random, and says what everyone does in the round."""
    miner, honest = dice.choice(game.miners), [validator for validator in game.validators if validator is not rogue]
    match dice.randrange(12):
        case 0:
            add_miner(game, dice)
        case 1:
            game.bond(miner, own=dice.choice(BONDS[2:]))
        case 2:
            game.unbond(miner)
        case 3 | 4:
            game.challenge(miner, max(0, game.book.round - dice.randrange(5)), dice.choice([1, 99]), miner.wallet)
        case 5:
            game.validator(dice.choice([1, 5]))
        case 6 if len(honest) > 3:
            game.validators.remove(dice.choice(honest))
        case 7:
            game.chain.funds += dice.randrange(40 * TOKEN)
    conduct = {miner: dice.choice(list(Act)) for miner in game.miners if dice.random() < 0.25}
    return conduct | {rogue: dice.choice(list(Stance))}


def check_money(game):
    book, chain = game.book, game.chain
    orders = [order for order in book.orders if order.kind in (OrderKind.SLASH_MINER, OrderKind.RELEASE_BOND)]
    forfeited = chain.forfeited_retained + sum(order.retained for order in orders)
    assert book.pay_total == sum(leaf.released + leaf.retained for leaf in book.pay_leaves()) + forfeited
    owed = sum(stint.jobs * game.spec.job_pay(stint.size) for stint in book.stints) + sum(f.amount for f in book.fees)
    assert book.pay_total + owed <= chain.funds
    for kind, on_chain in [("own", chain.own), ("granted", chain.granted)]:
        held = Counter({wallet: getattr(account, kind) for wallet, account in book.accounts.items()})
        for order in orders:
            held[order.account] += getattr(order, kind)
        assert +held == +on_chain
    waiting = {int.from_bytes(order.reference) for order in book.orders if order.kind is OrderKind.CLOSE_CHALLENGE}
    assert chain.deposits.keys() == waiting | {stint.challenge.number for stint in book.stints if stint.challenge}


def check_bonds(game, played):
    book, before, spec = game.book, played.sealed.book, game.spec
    own, granted = Counter(), Counter()
    for stint in book.stints:
        own[stint.wallet] += stint.own_bond
        granted[stint.wallet] += stint.granted
    assert all(bond <= book.accounts[wallet].own + book.accounts[wallet].retained for wallet, bond in (+own).items())
    assert all(bond <= book.accounts[wallet].granted for wallet, bond in (+granted).items())
    working = {stint.wallet for stint in book.stints if stint.jobs}
    assert not working & {order.account for order in played.orders(OrderKind.RELEASE_BOND)}
    assert all(book.accounts[leaf.wallet].released >= leaf.released for leaf in before.pay_leaves() if leaf.released)
    stints = {stint.key: stint for stint in book.stints}
    for seat in book.roster:
        stint = stints[seat.miner, seat.first_round]
        least = min(seat.size * spec.pay.bond_per_size // overlapping_stints(spec, 1), 400 * spec.job_pay(seat.size))
        assert stint.bond >= least if seat.bonded else (seat.size, seat.first_round) == (1, seat.last_round)


def check_roster(game, played):
    book, place = game.book, played.sealed.book.next_sequence
    for seat in book.roster:
        assert seat.shard == place and seat.size % seat.lanes == 0
        place += game.spec.work.sequences(seat.size)
    assert book.next_sequence == place
    assert len({seat.miner for seat in book.roster}) == len(book.roster) <= game.spec.work.max_miners
    assert sum(not seat.bonded for seat in book.roster) <= game.spec.pay.newcomer_seats


def check_history(game):
    verdicts = [verdict for played in game.rounds for verdict in played.settled.verdicts.verdicts]
    false = {(miner, game.commitments[miner, round].job.seat.first_round) for miner, round in game.false_jobs}
    ends = Counter((v.miner, v.first_round) for v in verdicts if v.outcome in (Outcome.VESTED, Outcome.SLASHED))
    assert set(ends.values()) == {1}
    assert {(v.miner, v.first_round) for v in verdicts if v.outcome is Outcome.SLASHED} <= false
    jobs = explain_pay(verdicts)
    assert {job.state for job in jobs} <= {"paid", "unpaid"}
    assert sum(job.pay for job in jobs) == sum(v.pay for v in verdicts if v.outcome is Outcome.VESTED)
    assert not any(
        job.pay for job in jobs if job.job.outcome is Outcome.HELD and (job.job.miner, job.job.round) in game.false_jobs
    )


@pytest.mark.parametrize("seed", range(24))
def test_money_and_bonds_add_up_and_the_run_closes(seed):
    dice = random.Random(seed)
    work = {"rounds": dice.randint(8, 20), "stint_jobs": dice.choice([1, 2, 3, 8]), "max_miners": dice.choice([4, 99])}
    terms = {"window_rounds": dice.choice([2, 4]), "replay_floor_ppm": dice.choice([5_000, 5_000, 4_000])}
    game = Game(make_spec(terms, {"newcomer_seats": 2}, **work), funds=dice.choice([20, 10**6]), seed=seed)
    rogue = game.validators[0]
    for _ in range(6):
        add_miner(game, dice)
    while not game.book.closed:
        if game.book.round == 25:
            game.chain.funds += 10**6 * TOKEN
            game.miner(bond=10**5)
        played = game.play(disturb(game, dice, rogue) if game.book.round < 25 else {rogue: Stance.COLLUDES})
        check_money(game)
        check_bonds(game, played)
        check_roster(game, played)
        assert game.book.round < 100
    assert game.book.progress == game.spec.work.rounds and not game.book.has_open_work()
    check_history(game)
