import pytest

from gradmint_protocol.draws import replay_rate
from gradmint_protocol.enrolment import steady_bond
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.messages import has_work
from gradmint_protocol.records import TOKEN
from gradmint_protocol.verdicts import Outcome
from support.rules import Act, Game, make_spec


def test_a_stint_links_its_jobs_and_ends_where_it_said():
    game = Game()
    miner = game.miner(bond=100)
    game.play()
    seats = []
    for _ in range(4):
        seats.append(game.seat(miner))
        game.play()
    assert [(seat.first_round, seat.last_round) for seat in seats] == [(1, 3)] * 3 + [(4, 6)]
    traces = [game.commitments[miner.key, round].trace for round in (1, 2)]
    assert [seat.previous for seat in seats] == [ZERO_HASH, *traces, ZERO_HASH]


@pytest.mark.parametrize(
    ("act", "first_round"), [(Act.HONEST, 1), (Act.RESTARTS, 2), (Act.LEAVES, 3), (Act.ABSENT, 3), (Act.TWICE, 3)]
)
def test_a_break_starts_a_new_stint(act, first_round):
    game = Game()
    miner = game.miner(bond=100)
    game.play(), game.play({miner: act})
    game.play_until(lambda: game.seat(miner))
    assert game.seat(miner).first_round == first_round


def test_a_ticket_that_leaves_gets_no_seat():
    game = Game()
    miner = game.miner(bond=100)
    game.settle(game.draft(), tickets=(game.ticket(miner, leaves=True),))
    assert not game.book.roster


def test_a_stint_ends_with_its_delegation():
    game = Game()
    miner = game.miner(bond=100, last_round=2)
    game.play()
    assert game.seat(miner).last_round == 2


@pytest.mark.parametrize(
    ("bond", "asked", "lanes", "seated"),
    [(1000, 5, 1, (5, 1)), (39, 5, 1, (3, 1)), (1000, 99, 1, (64, 1)), (1000, 7, 2, (6, 2)), (20, 8, 4, (2, 1))],
)
def test_size_is_bounded_by_the_bond_and_the_run(bond, asked, lanes, seated):
    game = Game()
    miner = game.miner(bond=bond, size=asked, lanes=lanes)
    game.play()
    assert (game.seat(miner).size, game.seat(miner).lanes) == seated


def test_scarce_seats_go_by_bond_but_a_running_stint_keeps_its_own():
    game = Game(make_spec(max_miners=2))
    small, middle, large = (game.miner(bond=bond) for bond in (10, 20, 30))
    game.play()
    assert not game.seat(small)
    largest = game.miner(bond=40)
    game.play()
    assert game.seat(middle) and not game.seat(largest)
    game.play(), game.play()
    assert {seat.miner for seat in game.book.roster} == {large.key, largest.key}


def test_the_first_round_waits_for_enough_miners():
    game = Game(make_spec(starting_miners=2))
    first = game.miner(bond=10)
    game.play()
    assert not game.book.roster and not game.book.stints
    game.miner(bond=10)
    game.play(), game.play({first: Act.LEAVES})
    assert len(game.book.roster) == 1


def test_newcomers_have_few_seats_for_one_small_unmerged_job():
    game = Game(make_spec(pay={"newcomer_seats": 3}))
    for _ in range(6):
        game.miner(size=9, lanes=3)
    game.play()
    seats = [(seat.size, seat.lanes, seat.first_round, seat.last_round, seat.bonded) for seat in game.book.roster]
    assert seats == [(1, 1, 1, 1, False)] * 3
    settled = game.play().settled
    assert [verdict.outcome for verdict in settled.verdicts.verdicts] == [Outcome.PASSED] * 3 + [Outcome.REPLAYING] * 3
    assert (settled.summary.training_tokens, game.book.progress) == (0, 0)


def test_only_a_newcomer_needs_proof_of_work():
    game = Game(make_spec(pay={"newcomer_work_bits": 10}))
    worker, idler, bonded = game.miner(), game.miner(), game.miner(bond=10)
    idler.proves_work = bonded.proves_work = False
    stale = game.ticket(worker).work
    game.play()
    assert {seat.miner for seat in game.book.roster} == {worker.key, bonded.key}
    assert not has_work(game.ticket(worker, work=stale), 10)


def test_a_newcomers_pay_fills_its_bond_and_its_replays_thin_out():
    game = Game(make_spec(stint_jobs=4))
    miner = game.miner()
    game.play()
    while game.account(miner) is None or game.account(miner).bond < 10 * TOKEN:
        assert not game.seat(miner).bonded and not (game.account(miner) and game.account(miner).released)
        game.play()
    assert game.seat(miner).bonded and game.account(miner).retained == 10 * TOKEN
    rates = {}
    while game.book.round < 120:
        stint = game.stints(miner)[-1]
        rates[stint.first_round] = replay_rate(game.spec.terms, 4 * TOKEN, stint.bond)
        assert game.seat(miner).bonded
        game.play()
    in_order = list(rates.values())
    assert in_order == sorted(in_order, reverse=True) and in_order[0] == 1 and in_order[-1] < 0.3


@pytest.mark.parametrize("stint_jobs", [1, 2, 3, 8])
@pytest.mark.parametrize("rigs", [1, 2])
def test_the_steady_bond_keeps_every_machine_at_the_floor(stint_jobs, rigs):
    game = Game(make_spec(stint_jobs=stint_jobs))
    first = game.miner(bond=rigs * steady_bond(game.spec, 1) // TOKEN)
    for _ in range(rigs - 1):
        game.miner(beside=first)
    for _ in range(18):
        game.play()
        assert len(game.book.roster) == rigs
        assert {stint.bond for stint in game.book.stints} == {400 * stint_jobs * TOKEN}


def test_two_machines_split_a_wallets_bond_and_are_slashed_apart():
    game = Game()
    honest = game.miner(bond=60, size=9)
    cheat = game.miner(beside=honest, size=9)
    game.play()
    assert [seat.size for seat in game.book.roster] == [3, 3]
    game.play({cheat: Act.CAUGHT})
    assert game.account(honest).own == 50 * TOKEN
    assert game.seat(honest).first_round == 1 and not game.seat(cheat)


def test_a_second_machine_does_not_cost_the_first_its_seat():
    game = Game(make_spec(stint_jobs=8))
    game.miner(beside=game.miner(bond=10))
    for _ in range(12):
        game.play()
        assert sorted(seat.bonded for seat in game.book.roster) == [False, True]


def test_a_late_machine_waits_for_its_share_of_the_bond():
    game = Game()
    first = game.miner(bond=40, size=4)
    game.play()
    second = game.miner(beside=first, size=4)
    game.play()
    assert (game.seat(first).size, game.seat(second).bonded) == (4, False)
    game.play(), game.play()
    assert (game.seat(first).size, game.seat(second).size) == (2, 2)


def test_a_wallet_that_has_reserved_its_bond_is_not_merged_on_what_is_left():
    game = Game(make_spec(stint_jobs=8))
    miner = game.miner(bond=640, size=64)
    game.play(), game.play({miner: Act.RESTARTS})
    game.bond(miner, own=1e-9)
    game.play({miner: Act.RESTARTS})
    assert not game.seat(miner).bonded
