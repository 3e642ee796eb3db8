import contextlib
import http.client
import json
import subprocess
import sys
import threading
import time

import httpx
import pytest
from web3 import Web3

from gradmint_cli.devnet.blocks import FUNDED_WEI
from gradmint_cli.devnet.chain import MAX_REQUEST_BYTES, ChainServer, EmbeddedChain
from gradmint_contracts import Chain, Network
from gradmint_protocol.errors import BadInput
from support.anvil import poster
from support.deployment import CREATOR, MINER, OTHER, TERMS, WEALTH, WITH_GAS, deploy_default


@contextlib.contextmanager
def process(folder):
    command = [sys.executable, "-m", "gradmint_cli.devnet.chain", "--dir", folder, "--fund", *WITH_GAS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child.stdout.readline().strip()
        finally:
            child.kill()


@pytest.fixture
def server():
    with ChainServer(EmbeddedChain(fund=WITH_GAS)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def ask(evm, method, *params):
    return json.loads(evm.post(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()))


def history(network):
    blocks = range(network.first_block, network.chain.head() + 1)
    return [(network.chain.header(n), network.token.balance_of(MINER.address, n), network.events(n, n)) for n in blocks]


def test_it_comes_back_from_sigkill_with_the_same_history(tmp_path):
    with process(tmp_path) as url:
        network = deploy_default(Chain(poster(url)))
        network.create_run(CREATOR, bytes(32), TERMS).bond(MINER, 5)
        before = history(network)
        network.token.transfer(MINER, OTHER.address, 1)
    with process(tmp_path) as url:
        network = Network(Chain(poster(url)), network.address)
        assert history(network)[:-1] == before
        assert [balance for _, balance, _ in history(network)[-3:]] == [WEALTH, WEALTH - 5, WEALTH - 6]
        network.run(0).bond(MINER, 1)
        assert network.run(0).position(MINER.address).own == 6


def test_a_folder_serves_one_chain_at_a_time_and_keeps_its_clock_and_funding(tmp_path):
    first = EmbeddedChain(tmp_path, [MINER.address])
    first.advance(1000)
    with pytest.raises(BadInput, match="another process"):
        EmbeddedChain(tmp_path)
    first.close()
    chain = Chain(EmbeddedChain(tmp_path, [MINER.address, OTHER.address]).post)
    assert chain.gas_balance(MINER.address) == chain.gas_balance(OTHER.address) == FUNDED_WEI
    assert chain.header().timestamp > time.time() + 900


def test_timestamps_keep_to_the_clock_however_fast_blocks_come():
    evm = EmbeddedChain()
    for _ in range(100):
        ask(evm, "evm_mine")
    header = Chain(evm.post).header()
    assert header.number == 100
    assert time.time() - 60 < header.timestamp <= time.time()


def test_a_rewound_block_leaves_no_trace():
    evm = EmbeddedChain(fund=WITH_GAS)
    network = deploy_default(Chain(evm.post))
    receipt = network.token.transfer(MINER, OTHER.address, 1)
    assert network.token.balance_of(MINER.address) == WEALTH - 1
    evm.rewind(receipt["blockNumber"] - 1)
    network.token.transfer(MINER, OTHER.address, 2)
    assert network.token.balance_of(MINER.address, receipt["blockNumber"]) == WEALTH - 2
    assert ask(evm, "eth_getTransactionReceipt", receipt["transactionHash"].to_0x_hex())["result"] is None


def test_stock_web3_reads_and_writes_it(server):
    deployed = deploy_default(Chain(server.chain.post)).token
    web3 = Web3(Web3.HTTPProvider(server.url))
    token = web3.eth.contract(Web3.to_checksum_address(deployed.address), abi=deployed.contract.artifact.abi)
    transaction = token.functions.transfer(OTHER.address, 3).build_transaction({"from": MINER.address, "nonce": 0})
    sent = web3.eth.send_raw_transaction(MINER.sign_transaction(transaction).raw_transaction)
    receipt = web3.eth.wait_for_transaction_receipt(sent)
    assert token.functions.balanceOf(OTHER.address).call() == WEALTH + 3
    assert token.events.Transfer().get_logs(from_block=receipt.blockNumber)[0].args.amount == 3
    assert web3.eth.get_block("latest").transactions == [sent]


def test_it_is_on_loopback_and_refuses_web_pages_and_huge_requests(server):
    assert server.server_address[0] == "127.0.0.1"
    request = {"id": 1, "method": "evm_mine"}
    from_page = httpx.post(server.url, json=request, headers={"Origin": "https://page.example"}, trust_env=False)
    assert (from_page.status_code, Chain(server.chain.post).head()) == (403, 0)
    with contextlib.closing(http.client.HTTPConnection(*server.server_address)) as connection:
        connection.request("POST", "/", headers={"Content-Length": str(MAX_REQUEST_BYTES + 1)})
        assert connection.getresponse().status == 413


@pytest.mark.parametrize(
    ("change", "message"),
    [({"chainId": 1}, "chain id"), ({"nonce": 1}, "nonce too high"), ({"value": FUNDED_WEI}, "insufficient funds")],
)
def test_an_invalid_transaction_is_refused_and_not_mined(change, message):
    evm = EmbeddedChain(fund=WITH_GAS)
    fields = {"to": OTHER.address, "gas": 21_000, "gasPrice": 10**9, "chainId": 1337, "nonce": 0}
    raw = MINER.sign_transaction(fields | change).raw_transaction.to_0x_hex()
    assert message in ask(evm, "eth_sendRawTransaction", raw)["error"]["message"]
    assert Chain(evm.post).head() == 0


def test_bad_requests_get_errors():
    evm = EmbeddedChain()
    for body in (b"", b"[]", b"7", b"[" * 100_000, b'{"method": []}'):
        assert "error" in json.loads(evm.post(body))
    for request in (
        ("eth_nothing",),
        ("eth_call",),
        ("eth_call", {"to": MINER.address}, "0x5"),
        ("eth_call", {"to": "0x12"}),
        ("eth_getBalance", "0x12"),
        ("eth_getLogs", 3),
        ("eth_sendRawTransaction", "0x"),
        ("eth_sendRawTransaction", "0x02c0"),
        ("eth_sendRawTransaction", "0x7f00"),
        ("evm_increaseTime", -1),
    ):
        assert "error" in ask(evm, *request), request
