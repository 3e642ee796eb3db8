"""The client against races, and against RPCs that limit, lag, repeat or talk nonsense."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from eth_abi import encode

from gradmint_contracts import Chain, Network, sending
from gradmint_protocol.errors import BadInput, Unreachable
from support.anvil import anvil, poster, rpc
from support.deployment import (
    CREATOR,
    GASLESS,
    MINER,
    OTHER,
    VALIDATORS,
    gain,
    next_settlement,
    refused,
    signatures,
)


def answer(**fields):
    return json.dumps({"jsonrpc": "2.0", "id": 0, **fields}).encode()


def through(evm, network, method, intercept):
    """The network as seen through an RPC that hands one method's requests to `intercept`."""

    def post(body):
        return (json.loads(body)["method"] == method and intercept(body)) or evm.post(body)

    return Network(Chain(post), network.address)


def once(action):
    pending = [action]

    def intercept(_):
        if pending:
            pending.pop()()

    return intercept


def test_threads_with_their_own_clients_share_a_sender(evm, network):
    def send(_):
        Network(Chain(evm.post), network.address).token.transfer(MINER, OTHER.address, 1)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(send, range(12)))
    assert gain(network, OTHER) == 12


def test_a_race_lost_after_the_estimate_names_its_reason(evm, network, run):
    settlement = next_settlement(run)
    signed = signatures(run, settlement)
    rival = once(lambda: run.settle(VALIDATORS[1], settlement, signed))
    with refused("not the open one"):
        through(evm, network, "eth_sendRawTransaction", rival).run(0).settle(VALIDATORS[0], settlement, signed)
    assert run.state().round == 1


def test_a_vote_that_becomes_the_deciding_one_has_enough_gas(evm, network, run):
    run.approve(VALIDATORS[0], 9)
    rival = once(lambda: run.approve(VALIDATORS[1], 9))
    through(evm, network, "eth_sendRawTransaction", rival).run(0).approve(VALIDATORS[2], 9)
    assert run.state().funds == 9


def test_another_process_takes_the_nonce(evm, network):
    fields = {"to": OTHER.address, "gas": 21_000, "gasPrice": 10**9, "chainId": 1337}
    raw = MINER.sign_transaction({**fields, "nonce": network.chain.next_nonce(MINER.address)}).raw_transaction
    rival = once(lambda: evm.post(answer(method="eth_sendRawTransaction", params=[raw.to_0x_hex()])))
    through(evm, network, "eth_sendRawTransaction", rival).token.transfer(MINER, OTHER.address, 1)
    assert (gain(network, OTHER), network.chain.next_nonce(MINER.address)) == (1, 2)


def test_a_transaction_delivered_twice_is_paid_once(evm, network):
    twice = through(evm, network, "eth_sendRawTransaction", lambda body: evm.post(body) and None)
    twice.token.transfer(MINER, OTHER.address, 1)
    assert gain(network, OTHER) == 1


def test_a_lost_answer_says_that_the_transaction_may_stand(evm, network):
    def cut(body):
        evm.post(body)
        raise ConnectionResetError

    with pytest.raises(Unreachable, match=r"0x[0-9a-f]{64} may yet be mined"):
        through(evm, network, "eth_sendRawTransaction", cut).token.transfer(MINER, OTHER.address, 1)
    assert gain(network, OTHER) == 1


@pytest.mark.services
def test_a_stuck_transaction_is_replaced_at_a_higher_fee(monkeypatch):
    monkeypatch.setattr(sending, "WAIT_S", 0.3)
    with anvil("--no-mining", fund=[MINER.address]) as url:
        forward, sent = poster(url), []

        def post(body):
            reply = forward(body)
            if b"eth_sendRawTransaction" in body:
                sent.append(json.loads(reply).get("result"))
                if len(sent) == 2:
                    rpc(url, "evm_mine")
            return reply

        chain = Chain(post)
        assert chain.send_gas(MINER, OTHER.address, 5)["transactionHash"].to_0x_hex() == sent[1] != sent[0]
        assert chain.gas_balance(OTHER.address) == 5
        with pytest.raises(BadInput, match="can't pay for gas"):
            chain.send_gas(GASLESS, OTHER.address, 5)


def test_a_sender_with_no_gas_is_told_so_and_signs_nothing(evm, network):
    sent = []
    with pytest.raises(BadInput, match=f"{GASLESS.address} can't pay for gas"):
        through(evm, network, "eth_sendRawTransaction", sent.append).token.transfer(GASLESS, OTHER.address, 1)
    assert not sent
    network.chain.send_gas(CREATOR, GASLESS.address, 10**18)
    network.token.transfer(GASLESS, OTHER.address, 1)


def test_logs_are_read_in_pieces_when_the_rpc_limits_the_range(evm, network, run):
    def limit(body, blocks):
        query = json.loads(body)["params"][0]
        too_wide = int(query["toBlock"], 16) - int(query["fromBlock"], 16) >= blocks
        return too_wide and answer(error={"code": -32005, "message": "range too wide"})

    for amount in range(1, 6):
        run.bond(MINER, amount)
    head = network.chain.head()
    assert through(evm, network, "eth_getLogs", lambda body: limit(body, 2)).events(0, head) == network.events(0, head)
    with pytest.raises(Unreachable, match="range too wide"):
        through(evm, network, "eth_getLogs", lambda body: limit(body, 0)).events(0, head)


def test_facts_are_never_built_from_a_lagging_rpc_s_logs(evm, network, run):
    run.bond(MINER, 1)
    last = run.bond(MINER, 2)["blockNumber"]

    def lag(body):
        return answer(result=json.loads(evm.post(body))["result"][:-1])

    with pytest.raises(Unreachable, match=f"lacks the logs of block {last}"):
        through(evm, network, "eth_getLogs", lag).run(0).facts(0, last)


def test_reading_a_run_s_state_is_one_request(evm, network):
    asked = []
    run = Network(Chain(lambda body: asked.append(body) or evm.post(body)), network.address).run(0)
    asked.clear()
    run.state()
    assert len(asked) == 1


@pytest.mark.parametrize(
    "nonsense",
    [b"<html>", b"[]", b"{}", b"[" * 100_000, answer(result=None), answer(result="0x12"), answer(error="no")],
    ids=range(7),
)
def test_nonsense_is_unreachable(evm, network, nonsense):
    with pytest.raises(Unreachable):
        Network(Chain(lambda _: nonsense), network.address)


def test_nested_json_cannot_crash_a_process_that_imported_the_client():
    with ThreadPoolExecutor(1) as pool, pytest.raises(RecursionError):
        pool.submit(json.loads, "[" * 1_000_000).result()


def test_a_revert_that_names_a_url_is_only_a_revert(network):
    types = ["address", "string[]", "bytes", "bytes4", "bytes"]
    lookup = "0x556f1830" + encode(types, [network.address, ["unused:{data}"], b"", bytes(4), b""]).hex()
    chain = Chain(lambda _: answer(error={"code": 3, "message": "execution reverted", "data": lookup}))
    with refused("no reason given"):
        chain.call(network.address, b"")


def test_blocks_of_a_proof_of_authority_chain_are_read(evm, network):
    def sealed(body):
        return answer(result=json.loads(evm.post(body))["result"] | {"extraData": "0x" + "ab" * 97})

    through(evm, network, "eth_getBlockByNumber", sealed).run(0).bond(MINER, 1)
    assert through(evm, network, "eth_getBlockByNumber", sealed).chain.header() == network.chain.header()


def test_the_wrong_address_or_chain_is_named(network, run):
    with pytest.raises(BadInput, match="no Gradmint contract at"):
        Network(network.chain, OTHER.address)
    with pytest.raises(BadInput, match="no Gradmint contract at"):
        Network(network.chain, network.token.address)
    with pytest.raises(BadInput, match="serves chain 1337, but the run is on chain 1"):
        Network.of(network.chain, run.id.but(chain=1))
    with pytest.raises(BadInput, match="negative, too large"):
        run.bond(MINER, -1)
