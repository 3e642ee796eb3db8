from gradmint_contracts import events
from gradmint_contracts.chain import address_of
from gradmint_protocol.chain import Order, OrderKind
from support.deployment import (
    CREATOR,
    DAY_S,
    GENESIS,
    MINER,
    OTHER,
    TERMS,
    VALIDATORS,
    WEALTH,
    events_of,
    gain,
    refused,
    settle,
)

FIRST_PERIOD = GENESIS.released(0)


def approve(run, amount):
    for validator in VALIDATORS[:3]:
        run.approve(validator, amount)


def test_fund(network, run):
    run.fund(OTHER, 10)
    assert (run.state().funds, run.position(OTHER.address).funded, gain(network, OTHER)) == (10, 10, -10)
    with refused("the amount is zero"):
        run.fund(OTHER, 0)
    with refused("too few tokens"):
        run.fund(OTHER, WEALTH)


def test_a_quorum_reserves_emission_and_late_votes_add_nothing(network, run):
    with refused("not a validator"):
        run.approve(CREATOR, 100)
    run.approve(VALIDATORS[0], 150)
    run.approve(VALIDATORS[1], 100)
    run.approve(VALIDATORS[1], 100)
    run.approve(VALIDATORS[3], 101)
    assert (run.state().funds, run.vote_of(VALIDATORS[0].address)) == (0, 150)
    run.approve(VALIDATORS[2], 100)
    approve(run, 100)
    approve(run, 40)
    assert run.state().funds == 100
    approve(run, 130)
    assert [event.amount for event in events_of(network, events.Reserved)] == [100, 30]
    assert (network.token.supply().minted, network.unreserved_emission()) == (0, FIRST_PERIOD - 130)


def test_the_vote_of_one_who_left_no_longer_counts(network, run):
    run.approve(VALIDATORS[0], 100)
    run.approve(VALIDATORS[1], 100)
    network.stakes.leave(VALIDATORS[0])
    run.approve(VALIDATORS[2], 100)
    assert run.state().funds == 0


def test_runs_share_what_is_released_and_closing_frees_the_rest(evm, network, run):
    second = network.create_run(OTHER, bytes(32), TERMS)
    approve(run, FIRST_PERIOD)
    with refused("has not released that much"):
        approve(second, 1)
    settle(run, pay_total=10, closes=True)
    with refused("has not released that much"):
        approve(second, FIRST_PERIOD - 9)
    approve(second, FIRST_PERIOD - 10)
    evm.advance(DAY_S)
    approve(second, GENESIS.released(1) - 10)
    settle(second, pay_total=second.state().funds)
    assert network.token.supply().minted == GENESIS.released(1)


def test_pay_takes_escrow_first_only_grows_and_stays_within_funds(network, run):
    run.fund(CREATOR, 100)
    approve(run, 50)
    settle(run, pay_total=80)
    settle(run, pay_total=120)
    run.fund(CREATOR, 10)
    settle(run, pay_total=135)
    assert [event.minted for event in events_of(network, events.Settled)] == [0, 20, 5]
    with refused("shrinks"):
        settle(run, pay_total=134)
    with refused("above the run's funds"):
        settle(run, pay_total=161)
    settle(run, pay_total=160)
    assert network.token.balance_of(network.address) == 160


def test_unspent_funds_go_back_pro_rata_once(network, run):
    run.fund(CREATOR, 300)
    run.fund(OTHER, 100)
    with refused("not closed"):
        run.refund(CREATOR)
    settle(run, pay_total=200, closes=True)
    assert (run.refund(CREATOR), run.refund(MINER, OTHER.address)) == (150, 50)
    assert (gain(network, CREATOR), gain(network, OTHER), gain(network, MINER)) == (-150, -50, 0)
    for account in (CREATOR, MINER):
        with refused("nothing to refund"):
            run.refund(account)


def test_fees_left_over_with_no_funder_are_burned(network, run):
    run.challenge(OTHER, bytes(32), 0, 10)
    fee = Order(kind=OrderKind.CLOSE_CHALLENGE, account=address_of(OTHER), own=10)
    settle(run, orders=[fee], pay_total=4, closes=True)
    assert (network.token.supply().burned, network.token.balance_of(network.address)) == (6, 4)
