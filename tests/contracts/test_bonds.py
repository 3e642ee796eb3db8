from gradmint_contracts import events
from gradmint_contracts.chain import address_of
from gradmint_protocol.chain import Bonding, Order, OrderKind
from gradmint_protocol.hashing import digest
from gradmint_protocol.records import NOBODY
from support.deployment import (
    CREATOR,
    DAY_S,
    GASLESS,
    GENESIS,
    MINER,
    OTHER,
    TERMS,
    WEALTH,
    events_of,
    gain,
    refused,
    settle,
)

KEY, HUGE, WALLET = digest(b"key"), 2**256 - 1, address_of(MINER)


def order(kind, **fields):
    return Order(kind=kind, account=WALLET, **fields)


def bond_of(run):
    position = run.position(WALLET)
    return position.own, position.granted, position.leaving


def test_bond_and_grant(network, run):
    run.bond(MINER, 10)
    run.grant(CREATOR, WALLET, 5)
    assert (bond_of(run), gain(network, MINER), gain(network, CREATOR)) == ((10, 5, False), -10, -5)
    with refused("only the run's creator"):
        run.grant(OTHER, WALLET, 5)
    with refused("the amount is zero"):
        run.bond(MINER, 0)
    with refused("too few tokens"):
        run.bond(MINER, WEALTH)


def test_only_a_settlement_releases_a_bond_and_a_grant_goes_home(evm, network, run):
    run.bond(MINER, 10)
    run.grant(CREATOR, WALLET, 5)
    run.request_unbond(MINER)
    evm.advance(1000 * DAY_S)
    with refused("not closed"):
        run.withdraw_bond(MINER)
    assert bond_of(run) == (10, 5, True)
    settle(run, orders=[order(OrderKind.RELEASE_BOND, own=7, granted=HUGE)])
    assert (bond_of(run), gain(network, MINER), gain(network, CREATOR)) == ((3, 0, False), -3, 0)


def test_a_slash_moves_no_more_than_the_run_holds_for_that_wallet(network, run):
    elsewhere = network.create_run(OTHER, KEY, TERMS)
    elsewhere.bond(MINER, 1000)
    run.bond(OTHER, 1000)
    run.bond(MINER, 10)
    run.grant(CREATOR, WALLET, 5)
    run.fund(CREATOR, 100)
    all_of_it = dict.fromkeys(("own", "granted", "retained", "bounty"), HUGE)
    slash = order(OrderKind.SLASH_MINER, beneficiary=address_of(OTHER), reference=KEY, **all_of_it)
    settle(run, pay_total=8, orders=[slash, slash])
    moved = [(e.own, e.granted, e.retained, e.bounty) for e in events_of(network, events.MinerSlashed)]
    assert moved == [(10, 5, 8, 10), (0, 0, 0, 0)]
    assert (network.token.supply().burned, gain(network, OTHER)) == (13, -990)
    assert (bond_of(run), bond_of(elsewhere)) == ((0, 0, False), (1000, 0, False))


def test_orders_about_nothing_cannot_block_a_settlement(network, run):
    run.bond(MINER, 10)
    void = [Order(kind=kind, account=NOBODY, own=HUGE, granted=HUGE, reference=KEY) for kind in OrderKind]
    settle(run, orders=[*void, order(OrderKind.SLASH_MINER, own=4, bounty=2)])
    assert network.token.supply().burned == 4


def test_a_challenge_pays_its_fee_into_the_run_and_gets_the_rest_back(network, run):
    with refused("has not begun"):
        run.challenge(OTHER, KEY, 1, 10)
    with refused("the amount is zero"):
        run.challenge(OTHER, KEY, 0, 0)
    assert [run.challenge(OTHER, KEY, 0, deposit) for deposit in (10, 20)] == [0, 1]
    close = order(OrderKind.CLOSE_CHALLENGE, own=6, reference=(1).to_bytes(32))
    settle(run, orders=[close, close])
    assert (run.open_deposits(OTHER.address), run.open_deposits(WALLET)) == ({0: 10}, {})
    assert (run.state().funds, gain(network, OTHER), gain(network, MINER)) == (6, -16, 0)
    settle(run, orders=[order(OrderKind.CLOSE_CHALLENGE, own=HUGE)])
    assert (run.state().funds, gain(network, OTHER)) == (16, -16)


def test_everyone_gets_out_of_a_dead_run_alone(evm, network, run):
    run.fund(CREATOR, 100)
    run.bond(MINER, 10)
    run.grant(CREATOR, WALLET, 5)
    number = run.challenge(OTHER, KEY, 0, 20)
    with refused("not closed"):
        run.withdraw_deposit(OTHER, number)
    evm.advance(GENESIS.dead_timeout_days * DAY_S)
    run.abandon(MINER)
    run.withdraw_bond(OTHER, WALLET)
    run.withdraw_deposit(MINER, number)
    run.refund(CREATOR)
    assert [gain(network, account) for account in (CREATOR, MINER, OTHER)] == [0, 0, 0]
    with refused("no bond to withdraw"):
        run.withdraw_bond(MINER)
    with refused("no such open deposit"):
        run.withdraw_deposit(OTHER, number)


def test_a_wallet_with_no_gas_takes_its_bond_out_of_a_closed_run(network, run):
    run.relay(OTHER, run.sign_bond(GASLESS, 10))
    run.relay(OTHER, run.sign_unbond(GASLESS))
    assert gain(network, GASLESS) == -10
    settle(run, closes=True)
    run.relay(OTHER, run.sign_unbond(GASLESS))
    assert gain(network, GASLESS) == 0
    with refused("no bond to withdraw"):
        run.relay(OTHER, run.sign_unbond(GASLESS))


def test_facts_hold_only_this_run_s_events_in_the_range(network, run):
    first = run.bond(MINER, 1)["blockNumber"]
    network.create_run(OTHER, KEY, TERMS).bond(MINER, 2)
    second = run.bond(MINER, 3)["blockNumber"]
    last = run.request_unbond(MINER)["blockNumber"]
    assert run.facts(first, second).bondings == (Bonding(wallet=WALLET, own=3),)
    assert run.facts(second, last).bondings == (Bonding(wallet=WALLET, leaves=True),)
    assert run.facts(first, second - 1).bondings == run.facts(last, last).bondings == ()
