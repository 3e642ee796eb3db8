import pytest

from gradmint_contracts import Founder, deploy
from gradmint_contracts.chain import address_of
from gradmint_protocol.chain import MAX_VALIDATORS, Member, Order, OrderKind
from gradmint_protocol.draws import is_quorum
from gradmint_protocol.errors import BadInput
from support.deployment import (
    CREATOR,
    DAY_S,
    GENESIS,
    MINER,
    OTHER,
    STAKE,
    TERMS,
    VALIDATORS,
    account,
    gain,
    refused,
    settle,
)

MINIMUM, URL = GENESIS.min_stake, "https://validator.example"


def slash(run, validator):
    settle(run, orders=[Order(kind=OrderKind.SLASH_VALIDATOR, account=address_of(validator))])


def test_join(network):
    with refused("below the minimum"):
        network.stakes.join(MINER, MINIMUM - 1, URL)
    with refused("too few tokens"):
        network.stakes.join(MINER, STAKE, URL)
    before = network.chain.head()
    network.stakes.join(MINER, MINIMUM, URL)
    assert Member(address=address_of(MINER), stake=MINIMUM, url=URL) in network.stakes.committee()
    assert (len(network.stakes.committee(before)), gain(network, MINER)) == (4, -MINIMUM)
    with refused("already a validator"):
        network.stakes.join(MINER, MINIMUM, URL)


def test_only_a_validator_changes_its_seat(network):
    stakes = network.stakes
    for attempt in (
        lambda: stakes.set_url(MINER, URL),
        lambda: stakes.add_stake(MINER, 1),
        lambda: stakes.leave(MINER),
    ):
        with refused("not a validator"):
            attempt()
    stakes.join(MINER, MINIMUM, "")
    stakes.set_url(MINER, URL)
    stakes.add_stake(MINER, 5)
    seat = stakes.status(MINER.address)
    assert (seat.url, seat.stake, gain(network, MINER)) == (URL, MINIMUM + 5, -MINIMUM - 5)
    assert stakes.contract.read("active_stake") == 4 * STAKE + MINIMUM + 5
    with pytest.raises(BadInput, match="at most 192 bytes"):
        stakes.set_url(MINER, "é" * 97)


def test_a_url_that_is_not_utf8_does_not_stop_the_committee_being_read(network):
    call = network.stakes.contract.artifact.encode_call("set_url", "@@").replace(b"@@", b"\xff\xfe")
    network.chain.transact(VALIDATORS[0], network.stakes.address, call)
    assert "\ufffd\ufffd" in [member.url for member in network.stakes.committee()]
    assert network.events(0, network.chain.head())[-1].url == "\ufffd\ufffd"


def test_leaving_stake_waits_and_can_be_slashed_meanwhile(evm, network, run):
    network.stakes.join(MINER, MINIMUM, URL)
    with refused("leave before withdrawing"):
        network.stakes.withdraw(MINER)
    network.stakes.leave(MINER)
    assert len(network.stakes.committee()) == 4
    evm.advance(GENESIS.leave_delay_days * DAY_S - 100)
    with refused("still locked"):
        network.stakes.withdraw(MINER)
    evm.advance(100)
    slash(run, MINER)
    assert network.stakes.contract.read("active_stake") == 4 * STAKE
    network.stakes.withdraw(MINER)
    assert gain(network, MINER) == -MINIMUM // 100 == -network.token.supply().burned
    with refused("no stake to withdraw"):
        network.stakes.withdraw(MINER)


def test_a_founder_s_stake_stays_locked_even_if_it_leaves_and_rejoins(evm, network):
    founder = VALIDATORS[0]
    network.stakes.leave(founder)
    network.stakes.join(founder, 0, URL)
    network.stakes.leave(founder)
    evm.advance((GENESIS.lock_days - 1) * DAY_S)
    with refused("still locked"):
        network.stakes.withdraw(founder)
    evm.advance(DAY_S)
    network.stakes.withdraw(founder)
    assert network.token.balance_of(founder.address) == STAKE


def test_the_last_validator_leaves_only_a_dead_network(evm, network, run):
    for validator in VALIDATORS[1:]:
        network.stakes.leave(validator)
    evm.advance(GENESIS.dead_timeout_days * DAY_S)
    settle(run, VALIDATORS[:1])
    with refused("the last validator stays"):
        network.stakes.leave(VALIDATORS[0])
    evm.advance(GENESIS.dead_timeout_days * DAY_S)
    network.stakes.leave(VALIDATORS[0])
    with refused("not a quorum"):
        settle(run, VALIDATORS)


def test_exactly_two_thirds_is_no_quorum(network, run):
    network.stakes.leave(VALIDATORS[3])
    two = {address_of(validator) for validator in VALIDATORS[:2]}
    assert not is_quorum(network.stakes.committee(), two)
    with refused("not a quorum"):
        settle(run, [*VALIDATORS[:2], VALIDATORS[3]])
    slash(run, VALIDATORS[2])
    assert is_quorum(network.stakes.committee(), two)
    settle(run, VALIDATORS[:2])


def test_a_full_set_settles_and_gives_way_to_a_larger_stake(network):
    small = [account(f"small {i}") for i in range(MAX_VALIDATORS - 4)]
    founders = [Founder(address=a.address, stake=MINIMUM + (a is not small[7]), url=URL) for a in small]
    full = deploy(network.chain, CREATOR, GENESIS.but(validators=(*GENESIS.validators, *founders)))
    settle(full.create_run(CREATOR, bytes(32), TERMS), [*VALIDATORS, *small])
    with refused("the set is full"):
        full.stakes.join(OTHER, MINIMUM * 11 // 10 - 1, URL)
    full.stakes.join(OTHER, MINIMUM * 11 // 10, URL)
    seated = {member.address for member in full.stakes.committee()}
    assert seated == set(map(address_of, (*VALIDATORS, *small, OTHER))) - {address_of(small[7])}
    evicted = full.stakes.status(small[7].address)
    assert (evicted.active, evicted.stake) == (False, MINIMUM)
