import pytest
from eth_account import Account

from gradmint_contracts import Relayed
from gradmint_contracts.chain import address_of
from gradmint_contracts.run import SIGNATURE_LIFE_S
from gradmint_protocol.errors import BadInput
from support.deployment import (
    CREATOR,
    GASLESS,
    MINER,
    OTHER,
    TERMS,
    account,
    deploy_default,
    gain,
    pay_tree,
    refused,
    settle,
)


def pay(run, *entries, total=None, **changes):
    root, proofs = pay_tree(*entries)
    total = total or sum(released + retained for _, released, retained in entries)
    run.fund(CREATOR, total)
    settle(run, pay_root=root, pay_total=total, **changes)
    return proofs


def test_every_leaf_of_an_uneven_tree_is_paid_once(network, run):
    for proof in pay(run, *((account(str(i)), i + 1, 0) for i in range(7))):
        run.claim(OTHER, proof)
        assert network.token.balance_of(proof.pay.wallet) == proof.pay.released
        with refused("nothing to claim"):
            run.claim(OTHER, proof)


def test_a_false_proof(network, run):
    proof, _ = pay(run, (MINER, 10, 0), (OTHER, 10, 0))
    for false in (proof.but(pay=proof.pay.but(released=11)), proof.but(proof=())):
        with refused("fits no settlement"):
            run.claim(MINER, false)
    with refused("fits no settlement"):
        network.create_run(OTHER, bytes(32), TERMS).claim(MINER, proof)
    with pytest.raises(BadInput, match="at most 32 hashes"):
        run.claim(MINER, proof.but(proof=proof.proof * 33))


def test_only_the_wallet_sends_its_pay_elsewhere(network, run):
    (proof,) = pay(run, (MINER, 10, 0))
    with refused("only the wallet"):
        run.claim(OTHER, proof, OTHER.address)
    run.claim(MINER, proof, OTHER.address)
    assert (gain(network, OTHER), run.position(MINER.address).claimed) == (10, 10)


def test_an_old_proof_gives_released_pay_but_never_retained(network, run):
    (old,) = pay(run, (MINER, 10, 50))
    (new,) = pay(run, (MINER, 30, 5), total=100)
    assert (run.claimable(old), run.claimable(new)) == (10, 30)
    run.claim(MINER, old)
    run.claim(MINER, new)
    settle(run, closes=True)
    with refused("nothing to claim"):
        run.claim(MINER, old)
    run.claim(MINER, new)
    assert gain(network, MINER) == 35


def test_a_root_that_promises_too_much_cannot_reach_other_tokens(network, run):
    run.bond(OTHER, 1000)
    first, second = pay(run, (MINER, 500, 0), (OTHER, 500, 0), total=20)
    run.claim(MINER, first)
    assert gain(network, MINER) == 20
    with refused("nothing to claim"):
        run.claim(OTHER, second)


@pytest.fixture(params=["bond", "unbond", "claim"])
def message(request, run):
    if request.param == "claim":
        return run.sign_claim(GASLESS, pay(run, (GASLESS, 10, 0))[0], CREATOR.address)
    return run.sign_bond(GASLESS, 10) if request.param == "bond" else run.sign_unbond(GASLESS)


def relay_unchecked(network, number, message):
    """Past the client's own checks, straight to the contract."""
    signed = (message.deadline, message.signature)
    if message.action == "claim":
        leaf = tuple(message.pay.pay.model_dump().values())
        return network.contract.write(OTHER, "claim_for", number, leaf, message.pay.proof, message.to, *signed)
    if message.action == "bond":
        return network.contract.write(OTHER, "bond_for", number, message.wallet, message.amount, *signed)
    return network.contract.write(OTHER, "request_unbond_for", number, message.wallet, *signed)


def test_a_relayed_message_works_once(network, run, message):
    run.relay(OTHER, Relayed.decode(message.encode()))
    position = run.position(GASLESS.address)
    expected = {"bond": (10, False, 0), "unbond": (0, True, 0), "claim": (0, False, 10)}[message.action]
    assert ((position.own, position.leaving, position.claimed), position.nonce) == (expected, 1)
    gas = network.chain.gas_balance(OTHER.address)
    with refused("or was used"):
        run.relay(OTHER, message)
    assert network.chain.gas_balance(OTHER.address) == gas


def test_a_relayed_message_expires(evm, run, message):
    evm.advance(SIGNATURE_LIFE_S + 1)
    with refused("expired"):
        run.relay(OTHER, message)


def test_a_relayed_message_cannot_be_changed_or_moved(network, run, message):
    changes = {
        "bond": [{"amount": 11}, {"wallet": address_of(MINER)}, {"action": "unbond", "amount": None}],
        "unbond": [{"wallet": address_of(MINER)}],
        "claim": [{"to": address_of(OTHER)}],
    }
    for change in (*changes[message.action], {"deadline": message.deadline + 1}):
        with refused("not the wallet's"):
            relay_unchecked(network, 0, message.but(**change))
        with pytest.raises(BadInput, match="not signed by its wallet"):
            run.relay(OTHER, message.but(**change))
    second, twin = network.create_run(OTHER, bytes(32), TERMS), deploy_default(network.chain)
    for place, elsewhere in ((network, second), (twin, twin.create_run(OTHER, bytes(32), TERMS))):
        with refused("not the wallet's"):
            relay_unchecked(place, elsewhere.id.number, message)
        with pytest.raises(BadInput, match="for another run"):
            elsewhere.relay(OTHER, message)


def test_any_eip_712_wallet_can_sign_a_bond(network, run):
    fields = {"run": 0, "wallet": GASLESS.address, "amount": 3, "nonce": 0, "deadline": 2**40}
    types = {"Bond": [{"name": name, "type": "address" if name == "wallet" else "uint256"} for name in fields]}
    domain = {"name": "Gradmint", "version": "1", "chainId": 1337, "verifyingContract": network.address}
    signature = Account.sign_typed_data(GASLESS.key, domain, types, fields).signature
    network.contract.write(OTHER, "bond_for", 0, GASLESS.address, 3, 2**40, signature)
    assert run.position(GASLESS.address).own == 3


def test_a_message_with_another_action_s_fields_is_refused(run):
    with pytest.raises(BadInput, match="a bond takes 'amount'"):
        Relayed.decode(run.sign_unbond(GASLESS).but(amount=1).encode())
    with pytest.raises(BadInput, match="not to this wallet"):
        run.sign_claim(GASLESS, pay_tree((MINER, 1, 0))[1][0])
