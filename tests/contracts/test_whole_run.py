"""One run from deployment to the last refund, on two EVMs that share no code."""

import pytest

from gradmint_cli.devnet.chain import EmbeddedChain
from gradmint_contracts import Chain, Relayed, Reverted, events
from gradmint_contracts.chain import address_of
from gradmint_protocol.chain import Bonding, Challenge, Order, OrderKind
from gradmint_protocol.hashing import digest
from gradmint_protocol.records import NOBODY
from support.anvil import anvil, poster
from support.deployment import (
    CREATOR,
    GASLESS,
    GENESIS,
    MINER,
    OTHER,
    STAKE,
    TERMS,
    VALIDATORS,
    WEALTH,
    WITH_GAS,
    deploy_default,
    pay_tree,
    seal,
    settle,
)

SPEC, ROSTER, SEAL, EVIDENCE, KEY = (digest(bytes([i])) for i in range(5))


@pytest.fixture(params=["embedded", pytest.param("anvil", marks=pytest.mark.services)])
def any_chain(request):
    if request.param == "embedded":
        yield Chain(EmbeddedChain(fund=WITH_GAS).post)
    else:
        with anvil(fund=WITH_GAS) as url:
            yield Chain(poster(url))


def test_a_whole_run(any_chain):
    network = deploy_default(any_chain)
    miner, other, gasless, creator = map(address_of, (MINER, OTHER, GASLESS, CREATOR))
    run = network.create_run(CREATOR, SPEC, TERMS)
    start = run.state()
    assert (start.creator, start.spec, start.terms, start.round) == (creator, SPEC, TERMS, 0)
    assert (start.seal, start.summary, start.settled_block) == (None, None, start.created_block)

    run.fund(CREATOR, 100)
    for validator in VALIDATORS:
        run.approve(validator, 1000)
    run.bond(MINER, 50)
    run.grant(CREATOR, miner, 30)
    run.relay(VALIDATORS[1], Relayed.decode(run.sign_bond(GASLESS, 70).encode()))
    settle(run, roster_root=ROSTER)
    assert run.challenge(OTHER, KEY, 1, 20) == 0
    run.relay(VALIDATORS[1], run.sign_unbond(GASLESS))

    facts = run.facts(start.created_block, network.confirmed())
    assert facts.funds == 1100
    assert [member.address for member in facts.committee] == sorted(map(address_of, VALIDATORS))
    assert facts.bondings == (
        Bonding(wallet=miner, own=50),
        Bonding(wallet=miner, granted=30),
        Bonding(wallet=gasless, own=70),
        Bonding(wallet=gasless, leaves=True),
    )
    assert facts.challenges == (Challenge(number=0, challenger=other, miner=KEY, round=1, deposit=20),)

    with pytest.raises(Reverted, match="the round is not sealed"):
        settle(run)
    seal(run, SEAL)
    root, (gasless_pay, other_pay) = pay_tree((GASLESS, 200, 40), (OTHER, 50, 0))
    slash = Order(
        kind=OrderKind.SLASH_MINER,
        account=miner,
        own=40,
        granted=30,
        retained=10,
        beneficiary=other,
        bounty=15,
        reference=EVIDENCE,
    )
    orders = (
        slash,
        Order(kind=OrderKind.SLASH_VALIDATOR, account=address_of(VALIDATORS[3]), reference=EVIDENCE),
        Order(kind=OrderKind.RELEASE_BOND, account=gasless, own=70),
        Order(kind=OrderKind.CLOSE_CHALLENGE, account=other, own=5, reference=bytes(32)),
    )
    block = settle(run, pay_root=root, pay_total=300, orders=orders)["blockNumber"]
    assert run.round(1) == (SEAL, run.state().summary, block)
    assert (run.state(block - 1).round, run.state(block - 1).seal, run.state().round) == (1, SEAL, 2)

    run.relay(VALIDATORS[2], run.sign_claim(GASLESS, gasless_pay))
    run.claim(OTHER, other_pay)
    seal(run, SEAL)
    settle(run, closes=True)
    run.claim(MINER, gasless_pay)
    run.withdraw_bond(MINER)
    assert run.refund(CREATOR) == 0

    balances = {address: network.token.balance_of(address) - WEALTH for address in (miner, other, gasless, creator)}
    assert balances == {miner: -40, other: 50 + 15 - 5, gasless: 240, creator: -130}
    assert network.token.balance_of(network.address) == any_chain.gas_balance(gasless) == 0
    supply = network.token.supply()
    assert (supply.minted, supply.burned) == (300 - 105, 40 + 30 + 10 - 15 + STAKE // 100)
    assert supply.released == GENESIS.released(0) == network.unreserved_emission() + supply.minted

    log = network.events(0, any_chain.head())
    assert [(event.block, event.index) for event in log] == sorted((event.block, event.index) for event in log)
    transfers = [event for event in log if isinstance(event, events.Transfer)]
    assert sum(t.amount * ((t.sender == NOBODY) - (t.receiver == NOBODY)) for t in transfers) == supply.total
    (slashed,) = (event for event in log if isinstance(event, events.MinerSlashed))
    assert (slashed.wallet, slashed.evidence, slashed.own, slashed.bounty) == (miner, EVIDENCE, 40, 15)
