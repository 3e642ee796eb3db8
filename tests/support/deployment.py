"""A deployed network with four equal validators, on any chain."""

import pytest
from eth_account import Account

from gradmint_contracts import Allocation, Founder, Genesis, Reverted, deploy
from gradmint_contracts.chain import address_of
from gradmint_protocol.chain import PayLeaf, PayProof, Settlement, Terms
from gradmint_protocol.hashing import digest
from gradmint_protocol.merkle import MerkleTree
from gradmint_protocol.records import TOKEN

TERMS = Terms(replay_factor=2, replay_floor_ppm=10_000, bounty_ppm=250_000, window_rounds=2)
STAKE = 60_000_000 * TOKEN
WEALTH = 1_000_000 * TOKEN
DAY_S = 86_400


def account(name):
    return Account.from_key(digest(name.encode()))


VALIDATORS = [account(f"validator {i}") for i in range(4)]
CREATOR, MINER, OTHER = account("creator"), account("miner"), account("other")
GASLESS = account("gasless")  # holds tokens, but none of the chain's coin
WITH_GAS = [address_of(a) for a in (*VALIDATORS, CREATOR, MINER, OTHER)]
GENESIS = Genesis(
    validators=[
        Founder(address=v.address, stake=STAKE, url=f"http://127.0.0.1:{i + 1}") for i, v in enumerate(VALIDATORS)
    ],
    allocations=[Allocation(address=a.address, amount=WEALTH) for a in (CREATOR, MINER, OTHER, GASLESS)],
    confirmations=0,
)


def deploy_default(chain):
    return deploy(chain, CREATOR, GENESIS)


def pay_tree(*entries):
    """From (account or address, released, retained): the root, and each entry's proof."""
    leaves = [PayLeaf(wallet=getattr(w, "address", w).lower(), released=a, retained=b) for w, a, b in entries]
    tree = MerkleTree(leaf.leaf() for leaf in leaves)
    return tree.root, [PayProof(pay=leaf, proof=tree.proof(i)) for i, leaf in enumerate(leaves)]


def next_settlement(run, **changes):
    state = run.state()
    fields = {name: getattr(state, name) for name in ("round", "model", "verdicts_root", "roster_root", "pay_root")}
    return Settlement(**{**fields, "summary": digest(b"%d" % state.round), "pay_total": state.pay_total, **changes})


def signatures(run, settlement, signers=VALIDATORS[:3]):
    seal = run.round(settlement.round).seal
    return [run.sign_settlement(signer, seal, settlement) for signer in signers]


def settle(run, signers=VALIDATORS[:3], **changes):
    settlement = next_settlement(run, **changes)
    return run.settle(VALIDATORS[0], settlement, signatures(run, settlement, signers))


def seal(run, root, signers=VALIDATORS[:3]):
    number = run.state().round
    return run.seal(VALIDATORS[0], number, root, [run.sign_seal(signer, number, root) for signer in signers])


def refused(reason):
    return pytest.raises(Reverted, match=reason)


def events_of(network, kind):
    return [event for event in network.events(0, network.chain.head()) if isinstance(event, kind)]


def gain(network, holder):
    return network.token.balance_of(address_of(holder)) - WEALTH
