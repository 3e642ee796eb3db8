import pytest

from gradmint_protocol.book import Cause
from gradmint_protocol.chain import OrderKind
from gradmint_protocol.records import NOBODY, TOKEN
from gradmint_protocol.verdicts import Outcome
from support.rules import Act, Game

CHALLENGER = "0x" + "cc" * 20
DEPOSIT = 3  # two replays of three jobs, at half their pay


def after_one_job(act, **bond):
    game = Game()
    miner = game.miner(**bond or {"bond": 300})
    game.play(), game.play({miner: act})
    return game, miner


def slash_of(game):
    game.play_until(lambda: game.rounds[-1].orders(OrderKind.SLASH_MINER), most=5)
    return game.rounds[-1].orders(OrderKind.SLASH_MINER)[0]


def test_a_true_challenge_earns_a_quarter_of_the_bond_and_its_deposit_back():
    game, cheat = after_one_job(Act.HIDDEN)
    game.challenge(cheat, 1, DEPOSIT)
    assert game.play().outcomes(cheat) == [Outcome.MERGED, Outcome.REPLAYING]
    order = slash_of(game)
    assert (order.own, order.beneficiary, order.bounty) == (100 * TOKEN, CHALLENGER, 25 * TOKEN)
    assert game.chain.received[CHALLENGER] == (25 + DEPOSIT) * TOKEN


def test_a_false_challenge_pays_for_the_replay_and_costs_the_miner_nothing():
    game, miner = after_one_job(Act.HONEST)
    funds = game.chain.funds
    game.challenge(miner, 1, DEPOSIT + 2)
    game.play()
    assert game.seat(miner).first_round == 3
    game.play_until(lambda: not game.chain.deposits)
    assert (game.chain.funds - funds, game.chain.received[CHALLENGER]) == (DEPOSIT * TOKEN, 2 * TOKEN)
    assert game.account(miner).released + game.account(miner).retained == 2 * TOKEN


@pytest.mark.parametrize(("round", "deposit"), [(1, DEPOSIT - 0.5), (0, DEPOSIT), (3, DEPOSIT)])
def test_a_short_deposit_or_a_job_that_is_not_open_is_refunded(round, deposit):
    game, miner = after_one_job(Act.HIDDEN)
    game.challenge(miner, round, deposit)
    assert game.play().outcomes(miner) == [Outcome.MERGED]
    assert game.chain.received[CHALLENGER] == deposit * TOKEN


def test_the_first_of_two_challenges_stands():
    game, cheat = after_one_job(Act.HIDDEN)
    game.challenge(cheat, 1, DEPOSIT), game.challenge(cheat, 1, DEPOSIT, challenger=cheat.wallet)
    assert slash_of(game).beneficiary == CHALLENGER
    assert game.chain.received[cheat.wallet] == DEPOSIT * TOKEN


def test_a_challenge_in_the_last_round_of_the_window_is_in_time():
    game, cheat = after_one_job(Act.HIDDEN, bond=10_000)
    game.play_until(lambda: game.book.round == 7)
    game.challenge(cheat, 1, DEPOSIT)
    assert slash_of(game).bounty == 300 * TOKEN


def test_no_bounty_comes_from_a_grant():
    game, cheat = after_one_job(Act.HIDDEN, bond=600, grant=2400)
    game.challenge(cheat, 1, DEPOSIT, challenger=cheat.wallet)
    order = slash_of(game)
    assert (order.own, order.granted, order.bounty) == (200 * TOKEN, 800 * TOKEN, 50 * TOKEN)


@pytest.mark.parametrize("act", [Act.WITHHOLDS, Act.ODD, Act.CAUGHT])
def test_a_cheat_that_is_held_or_caught_gains_nothing_by_challenging_itself(act):
    game, cheat = after_one_job(Act.HIDDEN)
    game.challenge(cheat, 1, DEPOSIT, challenger=cheat.wallet)
    game.play({cheat: act})
    assert slash_of(game).beneficiary == NOBODY
    assert game.chain.received[cheat.wallet] == DEPOSIT * TOKEN


@pytest.mark.parametrize("challenged_in", [2, 3])
def test_no_bounty_is_paid_on_a_stint_that_is_drawn(challenged_in):
    game, cheat = after_one_job(Act.HIDDEN, bond=12)
    game.play_until(lambda: game.book.round == challenged_in)
    game.challenge(cheat, 1, DEPOSIT, challenger=cheat.wallet)
    assert slash_of(game).bounty == 0
    assert not game.chain.deposits


def test_a_colluders_own_draw_does_not_shield_a_cheat_from_a_challenge():
    game, cheat = after_one_job(Act.HIDDEN, bond=10_000)
    game.play(), game.play()
    stint, colluder = game.stints(cheat)[0], game.validators[0].address
    stint.cause, stint.replayers, stint.passed = Cause.DRAWN, (colluder,), (colluder,)
    game.challenge(cheat, 1, DEPOSIT)
    assert slash_of(game).own == 1200 * TOKEN
