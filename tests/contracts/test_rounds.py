import pytest

from gradmint_contracts import signing
from gradmint_contracts.chain import address_of
from gradmint_protocol.chain import MAX_ORDERS, Order, OrderKind
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import ZERO_HASH, digest
from support.deployment import (
    CREATOR,
    DAY_S,
    GENESIS,
    MINER,
    OTHER,
    TERMS,
    VALIDATORS,
    deploy_default,
    next_settlement,
    refused,
    seal,
    settle,
    signatures,
)

A, B = digest(b"a"), digest(b"b")
ORDER = Order(kind=OrderKind.RELEASE_BOND, account=address_of(MINER))


@pytest.mark.parametrize(
    ("passing", "failing", "reason"),
    [
        ({"bounty_ppm": 250_000}, {"bounty_ppm": 250_001}, "skipping would pay"),
        ({"bounty_ppm": 0}, {"bounty_ppm": 0, "replay_factor": 1}, "skipping would pay"),
        ({"bounty_ppm": 500_000, "replay_factor": 3}, {"bounty_ppm": 500_001, "replay_factor": 9}, "above one half"),
        ({"replay_floor_ppm": 1}, {"replay_floor_ppm": 0}, "replay floor"),
        ({"replay_floor_ppm": 1_000_000}, {"replay_floor_ppm": 1_000_001}, "replay floor"),
        ({"window_rounds": 2}, {"window_rounds": 1}, "window is shorter"),
    ],
)
def test_a_run_is_refused_if_skipping_would_pay(network, passing, failing, reason):
    assert network.create_run(OTHER, A, TERMS.but(**passing)).state().terms == TERMS.but(**passing)
    with refused(reason):
        network.create_run(OTHER, A, TERMS.but(**failing))
    assert network.run_count() == 2


def test_a_run_that_does_not_exist(network):
    with refused("no such run"):
        network.run(1).state()
    with refused("no such run"):
        network.run(1).fund(CREATOR, 1)


def test_the_first_seal_with_a_quorum_wins(run):
    with refused("not a quorum"):
        seal(run, A, [*VALIDATORS[:2], OTHER])
    with refused("the seal is zero"):
        seal(run, ZERO_HASH)
    with refused("not the open one"):
        run.seal(OTHER, 1, A, [run.sign_seal(validator, 1, A) for validator in VALIDATORS])
    seal(run, A)
    with refused("already sealed"):
        seal(run, B, VALIDATORS)
    assert (run.state().seal, run.round(0)) == (A, (A, None, None))


def test_a_round_with_a_roster_needs_its_seal_and_the_signatures_cover_it(run):
    settle(run, roster_root=A)
    settlement = next_settlement(run, roster_root=ZERO_HASH, model=B, verdicts_root=A)
    unsealed = signatures(run, settlement)
    with refused("not sealed"):
        run.settle(OTHER, settlement, unsealed)
    seal(run, A)
    with refused("not a quorum"):
        run.settle(OTHER, settlement, unsealed)
    run.settle(OTHER, settlement, signatures(run, settlement))
    settle(run)
    state = run.state()
    assert (state.round, state.seal, state.model, state.verdicts_root) == (3, None, B, A)


def test_signatures_cover_every_field(run):
    run.fund(CREATOR, 5)
    settlement = next_settlement(run, orders=[ORDER])
    signed, other = signatures(run, settlement), address_of(OTHER)
    order_changes = {"kind": 1, "account": other, "beneficiary": other, "reference": A}
    order_changes |= dict.fromkeys(("own", "granted", "retained", "bounty"), 1)
    changes = [{name: A} for name in ("summary", "model", "verdicts_root", "roster_root", "pay_root")]
    changes += [{"pay_total": 1}, {"closes": True}, {"orders": ()}, {"orders": (ORDER, ORDER)}]
    changes += [{"orders": (Order(**ORDER.model_dump() | {name: value}),)} for name, value in order_changes.items()]
    for change in changes:
        with refused("not a quorum"):
            run.settle(OTHER, settlement.but(**change), signed)
    run.settle(OTHER, settlement, signed)


def test_signatures_work_once_and_nowhere_else(network, run):
    settlement = next_settlement(run)
    signed = signatures(run, settlement)
    for elsewhere in (network.create_run(OTHER, A, TERMS), deploy_default(network.chain).create_run(OTHER, A, TERMS)):
        with refused("not a quorum"):
            elsewhere.settle(OTHER, settlement, signed)
        with refused("not a quorum"):
            elsewhere.seal(OTHER, 0, A, [run.sign_seal(validator, 0, A) for validator in VALIDATORS])
    other_chain = signing.settlement_digest(run.id.but(chain=1), None, settlement)
    with refused("not a quorum"):
        run.settle(OTHER, settlement, [signing.sign(validator, other_chain) for validator in VALIDATORS])
    run.settle(OTHER, settlement, [*reversed(signed), signed[0]])
    with refused("not the open one"):
        run.settle(OTHER, settlement, signed)
    with refused("not a quorum"):
        run.settle(OTHER, settlement.but(round=1), signed)


def test_the_contract_and_the_client_refuse_the_same_signatures(network, run):
    first, second, third = (run.sign_seal(v, 0, A) for v in sorted(VALIDATORS[:3], key=address_of))
    assert run.seal_signer(0, A, first) == min(map(address_of, VALIDATORS[:3]))
    twin = third[:32] + (signing.GROUP_ORDER_INT - int.from_bytes(third[32:64])).to_bytes(32) + bytes([55 - third[64]])
    for malformed in (twin, third[:64] + bytes([third[64] - 27]), bytes(64) + b"\x1b", third[:64]):
        with refused("malformed|no reason"):
            network.contract.write(OTHER, "seal", 0, 0, A, [first, second, malformed])
        with pytest.raises(BadInput, match="malformed"):
            run.seal_signer(0, A, malformed)
    for disorder in ([first, second, second], [second, first, third]):
        with refused("distinct and in ascending order"):
            network.contract.write(OTHER, "seal", 0, 0, A, disorder)
    network.contract.write(OTHER, "seal", 0, 0, A, [first, second, third])


def test_the_most_orders(run):
    with pytest.raises(BadInput, match="at most 32 orders"):
        settle(run, orders=[ORDER] * (MAX_ORDERS + 1))
    settle(run, orders=[ORDER] * MAX_ORDERS)
    assert run.state().round == 1


def test_a_closed_run_takes_nothing_more(run):
    settle(run, closes=True)
    for attempt in (
        lambda: settle(run),
        lambda: seal(run, A),
        lambda: run.fund(CREATOR, 1),
        lambda: run.approve(VALIDATORS[0], 1),
        lambda: run.bond(MINER, 1),
        lambda: run.grant(CREATOR, MINER.address, 1),
        lambda: run.request_unbond(MINER),
        lambda: run.challenge(OTHER, A, 0, 1),
        lambda: run.abandon(OTHER),
    ):
        with refused("the run is closed"):
            attempt()


def test_anyone_closes_a_run_that_has_long_been_dead(evm, run):
    almost = GENESIS.dead_timeout_days * DAY_S - 3600
    evm.advance(almost)
    settle(run)
    evm.advance(almost)
    with refused("not been dead for long enough"):
        run.abandon(OTHER)
    evm.advance(3600)
    run.abandon(OTHER)
    assert run.state().closed
