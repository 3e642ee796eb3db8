from decimal import Decimal

import pytest

from gradmint_protocol.chain import MAX_ORDERS, OrderKind
from gradmint_protocol.enrolment import steady_bond
from gradmint_protocol.fees import fee_limit
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.merkle import proves
from gradmint_protocol.records import TOKEN
from gradmint_protocol.verdicts import Outcome, explain_pay
from support.rules import Act, Game, Stance, make_spec

RICH = 10_000


def started(spec=None, bonds=(RICH,), **options):
    game = Game(spec, **options)
    miners = [game.miner(bond=bond) for bond in bonds]
    game.play()
    return game, *miners


def explained(game, miner):
    verdicts = [verdict for played in game.rounds for verdict in played.settled.verdicts.verdicts]
    return explain_pay(verdict for verdict in verdicts if verdict.miner == miner.key)


def test_pay_vests_when_the_window_after_the_stint_has_passed():
    game, miner = started(make_spec(rounds=3))
    for _ in range(3 + game.spec.terms.window_rounds - 1):
        game.play()
    assert game.account(miner).released == 0
    assert {(each.state, each.why) for each in explained(game, miner)} == {("vesting", "vests in round 7")}
    played = game.play()
    assert played.outcomes(miner) == [Outcome.VESTED]
    assert game.account(miner).released == 3 * TOKEN
    assert [(each.state, each.pay) for each in explained(game, miner)] == [("paid", TOKEN)] * 3
    assert played.settled.settlement.closes
    assert played.settled.settlement.pay_total == 3 * TOKEN * 105 // 100


def test_a_settlement_names_what_its_blobs_hold():
    game, _, _ = started(make_spec(rounds=3), bonds=(RICH, 10))
    game.play_until(lambda: game.book.closed)
    previous = ZERO_HASH
    for played in game.rounds:
        book, summary, settlement = played.settled.book, played.settled.summary, played.settled.settlement
        assert (summary.previous, settlement.summary) == (previous, summary.hash())
        assert type(book).load(game.fetch, summary.book) == book
        assert game.fetch(summary.proposal) == played.proposal.encode()
        for root, tree, leaves in [
            (settlement.pay_root, book.pay_tree(), [pay.leaf() for pay in book.pay_leaves()]),
            (settlement.roster_root, book.roster_tree(), [seat.encode() for seat in book.roster]),
        ]:
            assert all(proves(root, leaf, tree.proof(index)) for index, leaf in enumerate(leaves))
        previous = summary.hash()


def test_settling_leaves_its_inputs_alone_and_gives_the_same_twice():
    game, cheat, _ = started(bonds=(10, 10))
    draft = game.draft({cheat: Act.WITHHOLDS})
    before = draft.sealed.book.encode()
    first, _ = game.settle(draft), game.rounds.pop()
    assert draft.sealed.book.encode() == before
    assert game.settle(draft).settled.settlement == first.settled.settlement


def test_pay_and_tokens_scale_with_size():
    game = Game()
    game.miner(bond=RICH, size=5), game.miner(bond=RICH)
    game.play()
    settled = game.play().settled
    assert sorted(verdict.pay for verdict in settled.verdicts.verdicts) == [TOKEN, 5 * TOKEN]
    assert settled.summary.training_tokens == 6 * game.spec.work.tokens(1)


def test_only_rounds_that_merge_count_towards_the_run():
    game, miner = started(make_spec(rounds=2))
    game.play({miner: Act.ABSENT})
    assert game.book.progress == 0
    game.play_until(lambda: game.book.closed)
    assert [each.state for each in explained(game, miner)] == ["unpaid", "paid", "paid"]


def test_half_of_the_pay_is_kept_as_bond_until_replays_reach_the_floor():
    spec = make_spec(rounds=3)
    steady = steady_bond(spec, 1) // TOKEN
    game, *miners = started(spec, bonds=(10, steady - 1, steady))
    game.play_until(lambda: game.book.closed)
    assert [game.account(miner).retained for miner in miners] == [3 * TOKEN // 2, TOKEN, 0]
    assert all(game.account(miner).retained + game.account(miner).released == 3 * TOKEN for miner in miners)


def test_a_slash_takes_the_stints_pay_and_its_reserved_bond_only():
    game, cheat = started()
    game.play()
    (stint,) = game.stints(cheat)
    played = game.play({cheat: Act.CAUGHT})
    (order,) = played.orders(OrderKind.SLASH_MINER)
    assert order.own == stint.bond == 3 * 400 * TOKEN
    assert game.account(cheat).own == RICH * TOKEN - stint.bond
    assert played.outcomes(cheat) == [Outcome.FRAUD, Outcome.SLASHED]
    assert game.book.progress == 1
    assert [(each.state, each.pay) for each in explained(game, cheat)] == [("unpaid", 0)] * 2
    game.play_until(lambda: game.seat(cheat))
    assert game.book.round == 11
    assert game.account(cheat).released == 0


def test_a_slash_burns_own_bond_before_retained_pay_and_its_share_of_a_grant():
    game = Game(make_spec(stint_jobs=8))
    cheat = game.miner(bond=1, grant=9)
    game.play_until(lambda: game.book.round == 17)
    assert game.account(cheat).retained == 4 * TOKEN
    (order,) = game.play({cheat: Act.CAUGHT}).orders(OrderKind.SLASH_MINER)
    assert (order.own, order.retained, order.granted) == (TOKEN, 3 * TOKEN // 2, 9 * TOKEN // 2)


def test_a_grant_gets_a_miner_merged_but_only_its_own_bond_thins_its_replays():
    game = Game()
    granted, both = game.miner(grant=RICH), game.miner(bond=RICH, grant=RICH)
    game.play(), game.play(), game.play()
    assert game.play().outcomes(granted) == [Outcome.MERGED, Outcome.REPLAYING]
    assert [game.stints(miner)[0].own_bond for miner in (granted, both)] == [0, 1200 * TOKEN]


def test_a_missing_opening_costs_a_replays_fee_and_pauses_the_miner():
    game, miner = started()
    game.play()
    played = game.play({miner: Act.WITHHOLDS})
    assert played.outcomes(miner) == [Outcome.HELD, Outcome.REPLAYING]
    assert game.book.progress == 1 and not game.seat(miner)
    assert "once its replay" in explained(game, miner)[0].why
    game.play()
    assert game.seat(miner)
    game.play_until(lambda: game.account(miner).released)
    assert game.account(miner).released == TOKEN
    assert game.account(miner).own == RICH * TOKEN
    assert [each.pay for each in explained(game, miner)[:2]] == [TOKEN // 2] * 2


def test_one_validators_pass_does_not_end_the_pause():
    game, miner = started()
    game.play({miner: Act.WITHHOLDS})
    (stint,) = game.stints(miner)
    game.play({v: Stance.COLLUDES for v in game.validators if v.address == stint.replayers[0]})
    assert len(game.stints(miner)[0].passed) == 1 and not game.seat(miner)


def test_an_odd_update_is_replayed_and_then_paid_in_full():
    game, miner = started()
    assert game.play({miner: Act.ODD}).outcomes(miner) == [Outcome.HELD, Outcome.REPLAYING]
    assert game.seat(miner).first_round == 2
    game.play_until(lambda: game.account(miner).released)
    assert game.account(miner).released == TOKEN


def test_a_bond_comes_out_only_after_its_work_has_vested():
    game = Game()
    miner = game.miner(bond=7, grant=5)
    game.play(), game.play()
    game.unbond(miner)
    while not (orders := game.play().orders(OrderKind.RELEASE_BOND)):
        assert game.stints(miner) and not game.seat(miner)
    assert game.book.round == 3 + game.spec.terms.window_rounds + 1
    assert (orders[0].own, orders[0].granted) == (7 * TOKEN, 5 * TOKEN)
    assert (game.account(miner).bond, game.account(miner).released) == (0, 2 * TOKEN)


def test_asking_to_unbond_does_not_outrun_a_slash():
    game, cheat = started(bonds=(12,))
    game.unbond(cheat)
    game.play({cheat: Act.HIDDEN})
    game.play_until(lambda: game.chain.received[cheat.wallet])
    assert game.chain.received[cheat.wallet] == 8 * TOKEN


def test_orders_past_the_limit_wait_and_slashes_go_first():
    game, *cheats = started(make_spec(rounds=1), bonds=[12] * (MAX_ORDERS + 3))
    leaver = game.miner(bond=5)
    game.unbond(leaver)
    for _ in range(MAX_ORDERS):
        game.challenge(leaver, 0, deposit=1)
    first = game.play(dict.fromkeys(cheats, Act.CAUGHT))
    assert len(first.orders(OrderKind.SLASH_MINER)) == len(first.settled.settlement.orders) == MAX_ORDERS
    kinds = [order.kind for order in game.play().settled.settlement.orders]
    assert kinds[:5] == [OrderKind.SLASH_MINER] * 3 + [OrderKind.RELEASE_BOND, OrderKind.CLOSE_CHALLENGE]
    game.play()
    assert not game.book.orders and not game.chain.deposits


def test_a_flood_of_empty_orders_neither_keeps_a_run_open_nor_grows_the_book():
    game, miner = started(make_spec(rounds=1))
    while not game.book.closed:
        for _ in range(MAX_ORDERS):
            game.challenge(miner, 0, deposit=1e-9)
            game.unbond(game.miner())
            game.miners.pop()
        game.play()
        assert game.book.round <= 2 + game.spec.terms.window_rounds
    assert not game.book.has_open_work()
    assert len(game.book.accounts) == 2  # the miner and its auditor


@pytest.mark.parametrize("bond", [0, 10, RICH])
def test_no_work_is_given_out_that_the_funds_cannot_pay(bond):
    game, *miners = started(bonds=(bond, bond), funds=7.5)
    game.play_until(lambda: not game.book.has_open_work())
    jobs = [each for miner in miners for each in explained(game, miner)]
    assert jobs and {(each.state, each.pay) for each in jobs} == {("paid", TOKEN)}
    assert 0 <= game.chain.funds - game.book.pay_total < game.spec.job_pay(1) * 105 // 100
    assert not game.book.roster and not game.book.closed
    game.chain.funds += 10 * TOKEN
    game.play()
    assert game.book.roster


def test_no_pass_earns_more_than_faking_it_would_lose():
    spec = make_spec(rounds=1, pay={"per_million_tokens": Decimal(10**6)})
    game, _ = started(spec)
    game.play(), game.play()
    stake = game.validators[0].stake
    assert [fee.amount for fee in game.book.fees] == [fee_limit(spec, stake)] * 3
    assert 2 * fee_limit(spec, stake) == stake // 100 * spec.pay.recheck_ppm // 10**6
